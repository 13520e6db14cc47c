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
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/s3"
	"gofetch/internal/source/shared"
	"gofetch/internal/stage"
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
	// hopelessAfter failures in a row, the source as a whole is taken to be down.
	hopelessAfter = 100
	// stopPatience is how long reads that hang in a dead mount are waited for.
	stopPatience = time.Second
	// lastWrites is how long writes to the shared store are waited for at the end.
	lastWrites = 10 * time.Second
)

// item is one file. A million of them are kept, so it holds no more than must be.
type item struct {
	name, root string
	stored     *s3.Info       // if it was named by its URL
	direct     *source.Object // if it is in a mounted bucket
	size       int64
	toDisk     bool
	toMemory   bool
	remote     bool
	present    bool // on the disk
}

func (it *item) bucket() string {
	if it.stored == nil {
		return ""
	}
	return it.stored.URL.Bucket
}

type warming struct {
	Request
	settings  config.Settings
	limits    *source.Limits
	places    source.Places
	folders   *s3.Folders
	shared    *shared.Tier
	client    func() (*s3.Client, error)
	cache     cache
	cacheRoot string
	mounts    sync.Map     // what has been found out about each, for once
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
	w.limits = source.NewLimits(int(settings.MaxInflight), int64(settings.MaxBandwidth))
	w.folders = s3.NewFolders(settings, w.limits, w.note)
	w.client = sync.OnceValues(func() (*s3.Client, error) {
		return s3.New(settings, s3.Patience{Attempts: 6, Silence: 20 * time.Second})
	})
	w.cache.settings = settings
	if w.Progress == nil {
		w.Progress = &Progress{}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.cache.failed = cancel

	var traffic protocol.SharedCounters
	var sharing sync.WaitGroup
	w.shared = shared.New(settings, w.limits, &traffic, w.note)
	sharing.Go(func() { w.shared.Run(ctx, lastWrites) })

	done := make(chan error, 1)
	go func() { done <- w.run(ctx) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(stopPatience):
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	dir := w.cache.close()
	cancel(nil)
	sharing.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	result := w.result
	result.Shared = stats.ReadShared(&traffic)
	result.CacheDir, result.Failures, result.Notes = dir, append([]string{}, result.Failures...), append([]string{}, result.Notes...)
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

// settle records one file's failure, and returns only the errors that end the whole work.
func (w *warming) settle(ctx context.Context, err error) error {
	switch {
	case err == nil:
		w.streak.Store(0)
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, &fatal{}):
		return err
	case errors.As(err, &stage.DiskError{}):
		return cacheFailure(err)
	case errors.Is(err, disk.ErrFull) || errors.Is(err, disk.ErrTooLarge):
		return errors.New("the cache has no more room: running jobs are using the rest of it, or have lowered its budget; `gofetch cache ls` shows what is in use")
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.result.Failed++; len(w.result.Failures) < failuresKept {
		w.result.Failures = append(w.result.Failures, err.Error())
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && w.streak.Add(1) >= hopelessAfter {
		return fmt.Errorf("stopped after %d failures in a row; the last was: %w", hopelessAfter, err)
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
