package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/pagecache"
	"gofetch/internal/config"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/openfiles"
	"gofetch/internal/source/s3"
	"gofetch/internal/source/shared"
)

// How long Run goes on writing to the shared store at its end. The end of a job waits for that.
const engineLastWrites, warmingLastWrites = 200 * time.Millisecond, 10 * time.Second

var (
	// A job may be waiting and the mount is at hand, so the store behind it gets little time.
	behindMount = s3.Retries{Attempts: 3, Silence: 2500 * time.Millisecond}
	namedByURL  = s3.Retries{Attempts: 6, Silence: 20 * time.Second}
)

// Options say what a Fetcher works with.
type Options struct {
	Settings config.Settings
	// Board is the job's, or nil if there is no job. It gets the counters and the cache's path, and tells what the job has written.
	Board *protocol.Board
	// Note is given sentences for the summary, from any goroutine. It may be nil.
	Note func(string)
	// AllRequests is the most in flight at all sources together, if that is more than the setting allows each.
	AllRequests int
	// AllRemote treats every mount as remote, so that tests and benchmarks can copy local files.
	AllRemote bool
	// InUse reports whether the job has a large file open at its source. It may be nil.
	InUse func(path string) bool
	// Witness may be nil.
	Witness Witness
	// Warming is nil for an engine.
	Warming *Warming
	// Objects, unless nil, stands in for the object store.
	Objects source.Backend
	// Delayed, unless nil, wraps the backend for mounts, so that tests and benchmarks can give local files a latency.
	Delayed func(source.Backend) source.Backend
}

// Warming suits a Fetcher to work that has an end, with Survey and Warm requests. The cache directory is opened
// only when a file needs it, and never again, and its budget binds nobody until disk.Store.Enforce.
type Warming struct {
	// CacheFailed is called if the directory cannot be opened, fails or is lost.
	CacheFailed func(error)
}

// Fetcher owns the way to the sources, the cache directory and the ledger of loaded pages.
// It is safe for concurrent use.
type Fetcher struct {
	settings config.Settings
	board    *protocol.Board
	extents  *protocol.Extents // nil with no board
	counters *protocol.Counters
	note     func(string)

	traffic    *protocol.SharedCounters
	lastWrites time.Duration

	// The backends: all keep within the limits, and read by way of the shared store.
	files   source.Backend // absolute paths
	objects source.Backend // URLs
	direct  source.Backend // the objects behind mounted buckets
	lent    source.Backend // the objects that the job reads with its own clients
	clients *s3.JobClients // beneath lent

	// unshared is files without the shared store, for an open that reads nothing.
	unshared source.Backend

	limits  *source.Limits
	posix   source.Mounts
	open    *openfiles.Registry
	listed  listedMounts
	mounts  mounts
	sources sources
	folders *s3.Folders
	shared  *shared.Tier
	cache   *cache
	memory  pagecache.Ledger

	// localLimits are for reads of the cache's own disk, which the source's limits do not bind.
	localLimits *source.Limits

	generation   atomic.Uint32 // of the last request
	resolvedAt   atomic.Int64  // when links and mounts were last forgotten
	databases    sync.Map      // fileVersion to the error that says which kind
	sourceFailed atomic.Bool   // and a note has said so
}

// New does no I/O. Fetch waits until Run has been called.
func New(o Options) *Fetcher {
	f := &Fetcher{
		settings: o.Settings, board: o.Board, note: o.Note, lastWrites: engineLastWrites,
		counters: &protocol.Counters{}, traffic: &protocol.SharedCounters{},
	}
	if o.Board != nil {
		f.counters, f.traffic, f.extents = &o.Board.Counters, &o.Board.Shared, protocol.NewExtents(o.Board)
	}
	if o.Warming != nil {
		f.lastWrites = warmingLastWrites
	}
	if f.note == nil {
		f.note = func(string) {}
	}
	f.listed.byDevice = map[uint64]source.Place{}
	f.mounts.init(o.Settings, o.AllRemote)
	if o.InUse != nil {
		// The lane that asks has its place within the limits already.
		f.posix.SharesPages = func(file *source.File) bool {
			return o.InUse(file.Path) && f.mounts.of(&file.Place).keepsPages(file)
		}
	}
	f.sources.init(f, o.Witness)
	f.open = openfiles.New(o.Board)
	f.limits = source.NewLimits(source.Bounds{
		Requests: int(o.Settings.MaxInflight), AllRequests: o.AllRequests, BytesPerSecond: int64(o.Settings.MaxBandwidth), SourceOf: f.SourceOf,
	})
	f.localLimits = source.NewLimits(source.Bounds{Requests: min(max(int(o.Settings.MaxInflight)/4, 2), 64)})
	f.folders = s3.NewFolders(o.Settings, f.note)
	f.shared = shared.New(o.Settings, f.traffic, f.note)
	wrap := func(b source.Backend) source.Backend {
		return f.shared.Wrap(source.Limited(source.Timed(b, &f.sources), f.limits))
	}
	var posix source.Backend = &f.posix
	if o.Delayed != nil {
		posix = o.Delayed(posix)
	}
	f.files, f.unshared = wrap(posix), source.Limited(posix, f.limits)
	f.objects = wrap(cmp.Or(o.Objects, s3.NewBackend(o.Settings, namedByURL)))
	f.direct = wrap(cmp.Or(o.Objects, s3.NewBackend(o.Settings, behindMount)))
	f.clients = s3.NewJobClients(int(o.Settings.MaxInflight), behindMount)
	f.lent = wrap(f.clients)
	f.cache = &cache{
		dir: o.Settings.CacheDir, size: int64(o.Settings.CacheSize), warming: o.Warming,
		board: o.Board, counters: f.counters, note: f.note, needed: make(chan struct{}, 1), tried: make(chan struct{}),
	}
	return f
}

// Run keeps the cache directory and the shared store open until ctx ends. It closes the directory once released is closed too.
func (f *Fetcher) Run(ctx context.Context, released <-chan struct{}) {
	var sharing sync.WaitGroup
	sharing.Go(func() { f.shared.Run(ctx, f.lastWrites) })
	stored := make(chan struct{})
	go func() {
		defer close(stored)
		<-ctx.Done()
		f.sources.save()
		<-released
	}()
	f.cache.run(ctx, stored)
	sharing.Wait()
}

// Store returns the cache directory, or nil while there is none.
func (f *Fetcher) Store() *disk.Store { return f.cache.store.Load() }

// CacheDir returns the directory that was opened or tried, or "" if none was needed. It holds once Run has returned.
func (f *Fetcher) CacheDir() string { return f.cache.opened }

// Await waits for the first attempt to open the cache directory, and returns it unless it is missing or keeps failing.
func (f *Fetcher) Await(ctx context.Context) *disk.Store { return f.cache.await(ctx) }

// Tried is closed once the first attempt to open the cache directory has ended.
func (f *Fetcher) Tried() <-chan struct{} { return f.cache.tried }

// Empty reports whether the cache held nothing when it was opened, or there is no cache. It holds once Tried is closed.
func (f *Fetcher) Empty() bool { return f.Store() == nil || f.cache.wasEmpty.Load() }

// AnyRemote reports whether any file has been found to be remote.
func (f *Fetcher) AnyRemote() bool { return f.mounts.anyRemote.Load() }

// Limits returns the limits that bind all requests to the sources.
func (f *Fetcher) Limits() *source.Limits { return f.limits }

// OpenFiles returns the registry of the source files that are open. Events of kind Removing go to it.
func (f *Fetcher) OpenFiles() *openfiles.Registry { return f.open }

// SharedSamples returns where machines exchange decoded samples, or nil if they do not.
func (f *Fetcher) SharedSamples() *shared.Tier {
	if !f.settings.Sharing.Decoded {
		return nil
	}
	return f.shared
}

// Stat checks a file at its source. If the cache has a version of it, the server is asked and not the kernel's memory of it.
func (f *Fetcher) Stat(ctx context.Context, name string) (source.File, error) {
	return f.Backend(name).Stat(ctx, name, f.hasCopy)
}

// Backend returns the way to a path or a URL.
func (f *Fetcher) Backend(name string) source.Backend {
	if source.IsURL(name) {
		return f.objects
	} else if protocol.IsObject(name) {
		return f.lent
	}
	return f.files
}

// Locate resolves the folders of an absolute path, and leaves its last part alone.
func (f *Fetcher) Locate(path string) (source.Place, error) { return f.posix.Locate(path) }

// SharedTraffic returns the counters of what has been exchanged with the shared store.
func (f *Fetcher) SharedTraffic() *protocol.SharedCounters { return f.traffic }

// Remote reports whether a file is on storage from which a copy is a gain.
func (f *Fetcher) Remote(file *source.File) bool {
	return file.IsObject() || f.mounts.remote(file, f.hasCopy)
}

// KeepsPages reports whether pages loaded on a file's mount are still there for a later open.
func (f *Fetcher) KeepsPages(ctx context.Context, file *source.File) bool {
	mount, keeps := f.mounts.of(&file.Place), true
	if known := mount.keeping.Load(); known != nil {
		return *known
	}
	_ = f.limits.Request(ctx, file.Real, func() error { // fails only if ctx has ended
		keeps = mount.keepsPages(file)
		return nil
	})
	return keeps
}

// Text returns the contents of a file of at most so many bytes. On failure it is empty.
func (f *Fetcher) Text(ctx context.Context, name string, most int64) string {
	file, err := f.Stat(ctx, name)
	if err != nil || !file.Regular() || file.Stat.Size > most {
		return ""
	}
	ctx, leave := f.open.Enter(ctx, &file.Stat)
	defer leave()
	backend := f.unshared
	if file.IsObject() {
		backend = f.Backend(name)
	}
	reader, err := backend.Open(ctx, &file)
	if err != nil {
		return ""
	}
	text := make([]byte, file.Stat.Size)
	if cmp.Or(reader.Piece(ctx, text, 0), reader.Finish()) != nil {
		return ""
	}
	return string(text)
}

// DatasetName returns the name under which the cache lists the files below a folder, which may be empty.
func (f *Fetcher) DatasetName(folder string) string {
	if config.IsS3(folder) {
		return folder
	} else if protocol.IsObject(folder) {
		return protocol.WithURLs(folder)
	}
	if folder != "" {
		if place, err := f.posix.Locate(folder + "/-"); err == nil {
			return filepath.Dir(place.Real)
		}
	}
	return disk.Unplanned
}

// Failed counts an error of a source. The first that the job will not meet and report itself gets a note.
func (f *Fetcher) Failed(err error) {
	outcome := OutcomeOf(err)
	if outcome == Canceled || outcome == Changing {
		return
	}
	f.counters.Errors.Add(1)
	if outcome == Failed && f.sourceFailed.CompareAndSwap(false, true) {
		f.note(fmt.Sprintf("some files could not be fetched, and were left to the job; a failing source is sent fewer requests: %v", err))
	}
}

// OutcomeOf says what an error of a source means for a request.
func OutcomeOf(err error) Outcome {
	switch {
	case errors.Is(err, context.Canceled):
		return Canceled
	case errors.Is(err, source.ErrChanging):
		return Changing
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission),
		errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ELOOP), errors.Is(err, syscall.ENAMETOOLONG):
		return Missing
	}
	return Failed
}

// hasCopy reports whether the cache has any version of a file. One in a mounted bucket is kept
// under its URL, or under the mount's name if it was fetched while the object store failed.
func (f *Fetcher) hasCopy(place source.Place) bool {
	store := f.cache.usable()
	if store != nil && source.IsURL(place.Name) {
		return store.Has(disk.KeyOf(place.Name))
	}
	if store == nil || !f.mounts.mayBeRemote(place) {
		return false
	}
	if u, mapped := f.folders.URL(place.Real); mapped && store.Has(disk.KeyOf(u.String())) {
		return true
	}
	return store.Has(disk.KeyOf(place.Name))
}

// forgetStalePlaces has links and mounts resolved anew when the job has changed some, and after each --revalidate period.
func (f *Fetcher) forgetStalePlaces(generation uint32) {
	now, period := protocol.Now(), max(time.Duration(f.settings.Revalidate), time.Second)
	if generation != f.generation.Load() || now-f.resolvedAt.Load() > int64(period) {
		f.posix.Forget()
		f.generation.Store(generation)
		f.resolvedAt.Store(now)
	}
}
