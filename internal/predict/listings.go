package predict

import "sync"

const (
	listedLimit    = 1 << 21 // entries in all listings
	listingsAtOnce = 8
)

// listings fetches folders' entries in the background, for the predictor that follows directory order.
type listings struct {
	list     func(folder string) []string
	mu       sync.Mutex
	byFolder map[string]*Listing // nil while one is being read
	entries  int
	reading  int
}

func (l *listings) get(folder string) *Listing {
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
	listing := NewListing(l.list(folder))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries += listing.Len() + 16; l.entries > listedLimit {
		clear(l.byFolder)
		l.entries = listing.Len()
	}
	l.byFolder[folder] = listing
	l.reading--
}
