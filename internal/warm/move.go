package warm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/pagecache"
	"gofetch/internal/source"
	"gofetch/internal/stage"
)

// underWay bounds the bytes of files that have been begun, which are what an interruption loses.
const underWay = 1 << 30

func (w *warming) moveAll(ctx context.Context) error {
	begun := semaphore.NewWeighted(underWay)
	copies := source.NewLimits(64, 0) // the source's limits do not bind reads of the cache's own disk
	return inParallel(ctx, w.depth(), w.items, func(ctx context.Context, it *item) error {
		weight := min(it.size, underWay/4)
		if err := begun.Acquire(ctx, weight); err != nil {
			return err
		}
		defer begun.Release(weight)
		err := w.move(ctx, it, copies)
		if errors.Is(err, stage.ErrDatabase) {
			w.skip()
			w.note("SQLite and LMDB databases were left alone, since jobs never read them from a copy")
			return nil
		}
		if _, named := errors.AsType[*fs.PathError](err); err != nil && !named && it.stored == nil && !errors.As(err, &fatal{}) {
			err = fmt.Errorf("%s: %w", it.name, err)
		}
		return w.settle(ctx, err)
	})
}

func (w *warming) move(ctx context.Context, it *item, copies *source.Limits) (err error) {
	var moved atomic.Int64
	progress := func(bytes int64) {
		moved.Add(bytes)
		w.Progress.Moved.Add(bytes)
	}
	if !it.present || it.toMemory {
		defer func() { w.Progress.Moved.Add(it.size - moved.Load()) }()
	}
	path, limits, tally := it.name, w.limits, &w.result.Present
	if it.toDisk && (!it.present || it.toMemory || w.Pin) {
		var fetched bool
		if path, fetched, err = w.copy(ctx, it, progress); err != nil {
			return err
		}
		if limits = copies; fetched {
			tally, progress = &w.result.Fetched, func(int64) {}
		}
		if w.Pin {
			w.count(&w.result.Pinned, it.size)
		}
	}
	if it.toMemory {
		inPlace := it.remote && !it.toDisk
		loaded, err := load(ctx, limits, path, it.size, inPlace, progress)
		if err != nil {
			return err
		}
		if inPlace && it.size > 0 {
			if err := w.checkKept(path); err != nil {
				return err
			}
		}
		if loaded && tally == &w.result.Present {
			tally = &w.result.Loaded
		}
	}
	w.count(tally, it.size)
	return nil
}

// copy tries once more if the file has changed since it was checked, or has only just been written.
func (w *warming) copy(ctx context.Context, it *item, progress func(int64)) (path string, fetched bool, err error) {
	store, row, err := w.cache.open(it.root)
	if err != nil {
		return "", false, err
	}
	placement := stage.Placement{Dataset: row, Need: disk.Unshared, Pin: w.Pin, Progress: progress}
	for _, again := range []bool{false, true} {
		var object source.Object
		var copied stage.Copy
		if object, err = w.object(ctx, it, again); err == nil {
			copied, err = stage.ToDisk(ctx, store, w.limits, object, placement)
		}
		if !errors.Is(err, source.ErrChanging) {
			return store.Path(copied.Serial), copied.Fetched, err
		}
	}
	return "", false, err
}

func (w *warming) object(ctx context.Context, it *item, again bool) (source.Object, error) {
	if it.stored != nil {
		client, err := w.client()
		info := *it.stored
		// A listing does not show that an object may be read, which the shared store needs to know.
		if again || w.shared != nil {
			err = w.limits.Request(ctx, func() (err error) {
				info, err = client.Stat(ctx, info.URL)
				return err
			})
		}
		return w.shared.Stored(client.Object(info)), err
	}
	if it.direct != nil && !again {
		return w.shared.Stored(*it.direct), nil
	}
	seen, err := w.look(ctx, it.name, again)
	if err == nil && !seen.Settled() {
		select {
		case <-time.After(time.Until(time.Unix(0, seen.Stat.Modified).Add(source.SettleTime))):
		case <-ctx.Done():
		}
		if seen, err = w.look(ctx, it.name, true); err == nil && !seen.Settled() {
			err = source.ErrChanging
		}
	}
	if err != nil {
		return source.Object{}, err
	}
	object, err := w.folders.Object(ctx, &seen)
	return w.shared.File(&seen, object), err
}

// load brings a file into memory, and reports whether any of it was missing.
func load(ctx context.Context, limits *source.Limits, path string, size int64, remote bool, progress func(int64)) (bool, error) {
	var fd int
	err := limits.Request(ctx, func() (err error) {
		fd, err = source.Open(path)
		return err
	})
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	if size == 0 || size <= pagecache.Step && pagecache.Resident(fd, size-1) && pagecache.Resident(fd, 0) {
		return false, nil
	}
	var loaded atomic.Bool
	err = stage.ToMemory(ctx, limits, stage.Range{FD: fd, Length: size, Remote: remote, Progress: func(bytes int64) {
		loaded.Store(true)
		progress(bytes)
	}})
	return loaded.Load(), err
}

// checkKept ends the work on a mount where a job's own open would undo it.
func (w *warming) checkKept(loaded string) error {
	place, err := w.places.Locate(loaded)
	if err == nil && !w.once("keeps pages", place.Mount, func() bool { return pagecache.SurvivesOpen(loaded) }) {
		return fatal{fmt.Errorf("%s forgets a file's cached pages whenever it is opened, so only copies help; leave out --cache-size 0", place.Mount.Point)}
	}
	return err
}
