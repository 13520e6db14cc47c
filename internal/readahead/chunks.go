package readahead

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// findEvery is how often the cache is asked what it has of a file in use. Other engines add chunks, and evict them.
const findEvery = time.Second

// Cache keeps chunks on disk. fetch.Fetcher is one.
type Cache interface {
	FindChunks(ctx context.Context, file *source.File) (missing []int64, err error)
	AwaitTurn(ctx context.Context, file *source.File) (done func(), err error)
	CopyChunks(ctx context.Context, file *source.File, offset, end int64, pages io.ReaderAt) error
	CacheRoom() int64
	Extents() *protocol.Extents
}

// diskRoom is what chunks may take. Those that are mapped cannot be evicted, so a part of the cache is left to other files.
func (r *Reader) diskRoom() int64 {
	if r.options.Cache == nil {
		return 0
	}
	return r.options.Cache.CacheRoom() / 8 * 7
}

// hasChunk reports whether the job would read the byte at an offset from the disk.
func (f *file) hasChunk(offset int64) bool {
	r := f.reader
	return r.options.Cache != nil && r.options.Cache.Extents().HasChunk(r.board.VersionOf(&f.info.Stat), offset)
}

// introduce gives the job's version of the file its entry on the board, with the chunks that the cache has.
func (f *file) introduce(version uint64, again bool) {
	defer f.release()
	r := f.reader
	var flags protocol.ServingFlags
	switch {
	case f.stat() != nil:
	case !f.remote:
		flags = protocol.Never
	case version == r.board.VersionOf(&f.info.Stat):
		_, _ = r.options.Cache.FindChunks(f.ctx, &f.info) // a failure has been counted
	case again:
		flags = protocol.Never // the path means another file to the job, or the file keeps changing
	default:
		r.mu.Lock()
		f.forget()
		anew := r.file(f.path)
		anew.users++
		r.mu.Unlock()
		anew.introduce(version, true)
		return
	}
	r.options.Cache.Extents().SetFlags(version, protocol.Never, flags)
}

// chunks copies a file to the disk. Only the goroutine that watches the file calls its methods.
type chunks struct {
	file    *file
	missing []int64 // offsets, as of foundAt
	foundAt time.Time
	// busy says that a whole copy is being made, and failedAt is when a run last failed, by the board's clock.
	busy     bool
	failedAt atomic.Int64
	// counted says that the file is in Reader.wanted, and kept is its part of Reader.kept.
	counted bool
	kept    atomic.Int64
	// running is set while fill is.
	running atomic.Bool
}

// possible reports whether the file can be read from chunks, and keeps the board's list of them fresh.
func (c *chunks) possible(ctx context.Context) bool {
	f, r := c.file, c.file.reader
	if !f.remote || c.resting() || r.options.Cache == nil {
		return false
	}
	if since := time.Since(c.foundAt); since < findEvery || since < 10*findEvery && len(c.missing) == 0 && !c.busy && f.hasChunk(0) {
		return true
	}
	missing, err := r.options.Cache.FindChunks(ctx, &f.info)
	if c.busy = errors.Is(err, disk.ErrBusy); err != nil && !c.busy {
		return false
	}
	c.missing, c.foundAt = missing, time.Now()
	if !c.running.Load() {
		c.keep(max(f.size()-int64(len(missing))*fetch.ChunkSize(f.size()), 0) - c.kept.Load())
	}
	if !c.counted {
		c.counted = true
		r.wanted.Add(f.size())
	}
	return true
}

// resting reports whether a run has lately failed, as for want of room.
func (c *chunks) resting() bool {
	at := c.failedAt.Load()
	return at != 0 && protocol.Now()-at < int64(idleAfter)
}

func (c *chunks) keep(bytes int64) {
	c.kept.Add(bytes)
	c.file.reader.kept.Add(bytes)
}

// fit reports whether the disk has room for all the files that are in use.
func (c *chunks) fit() bool { return c.file.reader.wanted.Load() <= c.file.reader.diskRoom() }

// end takes the file out of the Reader's accounts. No fill may be running.
func (c *chunks) end() {
	if c.counted {
		c.file.reader.wanted.Add(-c.file.size())
	}
	c.keep(-c.kept.Load())
	c.counted, c.foundAt = false, time.Time{}
}

// fill copies the missing chunks in order, each run of them once it is paid for, until the room is used up.
// So a file that is larger than the cache keeps a fixed part there, which no order of reads can improve on.
func (c *chunks) fill(ctx context.Context, missing []int64, paying *account) {
	defer c.running.Store(false)
	f, r := c.file, c.file.reader
	step := fetch.ChunkSize(f.size())
	var runs sync.WaitGroup
	defer runs.Wait()
	for len(missing) > 0 {
		count := 1
		for c.fit() && count < len(missing) && missing[count] == missing[count-1]+step && int64(count)*step < fetch.RunSize(&f.info) {
			count++
		}
		offset, length := missing[0], min(int64(count)*step, f.size()-missing[0])
		if missing = missing[count:]; r.kept.Load()+length > r.diskRoom() || paying.spend(ctx, length) != nil {
			return
		}
		done, err := r.options.Cache.AwaitTurn(ctx, &f.info)
		if err != nil {
			return
		}
		if c.resting() || r.kept.Load()+length > r.diskRoom() {
			done()
			paying.refund(length)
			return
		}
		c.keep(length)
		runs.Go(func() {
			defer done()
			switch err := r.options.Cache.CopyChunks(ctx, &f.info, offset, offset+length, nil); {
			case err == nil:
				f.spots.mark(offset, length, loadedByUs)
			case errors.Is(err, disk.ErrBusy):
				paying.refund(length)
			case ctx.Err() == nil:
				c.failedAt.Store(protocol.Now())
			}
		})
	}
}

// pages reads a file through one of the Reader's handles.
type pages int

func (fd pages) ReadAt(into []byte, offset int64) (done int, err error) {
	for done < len(into) {
		n, err := unix.Pread(int(fd), into[done:], offset+int64(done))
		if err == nil && n == 0 {
			err = source.ErrChanging
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return done, err
		}
		done += max(n, 0)
	}
	return done, nil
}

// save writes the chunks in a range that has just been through memory to the disk, for the next run.
// It returns at once, and goes on after the job has closed the file, which must be open.
func (f *file) save(offset, end int64) {
	r := f.reader
	if !f.remote || f.size() > r.diskRoom() {
		return
	}
	r.mu.Lock()
	f.users++
	r.mu.Unlock()
	go func() {
		defer f.release()
		f.saving.Lock()
		defer f.saving.Unlock()
		for step := fetch.ChunkSize(f.size()); offset < end; offset += step {
			if length := min(step, f.size()-offset); f.view != nil && f.view.Resident(offset, length) < length/2 {
				continue
			}
			err := r.options.Cache.CopyChunks(f.ctx, &f.info, offset, offset+step, pages(f.handles.first()))
			if err != nil && !errors.Is(err, disk.ErrBusy) {
				return
			}
		}
	}()
}
