// Package readahead works on the large files that a job reads at their source. As far as the job's use pays for it, it
// copies them to the disk in chunks, or else loads them into the page cache. There it also loads planned ranges, and what
// lies ahead of a sequential reader.
//
// Many bucket mounts drop a file's pages whenever anyone opens it. So a file's descriptors are opened
// before its loading begins and are kept, and the loading stops if what it loads is lost.
package readahead

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/openfiles"
)

const (
	// MinSize is the size from which a file that the job reads at its source is worth reading ahead.
	MinSize = 1 << 20

	fileLimit = 1024
	// extraHandleLimit bounds the descriptors that all files have beyond their first.
	extraHandleLimit = 1024
)

// Source is what a Reader needs to know of the files' storage.
type Source interface {
	Stat(ctx context.Context, path string) (source.File, error)
	Remote(f *source.File) bool
	// KeepsPages reports whether a file's cached pages outlast a further open of it.
	KeepsPages(ctx context.Context, f *source.File) bool
	// Load measures a function that brings missing bytes into memory.
	Load(f *source.File, missing int64, follows bool, load func() error) error
	// Failed counts an error of the source.
	Failed(err error)
	Limits() *source.Limits
	OpenFiles() *openfiles.Registry
}

// Options configure a Reader.
type Options struct {
	Source Source
	// Cache may be nil.
	Cache Cache
	// Ignored reports whether a path that the job names is to be left alone.
	Ignored func(path string) bool
	// Note adds a sentence to the run's summary.
	Note func(sentence string)
	// Quiet reports whether this is a daemon whose jobs have gone quiet. Their files are then closed, so that no mount stays busy.
	Quiet func() bool
	// TakeCores is as host.IdleCores.Take.
	TakeCores func(cores float64) bool
}

// Reader is safe for concurrent use.
type Reader struct {
	options Options
	board   *protocol.Board
	ctx     context.Context // ends when Run returns
	stop    context.CancelFunc

	reserved     atomic.Int64 // bytes of the files that are loaded whole
	wanted, kept atomic.Int64 // bytes of the files that are read from chunks, and of the chunks that they have
	allowance    quota        // bytes that may be loaded beyond what the job's use has paid for
	extraHandles quota
	wholeReads   chan struct{} // bounds the reads in flight for whole files, so that the job's own get through
	streaming    sync.Map      // host.Mount to *streamTest
	mappings     mappings
	notedSize    sync.Once
	notedLoss    sync.Once

	mu    sync.Mutex
	files map[string]*file
}

// New returns a Reader that has no file open.
func New(board *protocol.Board, options Options) *Reader {
	r := &Reader{options: options, board: board, files: map[string]*file{}, wholeReads: make(chan struct{}, mostLanes)}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.allowance.Store(allowance)
	r.extraHandles.Store(extraHandleLimit)
	return r
}

// Run closes the files that are no longer needed. When the context ends, all loading stops and all files are closed.
func (r *Reader) Run(ctx context.Context) {
	defer r.stop()
	for sleep(ctx, time.Second) {
		quiet := r.options.Quiet()
		if quiet {
			r.allowance.Store(allowance) // for the next job
		}
		r.mu.Lock()
		for _, f := range r.files {
			if time.Since(f.usedAt) > idleAfter && (quiet || f.users == 0) {
				f.forget()
			}
		}
		r.mu.Unlock()
	}
}

// Bytes returns how much of the memory budget the files take.
func (r *Reader) Bytes() int64 { return r.reserved.Load() }

// Hold reports that a process has opened a file at its source, and may still have it. It returns at once.
// A pid of 0 means that a plan has named the file as one that the job has open and takes its samples from.
func (r *Reader) Hold(path string, pid, fd int) {
	if protocol.IsObject(path) {
		return // the job has no descriptor that could be served
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.file(path).hold(pid, fd)
}

// Holding takes an event of that kind. It returns at once.
func (r *Reader) Holding(event *protocol.Event) {
	version := uint64(event.A)
	if r.options.Ignored(event.Text) {
		r.options.Cache.Extents().SetFlags(version, protocol.Never, protocol.Never)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.file(event.Text)
	f.job.immovable = f.job.immovable || event.B&protocol.Immovable != 0
	f.job.forSamples = event.B&protocol.ForSamples != 0
	if version != f.introduced || time.Since(f.introducedAt) > findEvery {
		f.introduced, f.introducedAt = version, time.Now()
		f.users++
		go f.introduce(version, false)
	}
	f.hold(int(event.PID), int(event.B%protocol.ForSamples))
}

// Using reports that the job has used so many more bytes of a file, in so many separate runs.
func (r *Reader) Using(path string, bytes, runs int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.file(path)
	f.job.used(max(bytes, 0), max(runs, 0))
	f.beginWatch()
}

// Reached reports where a descriptor's reads have got to, if they name their own offsets.
func (r *Reader) Reached(path string, pid, fd int, at int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.files[path]; f != nil && at > 0 && slices.Contains(f.job.latest, descriptor{pid, fd}) {
		f.reached[descriptor{pid, fd}] = at
	}
}

// hold needs Reader.mu.
func (f *file) hold(pid, fd int) {
	if pid == 0 {
		f.job.planned = true
	} else {
		f.job.add(descriptor{pid, fd})
		maps.DeleteFunc(f.reached, func(d descriptor, _ int64) bool { return d == descriptor{pid, fd} || !slices.Contains(f.job.latest, d) })
	}
	f.beginWatch()
}

// beginWatch also rouses a watch that has begun. It needs Reader.mu.
func (f *file) beginWatch() {
	if !f.watched {
		f.watched = true
		f.users++
		go f.watch()
	}
	select {
	case f.news <- struct{}{}:
	default:
	}
}

// Holds reports whether the job has a file open or mapped at its source, as far as is known.
func (r *Reader) Holds(path string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.files[path]
	return f != nil && f.watched
}

// Range loads what is missing of a part of a file, and returns how many bytes that was.
// It loads nothing once the file's earlier ranges have been lost too often. A failed read has been counted already.
func (r *Reader) Range(ctx context.Context, path string, offset, length int64) (bytesRead int64, err error) {
	r.mu.Lock()
	f := r.file(path)
	f.users++
	f.ranged = true
	r.mu.Unlock()
	defer f.release()
	if err := f.open(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.ctx, cancel)()
	return f.loadPart(ctx, offset, length)
}

// file returns a path's entry, and makes one if there is none. It needs r.mu.
func (r *Reader) file(path string) *file {
	f := r.files[path]
	if f == nil || f.ctx.Err() != nil {
		if len(r.files) >= fileLimit {
			r.leastNeeded().forget()
		}
		f = newFile(r, path)
		r.files[path] = f
	}
	f.usedAt = time.Now()
	return f
}

// leastNeeded returns the file that was used longest ago, and a planned one only if there is no other. It needs r.mu.
func (r *Reader) leastNeeded() (least *file) {
	for _, f := range r.files {
		if least == nil || least.job.planned && !f.job.planned || least.job.planned == f.job.planned && f.usedAt.Before(least.usedAt) {
			least = f
		}
	}
	return least
}

// reserve takes room in the memory budget, if there is enough.
func (r *Reader) reserve(size int64) bool {
	for {
		old := r.reserved.Load()
		if old+size > r.board.MemoryBudget.Load() {
			return false
		}
		if r.reserved.CompareAndSwap(old, old+size) {
			return true
		}
	}
}

// quota is an amount that many goroutines draw on.
type quota struct{ atomic.Int64 }

// take takes n if so much is left.
func (q *quota) take(n int64) bool {
	if q.Add(-n) < 0 {
		q.Add(n)
		return false
	}
	return true
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
