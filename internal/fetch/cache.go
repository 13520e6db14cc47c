package fetch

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
	"gofetch/internal/protocol"
)

const (
	// After 16 failures in a row the disk is left alone for up to retryAfter.
	// A full disk counts for less: it fails all fetches in flight at once, and the budget then adapts.
	failureLimit, failureWeight = 512, 32
	retryAfter                  = 3 * time.Second
	tickEvery                   = 100 * time.Millisecond
)

// cache keeps the cache directory open through whatever happens to it.
type cache struct {
	dir      string
	size     int64
	board    *protocol.Board
	counters *protocol.Counters
	note     func(string)
	warming  *Warming
	opened   string // dir, or the default, once it has been tried

	needed   chan struct{} // gets a token when someone awaits the directory
	tried    chan struct{} // closed once the first attempt to open it has ended
	store    atomic.Pointer[disk.Store]
	wasEmpty atomic.Bool
	failures atomic.Int32
	noted    atomic.Bool
	closed   atomic.Bool // fetches that end afterwards fail through no fault of the directory's
	datasets sync.Map    // datasetKey to disk.Dataset
}

type datasetKey struct {
	store  *disk.Store
	folder string
}

// usable returns the store to fetch into, or nil.
func (c *cache) usable() *disk.Store {
	if c.failures.Load() >= failureLimit {
		return nil
	}
	return c.store.Load()
}

func (c *cache) await(ctx context.Context) *disk.Store {
	if c.store.Load() != nil {
		return c.usable()
	}
	select {
	case c.needed <- struct{}{}:
	default:
	}
	select {
	case <-c.tried:
	case <-ctx.Done():
	}
	return c.usable()
}

func (c *cache) worked() { c.failures.Store(0) }

// failed counts nothing against a store that has replaced the one which failed.
func (c *cache) failed(store *disk.Store, err error) {
	if c.closed.Load() || store != c.store.Load() {
		return
	}
	c.counters.Errors.Add(1)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		c.failures.Add(1)
	} else {
		c.failures.Add(failureWeight)
	}
	c.report(err)
}

func (c *cache) report(err error) {
	if c.warming != nil {
		c.warming.CacheFailed(err)
	} else if c.noted.CompareAndSwap(false, true) {
		c.note(fmt.Sprintf("the cache directory could not be used, so files were read from their source: %v", err))
	}
}

func (c *cache) run(ctx context.Context, released <-chan struct{}) {
	if c.size == 0 {
		close(c.tried)
		return
	}
	if c.warming != nil {
		select {
		case <-c.needed:
		case <-ctx.Done():
			close(c.tried)
			return
		}
	}
	c.open(ctx)
	close(c.tried)
	ticks, retries := time.Tick(tickEvery), time.Tick(retryAfter)
	for {
		select {
		case <-ctx.Done():
			<-released
			c.closed.Store(true)
			if store := c.store.Load(); store != nil {
				store.Close()
			}
			return
		case <-retries:
			c.failures.Store(0)
			if c.store.Load() == nil && c.warming == nil {
				c.open(ctx)
			}
		case <-ticks:
			c.tick(ctx)
		}
	}
}

func (c *cache) tick(ctx context.Context) {
	store := c.store.Load()
	if store == nil {
		return
	}
	if err := store.Tick(); errors.Is(err, disk.ErrGone) && c.warming != nil {
		c.report(err)
	} else if errors.Is(err, disk.ErrGone) {
		c.store.Store(nil)
		store.Close()
		c.datasets.Clear()
		c.open(ctx)
	}
	c.counters.CacheBytes.Store(store.Usage().Bytes)
	c.counters.CacheBudget.Store(store.Usage().Budget)
}

func (c *cache) open(ctx context.Context) {
	store, err := c.openStore()
	if err != nil {
		c.report(err)
		return
	}
	c.failures.Store(0)
	c.wasEmpty.Store(store.Usage().Bytes == 0)
	c.store.Store(store)
	go func() { _ = store.CollectOrphans(ctx) }() // what is unfinished is taken up by the next engine
}

func (c *cache) openStore() (store *disk.Store, err error) {
	dir := c.dir
	if dir == "" {
		if dir, err = host.DefaultCacheDir(); err != nil {
			return nil, err
		}
	}
	if c.opened = dir; c.board != nil {
		if err := c.board.SetCache(dir, path.Join(dir, disk.Folder)); err != nil {
			return nil, err
		}
	}
	return disk.Open(dir, disk.Options{Budget: c.size, Tentative: c.warming != nil})
}

// dataset returns the cache's row for a folder, which is listed under what name returns.
func (c *cache) dataset(store *disk.Store, folder string, name func(string) string) disk.Dataset {
	if row, ok := c.datasets.Load(datasetKey{store, folder}); ok {
		return row.(disk.Dataset)
	}
	row, err := store.Dataset(name(folder))
	if err == nil {
		c.datasets.Store(datasetKey{store, folder}, row)
	}
	return row
}
