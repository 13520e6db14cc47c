package fetch

import (
	"context"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// loadInPlace loads a file into the page cache where it is.
func (t *task) loadInPlace(ctx context.Context, file *source.File) Outcome {
	size := min(file.Stat.Size, t.MaxLoad)
	if !t.memory.Hold(t.ID, t.Path) && t.Purpose == Prefetch && t.Priority == Background && size > t.memory.Room() {
		return NoRoom
	}
	err := t.load(ctx, t.Path, size, file, t.result.Remote || t.Purpose == Warm)
	t.result.SourceBytes += t.result.LoadedBytes
	if err != nil {
		return t.fail(err)
	}
	return Warmed
}

// load brings what is missing of a file's start into memory. The path is that of inPlace, or if that is nil of a copy.
func (t *task) load(ctx context.Context, path string, size int64, inPlace *source.File, report bool) error {
	limits, remote, lanes := t.localLimits, false, source.Lanes{Stripe: pagecache.Step}
	if inPlace != nil {
		limits, remote = t.limits, t.result.Remote
		if source.Streams(inPlace.Mount) {
			lanes.Stripe = size // there is one handle, so one lane
		}
	}
	var fd int
	err := limits.Request(ctx, path, func() (err error) {
		fd, err = source.Open(path)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	resident := func(offset, length int64) bool {
		return pagecache.Resident(fd, offset+length-1) && (length <= 4096 || pagecache.Resident(fd, offset))
	}
	// A prefetch takes a large file's ends for the whole. A Warm has the time to look at each step.
	if size == 0 || (t.Purpose != Warm || size <= pagecache.Step) && resident(0, size) {
		return nil
	}
	t.admit(path, size)
	if report {
		t.progress(0)
	}
	load := func(offset, length int64, follows bool) error {
		if inPlace == nil {
			return pagecache.Load(fd, offset, length, true)
		}
		return t.Load(inPlace, length, follows, func() error { return pagecache.Load(fd, offset, length, !remote) })
	}
	var loaded atomic.Int64
	err = lanes.Read(ctx, size, func(ctx context.Context, lane *source.Lane) error {
		return limits.Request(ctx, path, func() error {
			for at := lane.Offset; at < lane.End; at += pagecache.Step {
				step := min(pagecache.Step, lane.End-at)
				if size > pagecache.Step && resident(at, step) {
					continue
				}
				if err := limits.Spend(ctx, step); err != nil {
					return err
				}
				if err := load(at, step, at > lane.Offset); err != nil {
					return err
				}
				if loaded.Add(step); report {
					t.progress(step)
				}
			}
			return nil
		})
	})
	if t.result.LoadedBytes = loaded.Load(); err == nil {
		t.counters.WarmedBytes.Add(size)
	}
	return err
}

// passesMemory reports whether a file's copy or chunks are to be written straight to the disk: it is large, no read of it is at hand,
// and memory either has no room for it or was not asked for by `warm`.
func (t *task) passesMemory(size int64) bool {
	if t.Purpose == Warm {
		return size >= leastChunk && t.MaxLoad == 0
	}
	return size >= leastChunk && t.Priority == Background && size > t.memory.Room()
}

// admit puts pages that are brought into memory on the ledger, and drops others to make room.
func (t *task) admit(path string, size int64) {
	for _, victim := range t.memory.Add(t.ID, path, size) {
		var stat unix.Stat_t
		if unix.Stat(victim, &stat) != nil {
			continue
		}
		ctx, leave := t.open.Enter(context.Background(), &protocol.Stat{Device: stat.Dev, Inode: stat.Ino})
		if ctx.Err() == nil {
			pagecache.Drop(victim)
		}
		leave()
	}
}
