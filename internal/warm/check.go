package warm

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/fetch"
	"gofetch/internal/host"
)

func (w *warming) check(ctx context.Context, it *item) error {
	defer w.Progress.Checked.Add(1)
	err := w.examine(ctx, it)
	if err != nil {
		it.toDisk, it.toMemory = false, false
	}
	return w.record(ctx, err)
}

// examine finds a file's size and its way, and leases its copy if there is one.
func (w *warming) examine(ctx context.Context, it *item) error {
	found := w.fetch(ctx, fetch.Request{Path: it.name, Purpose: fetch.Survey, Dataset: it.root, Known: it.listed()}, nil)
	if found.Err != nil {
		return found.Err
	}
	kept := found.Check
	if kept.Direct != nil {
		it.direct, kept = kept, kept.Direct
	}
	if found.Outcome == fetch.Ignored || !w.first(disk.KeyOf(kept.Name)) {
		w.skip()
		return nil
	}
	it.size, it.remote, it.present = kept.Stat.Size, found.Remote, found.Outcome == fetch.Reused || found.Outcome == fetch.Chunked
	if err := w.route(it); err != nil {
		return fatal{err}
	}
	w.count(&w.result.Selected, it.size)
	w.pinned.Add(found.PinnedBytes)
	return nil
}

func (w *warming) first(key disk.Key) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, again := w.seen[key]
	w.seen[key] = struct{}{}
	return !again
}

func (w *warming) route(it *item) error {
	it.toDisk = it.remote && w.settings.CacheSize != 0
	it.toMemory = !it.toDisk || w.Into == Memory
	switch {
	case it.toDisk:
	case it.remote && (it.object != nil || w.Into == Disk || w.Pin):
		return errors.New("this needs the cache directory, which --cache-size 0 turns off")
	case w.Into == Disk:
		return fmt.Errorf("%s is on local storage, where jobs read it in place and would never open a copy; leave out --into disk to load it into memory", it.name)
	case w.Pin:
		return fmt.Errorf("%s is on local storage and gets no copy, and only copies can be pinned; leave out --pin to load it into memory", it.name)
	}
	return nil
}

// admit refuses a selection that would push out its own first files. Until it has agreed, nothing is evicted.
func (w *warming) admit() error {
	var onDisk, inMemory Amount
	for _, it := range w.items {
		if it.toDisk {
			onDisk.Files, onDisk.Bytes = onDisk.Files+1, onDisk.Bytes+disk.Charge(it.size)
		}
		if it.toMemory {
			inMemory.Files, inMemory.Bytes = inMemory.Files+1, inMemory.Bytes+(it.size+4095)&^4095
		}
		if !it.present || it.toMemory {
			w.Progress.Bytes.Add(it.size)
		}
	}
	if inMemory.Files > 0 {
		room, advice := host.NewGauge().Spare(), "free some memory"
		if limit := int64(w.settings.MemorySize); w.settings.MemorySize != config.Auto && limit < room {
			room, advice = limit, "raise --memory-size"
		}
		if inMemory.Bytes > room {
			return w.refusal(inMemory, room, "memory", fmt.Sprintf("the budget is %s", figure(room)), advice)
		}
	}
	if onDisk.Files == 0 {
		return nil
	}
	store := w.fetcher.Store()
	room, err := store.Room()
	if err != nil {
		return cacheFailure(err)
	}
	limit, advice := "the budget is "+figure(room.Bytes), "raise --cache-size"
	if room.Others {
		limit, advice = "a running job has set the budget to "+figure(room.Bytes), "use another --cache-dir"
	}
	if others := room.Pinned - w.pinned.Load(); others > 0 {
		room.Bytes -= others
		limit, advice = fmt.Sprintf("%s, of which other pinned files take %s", limit, figure(others)), advice+", run `gofetch cache unpin`"
	}
	if onDisk.Bytes > room.Bytes {
		return w.refusal(onDisk, room.Bytes, "the cache", limit, advice)
	}
	if onDisk.Files > room.Files {
		return fmt.Errorf("%s files do not fit in the cache, whose disk has inodes for %s; use another --cache-dir, or take a part with --share",
			humanize.Comma(onDisk.Files), humanize.Comma(room.Files))
	}
	if err := store.Enforce(); err != nil {
		return cacheFailure(err)
	}
	return nil
}

func figure(bytes int64) string {
	return fmt.Sprintf("%s (%s bytes)", humanize.Bytes(uint64(max(bytes, 0))), humanize.Comma(bytes))
}

func (w *warming) refusal(need Amount, room int64, tier, limit, advice string) error {
	share := float64(room) / float64(need.Bytes)
	if w.Share != 0 {
		share *= w.Share
	}
	// A little less than fits on average, since the files that are drawn may be larger.
	if percent := int(share * 97); percent > 0 && need.Files > 1 {
		advice += fmt.Sprintf(", or take a part with --share %d%%", percent)
	}
	return fmt.Errorf("nothing was warmed: %s would take %s of %s, but %s; %s", Files(need.Files), figure(need.Bytes), tier, limit, advice)
}

// Files formats a number of files.
func Files(n int64) string {
	if n == 1 {
		return "1 file"
	}
	return humanize.Comma(n) + " files"
}
