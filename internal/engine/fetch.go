package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/pagecache"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/stage"
)

// outcome is what a fetch found and did.
type outcome struct {
	verdict   protocol.Slot
	family    protocol.State
	seen      *source.File
	lease     disk.Lease
	store     *disk.Store // set if the lease is held
	bytes     int64       // read from the source
	late      bool        // the data was not local when the fetch began
	postponed bool        // there is no room for it yet
	declined  bool        // it is too large to be worth fetching
	warm      bool        // it is local and was in memory already
}

// fetch checks a file and brings it as near as it can. It runs without the lock.
func (e *Engine) fetch(ctx context.Context, f *file, o *order) outcome {
	if r, observing := e.observe(ctx, f); observing {
		return r
	}
	if f.length > 0 {
		bytes, _ := e.held.Range(ctx, f.path, f.offset, f.length) // a failure has been counted
		return outcome{bytes: bytes}
	}
	store := e.cache.await(ctx)
	r := outcome{verdict: protocol.Slot{State: protocol.Source}, seen: o.seen}
	if r.seen == nil {
		seen, err := e.look(ctx, f.path, store)
		if err != nil {
			return r // the job will meet the same error, in its own words
		}
		r.seen = &seen
	}
	if r.verdict.Stat = r.seen.Stat; r.seen.ThroughLink {
		r.verdict.Flags = protocol.ThroughLink
	}
	switch {
	case !r.seen.Regular() || r.seen.Mount.Kind() == host.Virtual || e.settings.Exclude.Match(r.seen.Real):
		r.verdict.State = protocol.Ignore
	case e.board.Changed(f.key, &r.seen.Stat) && e.mounts.remote(r.seen):
		r.family = protocol.Data
	case r.seen.Stat.Size > o.worth && !e.hasCopy(store, r.seen.Place):
		r.declined = true
	case o.guess != nil && r.seen.Stat.Size > e.guesses.sizeLimit:
		r.declined, r.verdict.State = true, protocol.None
	case o.ahead >= leastWindow && int64(o.ahead)*r.seen.Stat.Size > 4*o.window && o.seen == nil:
		r.postponed, r.verdict.State = true, protocol.Pending // it was started on a guess of its size that was far too low
	case e.mounts.remote(r.seen):
		r.family = protocol.Data
		e.foundRemote(f, o)
		e.fetchRemote(ctx, f, o, store, &r)
	default:
		if r.verdict.State = protocol.Local; !r.seen.ThroughLink {
			r.family = protocol.Local
		}
		if o.planned {
			e.warm(ctx, f, o, &r)
		}
	}
	return r
}

// foundRemote tells the job what cannot wait for the end of the fetch.
func (e *Engine) foundRemote(f *file, o *order) {
	if o.planned && !o.unlisted {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if o.unlisted {
		e.board.Publish(f.key, protocol.Slot{State: protocol.Pending, Checked: o.checked}) // or the job would read it a second time
	}
	if !o.planned {
		e.publishFamily(f.path, protocol.Data) // so that the job's reads count as misses if this fetch never ends
	}
}

func (e *Engine) look(ctx context.Context, path string, store *disk.Store) (seen source.File, err error) {
	err = e.limits.Request(ctx, func() error {
		seen, err = e.places.Look(path, func(place source.Place) bool { return e.hasCopy(store, place) })
		return err
	})
	return seen, err
}

func (e *Engine) hasCopy(store *disk.Store, place source.Place) bool {
	return store != nil && place.Mount.Kind() != host.Disk && store.Has(disk.KeyOf(e.objects.name(place)))
}

func (e *Engine) fetchRemote(ctx context.Context, f *file, o *order, store *disk.Store, r *outcome) {
	if !r.seen.Settled() {
		return
	}
	if store != nil {
		err := e.copyToDisk(ctx, f, o, store, r)
		var failure stage.DiskError
		switch {
		case err == nil:
			return
		case errors.Is(err, disk.ErrFull) && o.planned:
			r.postponed, r.verdict.State = true, protocol.Pending
			return
		case errors.As(err, &failure):
			e.cache.failed(failure)
		case !errors.Is(err, disk.ErrFull) && !errors.Is(err, disk.ErrTooLarge) && !errors.Is(err, stage.ErrDatabase):
			e.failed(err)
			return
		}
	}
	// With no copy to be had, the source's own pages are the next best thing, if they last.
	if r.seen.Stat.Size <= o.window && e.mounts.keepsPages(r.seen, func() error { return e.loadStart(ctx, r.seen) }) {
		e.warm(ctx, f, o, r)
	} else if r.seen.Stat.Size <= min(o.window, heldSize) && !e.cache.noted.Load() {
		e.note(fmt.Sprintf("%q forgets a file's cached pages whenever it is opened, so files that cannot be copied to the cache are not prefetched", r.seen.Mount.Point))
	}
}

func (e *Engine) copyToDisk(ctx context.Context, f *file, o *order, store *disk.Store, r *outcome) error {
	object, err := e.objects.find(ctx, r.seen)
	if err != nil {
		return err
	}
	if object.Size >= heldSize {
		e.mu.Lock()
		o.task.size = object.Size
		e.mu.Unlock()
		defer e.large.enter(o.hurried, object.Size)()
	}
	placement := stage.Placement{Dataset: e.cache.dataset(store, o.root), Need: o.need, Progress: func(bytes int64) { o.task.read.Add(bytes) }}
	copied, err := stage.ToDisk(ctx, store, e.limits, object, placement)
	if err == nil && !copied.Fetched && (copied.Serial == o.damaged || o.seen == nil && !intact(store.Path(copied.Serial), object.Size)) {
		store.Release(copied.Lease)
		if err := store.Discard(copied.Lease); err != nil {
			return err
		}
		copied, err = stage.ToDisk(ctx, store, e.limits, object, placement)
	}
	r.bytes = max(o.task.read.Load()-copied.Relayed, 0)
	e.counters.FetchedBytes.Add(r.bytes)
	if err != nil {
		return err
	}
	r.verdict.State, r.verdict.Serial = protocol.Copy, copied.Serial
	r.lease, r.store, r.late = copied.Lease, store, copied.Fetched || copied.Waited
	path := store.Path(copied.Serial)
	if copied.Fetched {
		if r.bytes > 0 || copied.Relayed == 0 {
			e.counters.FetchedFiles.Add(1)
		}
		e.cache.worked()
		e.admit(f, path, object.Size)
		return nil
	}
	if o.seen == nil {
		e.counters.ReusedFiles.Add(1)
	}
	// The second stage: from the disk into memory. A job that is waiting reads it as fast itself.
	if !e.memory.Hold(f.key.Low, path) && o.hurried.Err() == nil && !o.sweep {
		_, _ = e.load(ctx, f, path, min(object.Size, o.window/leastWindow), localLimits, false) // the job will report a damaged copy
	}
	return nil
}

// intact finds a deleted or truncated copy before the job has to wait for it to be fetched again.
func intact(path string, size int64) bool {
	var facts unix.Stat_t
	return unix.Stat(path, &facts) == nil && facts.Size == size
}

// localLimits are for reads of the cache's own disk, which the source's limits do not bind.
var localLimits = source.NewLimits(64, 0)

// warm loads a file into the page cache where it is.
func (e *Engine) warm(ctx context.Context, f *file, o *order, r *outcome) {
	size, remote := min(r.seen.Stat.Size, o.window), r.verdict.State == protocol.Source
	if !e.memory.Hold(f.key.Low, f.path) && o.sweep && size > e.memory.Room() {
		r.postponed, r.verdict.State = true, protocol.Pending
		return
	}
	loaded, err := e.load(ctx, f, f.path, size, e.limits, remote)
	if err != nil {
		e.failed(err)
		return
	}
	r.bytes, r.late, r.warm = loaded, loaded > 0, loaded == 0 && !remote
	r.verdict.Flags |= protocol.Warm
}

// load brings the start of a file into memory, and returns how much of it was missing.
func (e *Engine) load(ctx context.Context, f *file, path string, size int64, limits *source.Limits, remote bool) (int64, error) {
	var fd int
	err := limits.Request(ctx, func() (err error) {
		fd, err = source.Open(path)
		return err
	})
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if size == 0 || pagecache.Resident(fd, size-1) && (size <= 4096 || pagecache.Resident(fd, 0)) {
		return 0, nil
	}
	e.admit(f, path, size)
	if err := stage.ToMemory(ctx, limits, stage.Range{FD: fd, Length: size, Remote: remote}); err != nil {
		return 0, err
	}
	e.counters.WarmedBytes.Add(size)
	return size, nil
}

// admit accounts for pages that the engine brings into memory, and drops others to make room.
func (e *Engine) admit(f *file, path string, size int64) {
	for _, victim := range e.memory.Add(f.key.Low, path, size) {
		pagecache.Drop(victim)
	}
}

func (e *Engine) loadStart(ctx context.Context, seen *source.File) error {
	return e.limits.Request(ctx, func() error { return touch(seen.Path) })
}

// failed counts an error of the source. Those that the job will meet and report itself get no note.
func (e *Engine) failed(err error) {
	if errors.Is(err, context.Canceled) || errors.Is(err, source.ErrChanging) {
		return
	}
	e.counters.Errors.Add(1)
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && e.sourceFailed.CompareAndSwap(false, true) {
		e.note(fmt.Sprintf("some files could not be fetched, and were left to the job: %v", err))
	}
}

// largeFetches lets only a few large files be fetched ahead at once, so that the one needed first arrives first.
type largeFetches struct{ bytes *semaphore.Weighted }

const largeBytes = 256 << 20

func newLargeFetches() largeFetches { return largeFetches{semaphore.NewWeighted(largeBytes)} }

// enter waits for a turn, or until hurried ends.
func (l largeFetches) enter(hurried context.Context, size int64) (leave func()) {
	size = min(size, largeBytes/2)
	if l.bytes.Acquire(hurried, size) != nil {
		return func() {}
	}
	return func() { l.bytes.Release(size) }
}
