package engine

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/host"
)

const (
	// After 16 failures in a row the disk is left alone for up to retryAfter.
	// A full disk counts for less: it fails all fetches in flight at once, and the budget then adapts.
	failureLimit, failureWeight = 512, 32
	retryAfter                  = 3 * time.Second
)

// cache keeps the disk tier open through whatever happens to it. While there is none, the engine warms in place.
type cache struct {
	engine   *Engine
	tried    chan struct{} // closed once the first attempt to open it has ended
	released chan struct{} // closed once the samples' keeper has done with it
	store    atomic.Pointer[disk.Store]
	failures atomic.Int32
	noted    atomic.Bool
	datasets sync.Map // datasetKey to disk.Dataset
}

type datasetKey struct {
	store *disk.Store
	root  string
}

func newCache(e *Engine) *cache {
	return &cache{engine: e, tried: make(chan struct{}), released: make(chan struct{})}
}

func (c *cache) current() *disk.Store { return c.store.Load() }

// await returns the store to fetch into, or nil.
func (c *cache) await(ctx context.Context) *disk.Store {
	select {
	case <-c.tried:
	case <-ctx.Done():
	}
	if c.failures.Load() >= failureLimit {
		return nil
	}
	return c.current()
}

func (c *cache) worked() { c.failures.Store(0) }

func (c *cache) failed(err error) {
	c.engine.counters.Errors.Add(1)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		c.failures.Add(1)
	} else {
		c.failures.Add(failureWeight)
	}
	c.report(err)
}

func (c *cache) report(err error) {
	if c.noted.CompareAndSwap(false, true) {
		c.engine.note(fmt.Sprintf("the cache directory could not be used, so files were read from their source: %v", err))
	}
}

// tend owns the store's life.
func (c *cache) tend(ctx context.Context) {
	if c.engine.settings.CacheSize == 0 {
		close(c.tried)
		return
	}
	c.open(ctx)
	close(c.tried)
	ticks, retries := time.Tick(tickEvery), time.Tick(retryAfter)
	for {
		select {
		case <-ctx.Done():
			<-c.released
			if store := c.current(); store != nil {
				store.Close()
			}
			return
		case <-retries:
			if c.failures.Store(0); c.current() == nil {
				c.open(ctx)
			}
		case <-ticks:
			store := c.current()
			if store == nil {
				continue
			}
			if err := store.Tend(); errors.Is(err, disk.ErrGone) {
				c.store.Store(nil)
				store.Close()
				c.datasets.Clear()
				c.open(ctx)
			}
			c.engine.counters.CacheBytes.Store(store.Usage().Bytes)
			c.engine.counters.CacheBudget.Store(store.Usage().Budget)
		}
	}
}

func (c *cache) open(ctx context.Context) {
	store, err := c.openStore()
	if err != nil {
		c.report(err)
		return
	}
	c.failures.Store(0)
	c.store.Store(store)
	go func() { _ = store.Sweep(ctx) }() // an unfinished sweep is taken up by the next engine
}

func (c *cache) openStore() (store *disk.Store, err error) {
	dir := c.engine.settings.CacheDir
	if dir == "" {
		if dir, err = host.DefaultCacheDir(); err != nil {
			return nil, err
		}
	}
	if err := c.engine.board.SetCache(dir, path.Join(dir, disk.Folder)); err != nil {
		return nil, err
	}
	return disk.Open(dir, disk.Options{Budget: int64(c.engine.settings.CacheSize)})
}

// dataset returns the cache's row for a plan's root. Files that no plan covers share one.
func (c *cache) dataset(store *disk.Store, root string) disk.Dataset {
	if row, ok := c.datasets.Load(datasetKey{store, root}); ok {
		return row.(disk.Dataset)
	}
	row, err := store.Dataset(c.datasetName(root))
	if err == nil {
		c.datasets.Store(datasetKey{store, root}, row)
	}
	return row
}

func (c *cache) datasetName(root string) string {
	if place, err := c.engine.places.Locate(root + "/-"); root != "" && err == nil {
		return path.Dir(place.Real)
	}
	return disk.Unplanned
}

// rootOf returns the root of the plan that a file belongs to, or of one whose folder holds it.
func (e *Engine) rootOf(f *file, p *plan) string {
	if p != nil {
		return p.root
	}
	for _, p := range e.plans {
		if p.root != "" && host.Within(f.path, p.root) {
			return p.root
		}
	}
	return ""
}
