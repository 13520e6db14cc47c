package fetch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/source"
)

var errStoreFailed = errors.New("the store has only just failed")

// diskError is a failure of the cache's disk, as opposed to the source's.
type diskError struct{ error }

func (e diskError) Unwrap() error { return e.error }

func onDisk(err error) error {
	if err == nil || errors.Is(err, disk.ErrBusy) || errors.Is(err, disk.ErrFull) || errors.Is(err, disk.ErrTooLarge) {
		return err
	}
	return diskError{err}
}

func ofSource(err error) bool {
	return err != nil && !errors.As(err, &diskError{}) &&
		!errors.Is(err, ErrDatabase) && !errors.Is(err, disk.ErrFull) && !errors.Is(err, disk.ErrTooLarge)
}

// fileVersion names the contents of a file.
type fileVersion struct {
	key     disk.Key
	version uint64
}

// route is a way to a remote file's bytes.
type route struct {
	backend source.Backend
	file    *source.File
	// direct says that file is the object behind a mounted bucket.
	direct bool
}

// route prefers a mounted bucket's store to its mount.
func (t *task) route(ctx context.Context, file *source.File) (route, error) {
	if file.IsObject() {
		return route{backend: t.Backend(file.Path), file: file}, nil
	}
	object, err := t.folders.Direct(ctx, file, t.unshared, t.direct)
	if object != nil {
		return route{t.direct, object, true}, nil
	}
	return route{backend: t.files, file: file}, err
}

func (t *task) cacheRequest(file *source.File) disk.Request {
	version, untagged := file.Version()
	return disk.Request{
		Key: disk.KeyOf(file.Name), Version: version, Untagged: untagged, Size: file.Stat.Size,
		Dataset: t.cache.dataset(t.store, t.Dataset, t.DatasetName), Need: needs[t.Priority], Pin: t.Pin,
	}
}

// reuse is find, but asks nobody unless the cache has some version of the file, or may have its chunks from an earlier run.
func (t *task) reuse(ctx context.Context, file *source.File, otherwise Outcome) Outcome {
	if t.store == nil || !t.hasCopy(file.Place) && (file.Stat.Size < LeastChunked || t.Purpose == Lookup || t.Empty()) {
		return otherwise
	}
	return t.find(ctx, file, otherwise)
}

// find leases a valid copy. If there is none it returns otherwise, having read and evicted nothing.
func (t *task) find(ctx context.Context, file *source.File, otherwise Outcome) Outcome {
	from, err := t.route(ctx, file)
	if err != nil {
		return t.fail(err)
	}
	found, err := t.store.Find(t.cacheRequest(from.file))
	lease := found.Lease
	if err == nil && lease.Serial != 0 && lease.Serial == t.Damaged {
		t.store.Release(lease)
		lease, err = disk.Lease{}, t.store.Discard(lease)
	}
	if err != nil {
		t.cache.failed(t.store, err)
	}
	if t.result.PinnedBytes = found.Pinned; lease.Serial != 0 {
		return t.reused(ctx, lease, file.Stat.Size)
	}
	if missing, begun := t.chunksOf(from, file); begun && len(missing) == 0 {
		return Chunked
	}
	return otherwise
}

// copy leases a file's copy, and makes it unless the cache has it or another engine is making it.
// A file that has some chunks gets the rest instead.
func (t *task) copy(ctx context.Context, file *source.File) (Outcome, error) {
	ctx = context.WithValue(ctx, jobsFile{}, file)
	from, err := t.route(ctx, file)
	if err != nil {
		return Failed, err
	}
	if missing, begun := t.chunksOf(from, file); begun {
		return Chunked, t.completeChunks(ctx, from, file, missing)
	}
	got, err := t.obtain(ctx, from)
	if from.direct && ctx.Err() == nil && ofSource(err) {
		t.folders.Failed(err)
		got, err = t.obtain(ctx, route{backend: t.files, file: file})
	}
	t.counters.FetchedBytes.Add(t.result.SourceBytes)
	if errors.Is(err, errLMDB) && t.Purpose == Warm && file.Stat.Size >= LeastChunked {
		missing, err := t.findChunks(from, file)
		return Chunked, cmp.Or(err, t.completeChunks(ctx, from, file, missing))
	}
	if err != nil {
		return Failed, err
	}
	if !got.fetched {
		if outcome := t.reused(ctx, got.Lease, file.Stat.Size); !got.waited || t.Purpose == Warm {
			return outcome, nil
		}
		return Copied, nil
	}
	if t.result.SourceBytes > 0 || file.Stat.Size == 0 {
		t.counters.FetchedFiles.Add(1)
	}
	t.result.Lease = Lease{got.Lease, t.ID, t.store}
	t.cache.worked()
	if !got.direct {
		t.admit(t.store.Path(got.Serial), file.Stat.Size)
	}
	return Copied, nil
}

// obtained is a leased copy. Fetched says that this task read it, direct that it wrote it past memory, and waited that it waited for another's fetch.
type obtained struct {
	disk.Lease
	fetched, direct, waited bool
}

// obtain replaces an existing copy that turns out to be damaged.
func (t *task) obtain(ctx context.Context, from route) (obtained, error) {
	got, err := t.acquire(ctx, from)
	if err != nil || got.fetched || got.Serial != t.Damaged && (t.Known != nil || intact(t.store.Path(got.Serial), from.file.Stat.Size)) {
		return got, err
	}
	t.store.Release(got.Lease)
	if err := t.store.Discard(got.Lease); err != nil {
		return obtained{}, onDisk(err)
	}
	return t.acquire(ctx, from)
}

// acquire evicts nothing for a file that may be a database until it has seen the file's first block.
func (t *task) acquire(ctx context.Context, from route) (got obtained, err error) {
	request := t.cacheRequest(from.file)
	contents := fileVersion{request.Key, request.Version}
	if request.Unsure = mayBeDatabase(request.Size); request.Unsure {
		if kind, known := t.databases.Load(contents); known {
			return got, kind.(error)
		}
	}
	x := transfer{route: from, folders: t.folders, progress: t.progress, size: request.Size}
	defer func() {
		x.dropHead()
		t.result.SourceBytes += x.sourceBytes()
		if errors.Is(err, ErrDatabase) {
			t.databases.Store(contents, err)
		}
	}()
	begun, toldAt := false, time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		lease, writer, err := t.store.Acquire(request)
		if !begun && (writer != nil || errors.Is(err, disk.ErrBusy) || errors.Is(err, disk.ErrWouldEvict)) {
			begun = true
			t.progress(0)
		}
		if errors.Is(err, disk.ErrWouldEvict) {
			if err := x.readHead(ctx); err != nil {
				return got, err
			}
			request.Unsure = false
			continue
		}
		if err = onDisk(err); writer != nil {
			got.direct = t.passesMemory(request.Size) && writer.Direct()
			if err = x.fill(ctx, writer); err != nil {
				writer.Abandon()
			} else {
				err = onDisk(writer.Commit())
			}
		}
		if !errors.Is(err, disk.ErrBusy) {
			got.Lease, got.fetched = lease, writer != nil
			return got, err
		}
		x.dropHead() // the fetch that is waited for may need its place within the limits
		if got.waited = true; time.Since(toldAt) > time.Second {
			toldAt = time.Now()
			t.progress(0) // the other engine gives up a copy that is stuck
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return got, ctx.Err()
		}
	}
}

// reused loads an existing copy into memory for a read that is still to come. A job that is waiting reads it as fast itself.
func (t *task) reused(ctx context.Context, lease disk.Lease, size int64) Outcome {
	t.result.Lease = Lease{lease, t.ID, t.store}
	if t.Known == nil {
		t.counters.ReusedFiles.Add(1)
	}
	path := t.store.Path(lease.Serial)
	if !t.memory.Hold(t.ID, path) && t.Purpose == Prefetch && t.Priority != Background {
		_ = t.load(ctx, path, min(size, t.MaxLoad), nil, false) // the job will report a damaged copy
	}
	return Reused
}

// intact finds a deleted or truncated copy before the job has to wait for it to be fetched again.
func intact(path string, size int64) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Size == size
}
