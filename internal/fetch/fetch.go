package fetch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/pagecache"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/openfiles"
	"gofetch/internal/stage"
)

// smallSize is the size up to which a file that cannot be prefetched gets a note. Larger ones are read ahead once the job has opened them.
const smallSize = 1 << 20

var needs = [...]disk.Need{Background: disk.Spare, Ahead: disk.Ahead, Urgent: disk.Urgent}

// task is one call of Fetch.
type task struct {
	*Fetcher
	Request
	store    *disk.Store // nil if there is none to use
	progress func(bytes int64)
	result   Result
}

// Fetch checks a file and brings it as near as the request allows. If ctx ends, no partial copy is left.
//
// Unless progress is nil, it is called with 0 when the reading of a remote source begins, and then
// with each number of bytes read, from several goroutines.
func (f *Fetcher) Fetch(ctx context.Context, r Request, progress func(bytes int64)) Result {
	if progress == nil {
		progress = func(int64) {}
	}
	f.forgetStalePlaces(r.Generation)
	t := task{Fetcher: f, Request: r, store: f.Await(ctx), progress: progress}
	outcome := t.run(ctx)
	if t.result.Outcome = outcome; outcome == Failed && ctx.Err() != nil {
		t.result.Outcome = Canceled
	}
	return t.result
}

func (t *task) run(ctx context.Context) Outcome {
	if t.Purpose == Lookup && t.surelyAbsent() {
		t.result.Remote = true
		return Absent
	}
	file, err := t.check(ctx)
	if err != nil {
		t.result.Err = err
		return OutcomeOf(err) // not counted: the job will meet the same error
	}
	t.result.Check = file
	if !file.Regular() || file.Mount.Kind() == host.Virtual || t.settings.Exclude.Match(file.Real) {
		return Ignored
	}
	ctx, leave := t.open.Enter(ctx, &file.Stat)
	defer leave()
	outcome := Canceled
	if !openfiles.Removed(ctx) {
		outcome = t.bring(ctx, file)
	}
	if openfiles.Removed(ctx) && (outcome == Canceled || outcome == Failed) {
		return Changing
	}
	return outcome
}

// bring does all that needs a descriptor of the source file.
func (t *task) bring(ctx context.Context, file *source.File) Outcome {
	t.result.Remote = t.Remote(file)
	switch {
	case t.Purpose == Inspect:
		return Checked
	case t.result.Remote:
		return t.fetchRemote(ctx, file)
	case t.Purpose == Lookup:
		return Absent
	case t.Purpose == Answer:
		return Checked
	case file.Stat.Size > t.MaxSize:
		return TooLarge
	}
	return t.warm(ctx, file)
}

// surelyAbsent answers a Lookup on a remote mount with no request for the file itself.
func (t *task) surelyAbsent() bool {
	if t.Known != nil {
		return false
	}
	place, err := t.places.Locate(t.Path)
	return err == nil && t.mounts.surelyRemote(place) && !t.hasCopy(place)
}

// check returns a File of the task's own, since reading it records the object store's answer there.
func (t *task) check(ctx context.Context) (*source.File, error) {
	if t.Known != nil {
		return new(*t.Known), nil
	}
	file, err := t.Stat(ctx, t.Path)
	return &file, err
}

func (t *task) fail(err error) Outcome {
	t.Failed(err)
	t.result.Err = err
	return OutcomeOf(err)
}

func (t *task) fetchRemote(ctx context.Context, file *source.File) Outcome {
	if t.board != nil && t.board.Changed(t.board.KeyOf(t.Path), &file.Stat) || !file.Settled() {
		return Changing
	}
	if t.Purpose == Lookup {
		return t.reuse(ctx, file, Absent)
	}
	if file.Stat.Size > t.MaxSize {
		return t.reuse(ctx, file, TooLarge)
	}
	if t.store != nil {
		outcome, err := t.copy(ctx, file)
		switch {
		case err == nil:
			return outcome
		case errors.Is(err, disk.ErrFull) && t.Purpose == Prefetch:
			return NoRoom
		case errors.As(err, &stage.DiskError{}):
			t.cache.failed(err)
		case !errors.Is(err, disk.ErrFull) && !errors.Is(err, disk.ErrTooLarge) && !errors.Is(err, stage.ErrDatabase):
			return t.fail(err)
		}
	}
	// With no copy to be had, the source's own pages are the next best thing, if they last.
	if file.Stat.Size > t.MaxLoad {
		return Uncacheable
	}
	if t.KeepsPages(ctx, file) {
		return t.warm(ctx, file)
	}
	if file.Stat.Size <= smallSize && !t.cache.noted.Load() {
		t.note(fmt.Sprintf("%q forgets a file's cached pages whenever it is opened, so files that cannot be copied to the cache are not prefetched", file.Mount.Point))
	}
	return Uncacheable
}

// object says where a remote file's bytes are to be read: through its mount or straight from its
// bucket, and by way of the shared store if there is one.
func (t *task) object(ctx context.Context, file *source.File) (source.Object, error) {
	object, err := t.folders.Object(ctx, file)
	if err != nil {
		return object, err
	}
	return t.shared.File(file, object), nil
}

func (t *task) placement() stage.Placement {
	return stage.Placement{Dataset: t.cache.dataset(t.store, t.Dataset, t.DatasetName), Need: needs[t.Priority]}
}

// reuse leases a valid copy. If there is none it returns otherwise, having read and evicted nothing.
func (t *task) reuse(ctx context.Context, file *source.File, otherwise Outcome) Outcome {
	if t.store == nil || !t.hasCopy(file.Place) {
		return otherwise
	}
	object, err := t.object(ctx, file)
	if err != nil {
		return t.fail(err)
	}
	found, err := t.store.Find(t.placement().Request(object))
	lease := found.Lease
	if err == nil && lease.Serial != 0 && lease.Serial == t.Damaged {
		t.store.Release(lease)
		lease, err = disk.Lease{}, t.store.Discard(lease)
	}
	if err != nil {
		t.cache.failed(err)
	}
	if lease.Serial == 0 {
		return otherwise
	}
	return t.reused(ctx, lease, object.Size)
}

func (t *task) copy(ctx context.Context, file *source.File) (Outcome, error) {
	object, err := t.object(ctx, file)
	if err != nil {
		return Failed, err
	}
	var read atomic.Int64
	placement := t.placement()
	placement.Progress = func(bytes int64) {
		read.Add(bytes)
		t.progress(bytes)
	}
	copied, err := stage.ToDisk(ctx, t.store, t.limits, object, placement)
	if err == nil && !copied.Fetched && (copied.Serial == t.Damaged || t.Known == nil && !intact(t.store.Path(copied.Serial), object.Size)) {
		t.store.Release(copied.Lease)
		if err := t.store.Discard(copied.Lease); err != nil {
			return Failed, err
		}
		copied, err = stage.ToDisk(ctx, t.store, t.limits, object, placement)
	}
	t.result.SourceBytes = max(read.Load()-copied.Relayed, 0)
	t.counters.FetchedBytes.Add(t.result.SourceBytes)
	if err != nil {
		return Failed, err
	}
	if !copied.Fetched {
		if outcome := t.reused(ctx, copied.Lease, object.Size); !copied.Waited {
			return outcome, nil
		}
		return Copied, nil
	}
	if t.result.SourceBytes > 0 || copied.Relayed == 0 {
		t.counters.FetchedFiles.Add(1)
	}
	t.result.Lease = Lease{copied.Lease, t.ID, t.store}
	t.cache.worked()
	t.admit(t.store.Path(copied.Serial), object.Size)
	return Copied, nil
}

// reused loads an existing copy into memory for a read that is still to come. A job that is waiting reads it as fast itself.
func (t *task) reused(ctx context.Context, lease disk.Lease, size int64) Outcome {
	t.result.Lease = Lease{lease, t.ID, t.store}
	if t.Known == nil {
		t.counters.ReusedFiles.Add(1)
	}
	path := t.store.Path(lease.Serial)
	if !t.memory.Hold(t.ID, path) && t.Purpose == Prefetch && t.Priority != Background {
		_, _ = t.load(ctx, path, min(size, t.MaxLoad), t.localLimits, false) // the job will report a damaged copy
	}
	return Reused
}

// intact finds a deleted or truncated copy before the job has to wait for it to be fetched again.
func intact(path string, size int64) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Size == size
}

// warm loads a file into the page cache where it is.
func (t *task) warm(ctx context.Context, file *source.File) Outcome {
	size := min(file.Stat.Size, t.MaxLoad)
	if !t.memory.Hold(t.ID, t.Path) && t.Purpose == Prefetch && t.Priority == Background && size > t.memory.Room() {
		return NoRoom
	}
	loaded, err := t.load(ctx, t.Path, size, t.limits, t.result.Remote)
	t.result.SourceBytes += loaded
	if err != nil {
		return t.fail(err)
	}
	return Warmed
}

// load brings the start of a file into memory, and returns how much of it was missing.
func (t *task) load(ctx context.Context, path string, size int64, limits *source.Limits, remote bool) (int64, error) {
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
	t.admit(path, size)
	whole := stage.Range{FD: fd, Length: size, Remote: remote}
	if remote {
		t.progress(0)
		whole.Progress = t.progress
	}
	if err := stage.ToMemory(ctx, limits, whole); err != nil {
		return 0, err
	}
	t.counters.WarmedBytes.Add(size)
	return size, nil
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
