package warm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/host"
)

// cache opens the cache directory when the first file needs it, so that warming local data makes none.
// The leases that are taken in it last until it is closed: no copy makes room for a later one.
type cache struct {
	settings config.Settings
	failed   func(error)

	mu       sync.Mutex
	dir      string
	store    *disk.Store
	err      error
	stop     context.CancelFunc
	datasets map[string]disk.Dataset
}

func cacheFailure(err error) error {
	return fatal{fmt.Errorf("cannot use the cache directory: %w", err)}
}

// open returns the store, and the row of a dataset in it.
func (c *cache) open(root string) (*disk.Store, disk.Dataset, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.store == nil && c.err == nil {
		c.err = c.start()
	}
	row, known := c.datasets[root]
	if !known && c.err == nil {
		row, c.err = c.store.Dataset(root)
		c.datasets[root] = row
	}
	if c.err != nil {
		return nil, 0, cacheFailure(c.err)
	}
	return c.store, row, nil
}

func (c *cache) start() (err error) {
	if c.dir = c.settings.CacheDir; c.dir == "" {
		if c.dir, err = host.DefaultCacheDir(); err != nil {
			return err
		}
	}
	store, err := disk.Open(c.dir, disk.Options{Budget: int64(c.settings.CacheSize), Tentative: true})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	c.store, c.stop, c.datasets = store, stop, map[string]disk.Dataset{}
	go func() { _ = store.Sweep(ctx) }() // an unfinished sweep is taken up by the next engine
	go func() {
		for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
			if err := store.Tend(); errors.Is(err, disk.ErrGone) && ctx.Err() == nil {
				c.failed(cacheFailure(err))
				return
			}
		}
	}()
	return nil
}

// close returns the directory that was used, if any.
func (c *cache) close() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err = disk.ErrGone; c.store != nil {
		c.stop()
		c.store.Close()
	}
	return c.dir
}
