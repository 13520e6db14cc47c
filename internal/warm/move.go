package warm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"gofetch/internal/fetch"
	"gofetch/internal/source"
)

const (
	// underWay bounds the bytes of files that have been begun, which are what an interruption loses.
	underWay = 1 << 30
	// changingTries is how often a file is tried that has changed since it was checked, or has only just been written.
	changingTries = 3
)

func (w *warming) moveAll(ctx context.Context) error {
	begun := semaphore.NewWeighted(underWay)
	return inParallel(ctx, w.depth(), w.items, func(ctx context.Context, it *item) error {
		if it.present && !it.toMemory && !w.Pin {
			w.count(&w.result.Present, it.size)
			return nil
		}
		weight := min(it.size, underWay/4)
		if err := begun.Acquire(ctx, weight); err != nil {
			return err
		}
		defer begun.Release(weight)
		return w.record(ctx, w.tally(it, w.move(ctx, it)))
	})
}

func (w *warming) move(ctx context.Context, it *item) fetch.Result {
	var moved atomic.Int64
	progress := func(bytes int64) {
		moved.Add(bytes)
		w.Progress.Moved.Add(bytes)
	}
	if !it.present || it.toMemory {
		defer func() { w.Progress.Moved.Add(it.size - moved.Load()) }()
	}
	request := fetch.Request{Path: it.name, Purpose: fetch.Warm, Priority: fetch.Unshared, Dataset: it.root, Pin: w.Pin, Known: it.direct}
	// A listing does not show that an object may be read, which the shared store needs to know.
	if !w.settings.Sharing.Store.On() && it.object != nil {
		request.Known = it.listed()
	}
	if it.toMemory {
		request.MaxLoad = max(it.size, 1)
	}
	for try := 1; ; try++ {
		result := w.fetch(ctx, request, progress)
		if result.Outcome != fetch.Changing || try == changingTries {
			return result
		}
		if request.Known, request.Fresh = nil, true; result.Check != nil && !result.Check.Stable() {
			select {
			case <-time.After(time.Until(time.Unix(0, result.Check.Stat.Modified).Add(source.StableAfter))):
			case <-ctx.Done():
			}
		}
	}
}

// tally counts a file that has been moved, or returns why it was not.
func (w *warming) tally(it *item, result fetch.Result) error {
	err := result.Err
	switch {
	case errors.Is(err, fetch.ErrDatabase):
		w.skip()
		w.note("SQLite databases, and LMDB databases of under 1 MiB, were left alone, since jobs read them at their source")
		return nil
	case errors.Is(err, fetch.ErrForgetsPages):
		return fatal{fmt.Errorf("%s forgets a file's cached pages whenever it is opened, so only copies help; leave out --cache-size 0", result.Check.Mount.Point)}
	case result.Outcome == fetch.NoRoom:
		return fatal{errors.New("the cache has no more room: running jobs are using the rest of it, or have lowered its budget; `gofetch cache ls` shows what is in use")}
	case err != nil:
		if _, named := errors.AsType[*fs.PathError](err); !named && it.object == nil {
			err = fmt.Errorf("%s: %w", it.name, err)
		}
		return err
	case result.Outcome == fetch.Ignored: // it has become a special file
		w.skip()
	case result.Outcome == fetch.Copied, result.Outcome == fetch.Chunked && !it.present:
		w.count(&w.result.Fetched, it.size)
	case result.LoadedBytes > 0:
		w.count(&w.result.Loaded, it.size)
	default:
		w.count(&w.result.Present, it.size)
	}
	if w.Pin && (result.Lease.Valid() || result.Outcome == fetch.Chunked) {
		w.count(&w.result.Pinned, it.size)
	}
	return nil
}
