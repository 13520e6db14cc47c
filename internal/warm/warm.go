// Package warm brings data near before a job needs it. It gathers the files, checks each against
// its source and the cache, refuses what cannot fit, and only then moves any bytes.
//
// It keeps no state of its own: a second run resumes because it finds the first one's copies.
package warm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/fetch"
	"gofetch/internal/host"
	"gofetch/internal/source"
	"gofetch/internal/stats"
)

// Tier is where data is to end up.
type Tier string

const (
	// Auto is the disk for remote data and memory for local data.
	Auto Tier = "auto"
	// Disk is the cache directory.
	Disk Tier = "disk"
	// Memory is the page cache. Remote data gets there by way of a copy, which is what a job opens.
	Memory Tier = "memory"
)

// Request says what to warm.
type Request struct {
	// Names are files, folders, patterns and s3:// URLs. Listed are more of them, from a list.
	Names, Listed []string
	// Base is what relative names start from: a folder, an s3:// URL, or if empty the working directory.
	Base string
	Into Tier
	Pin  bool
	// Share is the part of the files to take at random, where 0 means all.
	Share float64
	Seed  int64
	// Progress, if set, is kept up to date.
	Progress *Progress
}

// Phase is a step of the work.
type Phase int32

// The phases, in order.
const (
	Listing Phase = iota
	Checking
	Moving
)

// Progress may be read while the work goes on.
type Progress struct {
	Phase atomic.Int32
	// Files have been found, and Checked of them looked at.
	Files, Checked atomic.Int64
	// Bytes are to be moved, and Moved have been.
	Bytes, Moved atomic.Int64
}

// Amount is some files and their sizes.
type Amount struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Result is what was done, also when the work stopped early.
type Result struct {
	Selected Amount `json:"selected"`
	// Fetched were copied to the cache directory, Loaded were only read into memory, and Present needed neither.
	Fetched Amount `json:"fetched"`
	Loaded  Amount `json:"loaded"`
	Present Amount `json:"present"`
	Pinned  Amount `json:"pinned"`
	// Shared is the traffic with the shared store, whose bytes count as Fetched too.
	Shared stats.SharedTotals `json:"shared"`
	// Skipped counts databases, special files, and further names of one file.
	Skipped int64 `json:"skipped"`
	Failed  int64 `json:"failed"`
	// Failures are the first of the errors that Failed counts.
	Failures []string `json:"failures"`
	Notes    []string `json:"notes"`
	CacheDir string   `json:"cache_dir"`
}

const (
	failuresKept = 100
	// After failureLimit failures in a row, the source as a whole is taken to be down.
	failureLimit = 100
	// stopTimeout is how long reads that hang in a dead mount are waited for.
	stopTimeout = time.Second
)

// item is one file. A million of them are kept, so it holds no more than must be.
type item struct {
	name, root string
	object     *object      // if it was named by its URL
	direct     *fetch.Check // if it is in a mounted bucket, whose store has been asked
	size       int64
	toDisk     bool
	toMemory   bool
	remote     bool
	present    bool // on the disk
}

// object is what a listing said of an object.
type object struct {
	etag     string
	modified int64
	version  uint64
}

func objectItem(file *source.File, root string) *item {
	return &item{name: file.Path, root: root, size: file.Stat.Size, object: &object{file.ETag, file.Stat.Modified, file.ObjectVersion}}
}

// listed returns nil for a file on a mount.
func (it *item) listed() *fetch.Check {
	if it.object == nil {
		return nil
	}
	return new(source.Object(it.name, it.size, it.object.modified, it.object.etag, it.object.version))
}

func (it *item) bucket() string {
	if it.object == nil {
		return ""
	}
	return strings.SplitN(it.name, "/", 4)[2]
}

// warming is one call of Run. It keeps every lease to the end, so that no copy makes room for a later one.
type warming struct {
	Request
	settings  config.Settings
	fetcher   *fetch.Fetcher
	brake     *brake
	cacheRoot string
	streak    atomic.Int64 // failures in a row
	pinned    atomic.Int64 // charged to the selected files' copies that are pinned already

	mu     sync.Mutex // guards the rest
	items  []*item
	seen   map[disk.Key]struct{}
	result Result
}

// Run does the work. Files that cannot be read are counted in the Result, and are not an error.
func Run(ctx context.Context, settings config.Settings, request Request) (Result, error) {
	w := &warming{Request: request, settings: settings, seen: map[disk.Key]struct{}{}}
	w.brake = newBrake(w.depth())
	if w.Progress == nil {
		w.Progress = &Progress{}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.fetcher = fetch.New(fetch.Options{
		Settings: settings, Note: w.note, Warming: &fetch.Warming{CacheFailed: func(err error) { cancel(cacheFailure(err)) }},
	})
	var fetching sync.WaitGroup
	released := make(chan struct{})
	fetching.Go(func() { w.fetcher.Run(ctx, released) })

	done := make(chan error, 1)
	go func() { done <- w.run(ctx) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(stopTimeout):
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	cancel(nil)
	close(released)
	fetching.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	result := w.result
	result.Shared, result.CacheDir = stats.ReadShared(w.fetcher.SharedTraffic()), w.fetcher.CacheDir()
	result.Failures, result.Notes = append([]string{}, result.Failures...), append([]string{}, result.Notes...)
	slices.Sort(result.Failures)
	return result, err
}

func (w *warming) run(ctx context.Context) error {
	if !config.IsS3(w.Base) && !filepath.IsAbs(w.Base) {
		here, err := os.Getwd()
		if err != nil {
			return err
		}
		if w.Base = filepath.Clean(here) + "/" + w.Base; w.Base == "//" {
			w.Base = "/"
		}
	}
	// A cache inside the folder that is warmed is not data.
	dir := w.settings.CacheDir
	if dir == "" {
		dir, _ = host.DefaultCacheDir() // reported if a cache is needed
	}
	w.cacheRoot, _ = filepath.EvalSymlinks(filepath.Join("/", dir, disk.Folder))

	if err := w.gather(ctx); err != nil {
		return err
	}
	w.Progress.Files.Store(int64(len(w.items)))
	w.Progress.Phase.Store(int32(Checking))
	if err := inParallel(ctx, w.depth(), spread(w.items), w.check); err != nil {
		return err
	}
	w.items = slices.DeleteFunc(w.items, func(it *item) bool { return !it.toDisk && !it.toMemory })
	if err := w.admit(); err != nil {
		return err
	}
	w.Progress.Phase.Store(int32(Moving))
	return w.moveAll(ctx)
}

func (w *warming) depth() int { return int(w.settings.MaxInflight) }

// spread takes files from distant parts of the order in turn, because many mounts look up only one
// name of a folder at a time.
func spread(items []*item) []*item {
	const parts = 256
	run := (len(items) + parts - 1) / parts
	out := make([]*item, 0, len(items))
	for offset := range run {
		for i := offset; i < len(items); i += run {
			out = append(out, items[i])
		}
	}
	return out
}

func (w *warming) note(sentence string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.result.Notes, sentence) {
		w.result.Notes = append(w.result.Notes, sentence)
	}
}

func (w *warming) count(amount *Amount, size int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	amount.Files, amount.Bytes = amount.Files+1, amount.Bytes+size
}

func (w *warming) skip() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.result.Skipped++
}

// fatal is an error that every further file would meet too.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

func cacheFailure(err error) error {
	return fatal{fmt.Errorf("cannot use the cache directory: %w", err)}
}

// record counts one file's failure, and returns only the errors that end the whole work.
func (w *warming) record(ctx context.Context, err error) error {
	switch {
	case err == nil:
		w.streak.Store(0)
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, &fatal{}):
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.result.Failed++; len(w.result.Failures) < failuresKept {
		w.result.Failures = append(w.result.Failures, err.Error())
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && w.streak.Add(1) >= failureLimit {
		return fmt.Errorf("stopped after %d failures in a row; the last was: %w", failureLimit, err)
	}
	return nil
}

// inParallel works through a list from its start with so many goroutines, until one of them fails.
func inParallel[T any](ctx context.Context, workers int, list []T, work func(context.Context, T) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(workers, len(list)) {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(list)); i = next.Add(1) - 1 {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := work(ctx, list[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
