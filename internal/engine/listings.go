package engine

import (
	"sync"

	"gofetch/internal/predict"
	"gofetch/internal/source"
)

const (
	listedLimit    = 1 << 21 // entries in all listings
	listingsAtOnce = 8
)

// listings fetches folders' entries in the background, for the predictor that follows directory order.
type listings struct {
	engine   *Engine
	mu       sync.Mutex
	byFolder map[string]*predict.Listing // nil while one is being read
	entries  int
	reading  int
}

func newListings(e *Engine) *listings {
	return &listings{engine: e, byFolder: map[string]*predict.Listing{}}
}

func (l *listings) get(folder string) *predict.Listing {
	l.mu.Lock()
	defer l.mu.Unlock()
	listing, asked := l.byFolder[folder]
	if !asked && l.reading < listingsAtOnce {
		l.byFolder[folder] = nil
		l.reading++
		go l.read(folder)
	}
	return listing
}

func (l *listings) read(folder string) {
	var names []string
	_ = l.engine.limits.Request(l.engine.ctx, func() error { // a folder that cannot be read has no order to follow
		names = source.List(folder)
		return nil
	})
	listing := predict.NewListing(names)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries += listing.Len() + 16; l.entries > listedLimit {
		clear(l.byFolder)
		l.entries = listing.Len()
	}
	l.byFolder[folder] = listing
	l.reading--
}
