package fetch

import (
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

// lastWrites is how long a stopping engine goes on writing to the shared store. Its supervisor allows little more.
const lastWrites = 200 * time.Millisecond

// Options say what a Fetcher works with.
type Options struct {
	Settings config.Settings
	// Board is the job's, or nil if there is no job. It gets the counters and the cache's path, and tells what the job has written.
	Board *protocol.Board
	// Note is given sentences for the summary, from any goroutine. It may be nil.
	Note func(string)
	// AllRemote treats every mount as remote, so that tests and benchmarks can copy local files.
	AllRemote bool
}

// Fetcher owns the way to the sources, the cache directory and the ledger of loaded pages.
// It is safe for concurrent use.
type Fetcher struct {
	settings config.Settings
	board    *protocol.Board
	counters *protocol.Counters
	note     func(string)

	limits  *source.Limits
	places  source.Places
	open    *openfiles.Registry
	mounts  mounts
	folders *s3.Folders
	shared  *shared.Tier
	cache   *cache
	memory  pagecache.Ledger

	// localLimits are for reads of the cache's own disk, which the source's limits do not bind.
	localLimits *source.Limits

	generation   atomic.Uint32 // of the last request
	resolvedAt   atomic.Int64  // when links and mounts were last forgotten
	sourceFailed atomic.Bool   // and a note has said so
}

// New does no I/O. Fetch waits until Run has been called.
func New(o Options) *Fetcher {
	f := &Fetcher{settings: o.Settings, board: o.Board, counters: &protocol.Counters{}, note: o.Note}
	traffic := &protocol.SharedCounters{}
	if o.Board != nil {
		f.counters, traffic = &o.Board.Counters, &o.Board.Shared
	}
	if f.note == nil {
		f.note = func(string) {}
	}
	f.mounts.init(o.Settings, o.AllRemote)
	f.open = openfiles.New(o.Board)
	f.limits = source.NewLimits(int(o.Settings.MaxInflight), int64(o.Settings.MaxBandwidth))
	f.localLimits = source.NewLimits(min(max(int(o.Settings.MaxInflight)/4, 2), 64), 0)
	f.folders = s3.NewFolders(o.Settings, f.limits, f.note)
	f.shared = shared.New(o.Settings, f.limits, traffic, f.note)
	f.cache = &cache{
		dir: o.Settings.CacheDir, size: int64(o.Settings.CacheSize),
		board: o.Board, counters: f.counters, note: f.note, tried: make(chan struct{}),
	}
	return f
}

// Run keeps the cache directory and the shared store open until ctx ends. It closes the directory once released is closed too.
func (f *Fetcher) Run(ctx context.Context, released <-chan struct{}) {
	var sharing sync.WaitGroup
	sharing.Go(func() { f.shared.Run(ctx, lastWrites) })
	f.cache.run(ctx, released)
	sharing.Wait()
}

// Store returns the cache directory, or nil while there is none.
func (f *Fetcher) Store() *disk.Store { return f.cache.store.Load() }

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
func (f *Fetcher) Stat(ctx context.Context, path string) (file source.File, err error) {
	err = f.limits.Request(ctx, func() error {
		file, err = f.places.Look(path, f.hasCopy)
		return err
	})
	return file, err
}

// Remote reports whether a file is on storage from which a copy is a gain.
func (f *Fetcher) Remote(file *source.File) bool { return f.mounts.remote(file, f.hasCopy) }

// KeepsPages reports whether pages loaded on a file's mount are still there for a later open.
func (f *Fetcher) KeepsPages(ctx context.Context, file *source.File) bool {
	return f.mounts.keepsPages(file, func() error {
		return f.limits.Request(ctx, func() error { return touch(file.Path) })
	})
}

// List returns a folder's names in their stored order, those of folders with a final slash.
func (f *Fetcher) List(ctx context.Context, folder string) (names []string, err error) {
	err = f.limits.Request(ctx, func() error {
		names = source.List(folder)
		return nil
	})
	return names, err
}

// DatasetName returns the name under which the cache lists the files below a folder, which may be empty.
func (f *Fetcher) DatasetName(folder string) string {
	if folder != "" {
		if place, err := f.places.Locate(folder + "/-"); err == nil {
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
		f.note(fmt.Sprintf("some files could not be fetched, and were left to the job: %v", err))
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
		f.places.Forget()
		f.generation.Store(generation)
		f.resolvedAt.Store(now)
	}
}
