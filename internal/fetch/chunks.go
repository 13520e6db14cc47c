package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"path"
	"slices"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// LeastChunked is the size from which a file can have chunks.
	LeastChunked = 1 << 20

	leastChunk, largestChunk = 1 << protocol.ChunkLevel, 256 << 20
	// streamedRun is what one handle should read of a mount that streams, which reads well past the last byte that is asked for.
	streamedRun = 64 << 20
)

// ErrNoChunks means that a file is to have no chunks now: there is no cache, someone is writing the file, or it is being copied whole.
var ErrNoChunks = errors.New("the file gets no chunks")

// ChunkSize gives a file about 16 chunks, which is few enough to map them all anew for each batch. It is part of the cache's format.
func ChunkSize(size int64) int64 { return min(max(cellFor(size)/16, leastChunk), largestChunk) }

// cellFor returns the least power of two that holds a size, and is a chunk's.
func cellFor(size int64) int64 { return max(int64(1)<<bits.Len64(uint64(max(size, 1)-1)), leastChunk) }

// RunSize returns how much of a file to copy at a time, in whole chunks.
func RunSize(file *source.File) int64 {
	if file.Mount.MayShowBucket() {
		return max(ChunkSize(file.Stat.Size), streamedRun)
	}
	return ChunkSize(file.Stat.Size)
}

// yieldingLanes is the number of lanes in a run that is copied below the job's own reads.
func yieldingLanes(file *source.File) int {
	if file.Mount.MayShowBucket() {
		return 1
	}
	return 8
}

// extentRequest names the cache's entry for a part of a file. No path has a NUL, so no whole copy has its key.
func (t *task) extentRequest(file *source.File, offset, length int64) disk.Request {
	r := t.cacheRequest(file)
	r.Key, r.Untagged, r.Size = extentKey(file, offset, length), 0, length
	return r
}

func extentKey(file *source.File, offset, length int64) disk.Key {
	return disk.KeyOf(fmt.Sprintf("%s\x00%d\x00%d", file.Name, offset, length))
}

// findChunks lists the chunks that the cache has, and returns the offsets of those that it lacks.
func (t *task) findChunks(from route, file *source.File) (missing []int64, err error) {
	size, step := file.Stat.Size, ChunkSize(file.Stat.Size)
	var keys []disk.Key
	for at := int64(0); at < size; at += step {
		keys = append(keys, extentKey(from.file, at, min(step, size-at)))
	}
	var have []protocol.Extent
	for i, present := range t.store.HasEach(keys) {
		x, found := protocol.Extent{Offset: int64(i) * step, Length: min(step, size-int64(i)*step), Cell: step}, disk.Found{}
		if present {
			if found, err = t.store.Find(t.extentRequest(from.file, x.Offset, x.Length)); err != nil {
				return nil, onDisk(err)
			}
		}
		if t.result.PinnedBytes += found.Pinned; found.Present {
			x.Serial = found.Lease.Serial
			have = append(have, x)
			t.doneWith(found.Lease)
		} else {
			missing = append(missing, x.Offset)
		}
	}
	if len(have) > 0 {
		t.list(file, have...)
	}
	return missing, nil
}

// doneWith leaves a chunk to its dataset's place in the order of eviction. Only `warm` keeps leases on chunks.
func (t *task) doneWith(lease disk.Lease) {
	if t.cache.warming == nil {
		t.store.Release(lease)
	}
}

// chunkWriters takes the writes for consecutive chunks, of which the first begins at 0.
type chunkWriters struct {
	step int64
	all  []*disk.Writer
}

func (w *chunkWriters) WriteAt(data []byte, offset int64) error {
	for len(data) > 0 {
		n := min(int64(len(data)), w.step-offset%w.step)
		if err := w.all[offset/w.step].WriteAt(data[:n], offset%w.step); err != nil {
			return err
		}
		data, offset = data[n:], offset+n
	}
	return nil
}

// copyRun copies chunks from an offset towards an end. It stops at one that is there or is being made, and returns
// disk.ErrBusy if that is the first. Unless pages is nil, the bytes are read from it and not from the source.
func (t *task) copyRun(ctx context.Context, from route, file *source.File, offset, end int64, pages io.ReaderAt) (err error) {
	size, writers := file.Stat.Size, chunkWriters{step: ChunkSize(file.Stat.Size)}
	var made []protocol.Extent
	var leases []disk.Lease
	for at := offset; at < min(end, size); at += writers.step {
		x := protocol.Extent{Offset: at, Length: min(writers.step, size-at), Cell: writers.step}
		lease, writer, err := t.store.Acquire(t.extentRequest(from.file, x.Offset, x.Length))
		if err == nil && writer == nil {
			t.doneWith(lease)
		}
		if writer == nil && at == offset {
			return cmp.Or(onDisk(err), disk.ErrBusy)
		} else if writer == nil {
			break
		}
		x.Serial = lease.Serial
		made, leases, writers.all = append(made, x), append(leases, lease), append(writers.all, writer)
	}
	x := transfer{route: from, folders: t.folders, progress: t.progress, yield: t.yield, part: true, base: offset, size: min(int64(len(made))*writers.step, size-offset)}
	if pages == nil && t.passesMemory(size) {
		for _, writer := range writers.all {
			writer.Direct()
		}
	}
	if pages == nil {
		err = x.fill(ctx, &writers)
	} else if err = copyPages(ctx, &writers, io.NewSectionReader(pages, offset, x.size)); err == nil {
		err = t.unchanged(ctx, file)
	}
	t.result.SourceBytes += x.sourceBytes()
	t.counters.FetchedBytes.Add(x.sourceBytes())
	for i, writer := range writers.all {
		if err != nil {
			writer.Abandon()
		} else if err = onDisk(writer.Commit()); err == nil {
			t.cache.worked()
			t.list(file, made[i])
			t.doneWith(leases[i])
		}
	}
	return err
}

func copyPages(ctx context.Context, to copyWriter, from *io.SectionReader) error {
	block := make([]byte, disk.BlockSize)
	for at := int64(0); at < from.Size(); at += disk.BlockSize {
		part := block[:min(disk.BlockSize, from.Size()-at)]
		if _, err := io.ReadFull(from, part); err != nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if err := to.WriteAt(part, at); err != nil {
			return onDisk(err)
		}
	}
	return nil
}

func (t *task) unchanged(ctx context.Context, file *source.File) error {
	now, err := t.files.Stat(ctx, file.Path, func(source.Place) bool { return true })
	if a, b := &now.Stat, &file.Stat; err == nil && (a.Size != b.Size || a.Modified != b.Modified || a.Changed != b.Changed) {
		return source.ErrChanging
	}
	return err
}

// completeChunks copies the chunks that a file lacks, and waits for those that another engine is copying.
func (t *task) completeChunks(ctx context.Context, from route, file *source.File, missing []int64) (err error) {
	t.progress(0)
	for len(missing) > 0 && err == nil {
		switch err = t.copyRun(ctx, from, file, missing[0], missing[0]+4*RunSize(file), nil); {
		case errors.Is(err, disk.ErrBusy):
			time.Sleep(20 * time.Millisecond)
			t.progress(0)
		case err != nil:
			return err
		}
		before := len(missing)
		if missing, err = t.findChunks(from, file); len(missing) > before {
			return disk.ErrFull // one chunk has taken another's room
		}
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

// loadChunks brings the chunks of a file that has them all into memory.
func (t *task) loadChunks(ctx context.Context, file *source.File) error {
	from, err := t.route(ctx, file)
	loaded, size, step := int64(0), file.Stat.Size, ChunkSize(file.Stat.Size)
	for at := int64(0); at < size && err == nil; at += step {
		var found disk.Found
		if found, err = t.store.Find(t.extentRequest(from.file, at, min(step, size-at))); found.Present {
			t.result.LoadedBytes = 0
			err = t.load(ctx, t.store.Path(found.Lease.Serial), min(step, size-at), nil, false)
			loaded += t.result.LoadedBytes
		}
	}
	t.result.LoadedBytes = loaded
	return err
}

// chunksOf returns the offsets of the chunks that a file lacks, and whether it has any and no whole copy.
func (t *task) chunksOf(from route, file *source.File) (missing []int64, begun bool) {
	if file.Stat.Size < LeastChunked || t.store.Has(disk.KeyOf(from.file.Name)) {
		return nil, false
	}
	missing, err := t.findChunks(from, file)
	return missing, err == nil && int64(len(missing))*ChunkSize(file.Stat.Size) < file.Stat.Size
}

// withChunks runs work on a remote file that the job reads at its source.
func (f *Fetcher) withChunks(ctx context.Context, file *source.File, work func(context.Context, *task, route) error) error {
	t := &task{Fetcher: f, Request: Request{Path: file.Path, Dataset: path.Dir(file.Path)}, store: f.Await(ctx), progress: func(int64) {}}
	if t.store == nil || file.Stat.Size < LeastChunked || !file.Stable() || f.board.Changed(f.board.KeyOf(file.Path), &file.Stat) {
		return ErrNoChunks
	}
	ctx, leave := f.open.Enter(ctx, &file.Stat)
	defer leave()
	ctx = context.WithValue(ctx, jobsFile{}, file)
	from, err := t.route(ctx, new(*file))
	if err == nil {
		err = work(ctx, t, from)
	}
	switch {
	case errors.As(err, &diskError{}):
		f.cache.failed(t.store, err)
	case from.direct && ctx.Err() == nil && ofSource(err) && !errors.Is(err, disk.ErrBusy):
		f.folders.Failed(err)
	case ofSource(err) && !slices.ContainsFunc([]error{disk.ErrBusy, ErrNoChunks}, func(known error) bool { return errors.Is(err, known) }):
		f.Failed(err)
	}
	return err
}

// FindChunks tells the job what the cache has of a file, and returns the offsets of the chunks that it lacks.
// A whole copy serves as one chunk. While that is being made, the error is disk.ErrBusy.
func (f *Fetcher) FindChunks(ctx context.Context, file *source.File) (missing []int64, err error) {
	err = f.withChunks(ctx, file, func(_ context.Context, t *task, from route) error {
		found, err := t.store.Find(t.cacheRequest(from.file))
		switch {
		case err != nil:
			return onDisk(err)
		case found.Present:
			t.list(file, protocol.Extent{Length: file.Stat.Size, Cell: cellFor(file.Stat.Size), Serial: found.Lease.Serial})
			t.doneWith(found.Lease)
			return nil
		}
		missing, err = t.findChunks(from, file)
		if t.withdraw(file, missing); err == nil && found.Coming {
			return disk.ErrBusy
		}
		return err
	})
	return missing, err
}

// AwaitTurn returns when a further CopyChunks from a file's source would get on.
func (f *Fetcher) AwaitTurn(ctx context.Context, file *source.File) (done func(), err error) {
	return f.mounts.of(&file.Place).yield.Admit(ctx, yieldingLanes(file))
}

// CopyChunks copies a file's chunks from an offset towards an end. It takes only the room and bandwidth that no running job needs.
// Unless pages is nil, the bytes are read from it. The error is disk.ErrBusy if another fetch has the first chunk or the whole file.
func (f *Fetcher) CopyChunks(ctx context.Context, file *source.File, offset, end int64, pages io.ReaderAt) error {
	return f.withChunks(ctx, file, func(ctx context.Context, t *task, from route) error {
		found, err := t.store.Find(t.cacheRequest(from.file))
		if found.Present {
			t.doneWith(found.Lease)
		}
		if err != nil || found.Present || found.Coming {
			return cmp.Or(onDisk(err), disk.ErrBusy)
		}
		t.yield = &f.mounts.of(&file.Place).yield
		return t.copyRun(ctx, from, file, offset, end, pages)
	})
}

// Extents returns the board's table.
func (f *Fetcher) Extents() *protocol.Extents { return f.extents }

// CacheRoom returns the cache's budget, or 0 if there is no cache to use.
func (f *Fetcher) CacheRoom() int64 {
	if store := f.cache.usable(); store != nil {
		return store.Usage().Budget
	}
	return 0
}
