package readahead

import (
	"context"
	"sync"
)

const (
	// A loaded page is watched until partsWatched further parts have been asked for.
	partsWatched = 32
	// lostPartLimit is by how many the watched pages that were lost may outnumber those that stayed.
	lostPartLimit = 4
)

// partLosses finds out whether a file's loaded parts stay in memory, by watching one page at a time.
type partLosses struct {
	mu       sync.Mutex
	watching bool
	offset   int64
	opens    int // the job's, when the page was loaded
	// What has been asked for since.
	parts, bytes int64
	lost         int
}

// loadPart loads a planned range, or what is ahead of a reader, unless the file's parts keep being lost.
func (f *file) loadPart(ctx context.Context, offset, length int64) (int64, error) {
	if length = min(length, f.size()-offset); offset < 0 || length <= 0 || f.hasChunk(offset) && f.hasChunk(offset+length-1) {
		return 0, nil
	}
	if f.partsAreLost(length) {
		f.noteLoss()
		return 0, nil
	}
	opens := f.jobUse().opens
	loaded, err := f.load(ctx, offset, length, atOnce)
	p := &f.parts
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && loaded > 0 && !p.watching {
		p.watching, p.offset, p.opens, p.parts, p.bytes = true, offset, opens, 0, 0
	}
	return loaded, err
}

func (f *file) partsAreLost(length int64) bool {
	p := &f.parts
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.watching || p.lost >= lostPartLimit:
	case f.dropped(p.offset, p.opens):
		p.watching = false
		p.lost++
	case p.parts >= partsWatched || p.bytes > f.reader.board.MemoryBudget.Load()/4: // it may soon be evicted with good reason
		p.watching = false
		p.lost = max(p.lost-1, 0)
	default:
		p.parts++
		p.bytes += length
	}
	return p.lost >= lostPartLimit
}

// dropped reports whether a page is gone that was loaded when the job had made so many opens.
func (f *file) dropped(offset int64, opens int) bool {
	if f.view != nil {
		return f.view.Resident(offset, 1) == 0
	}
	return f.jobUse().opens != opens && !f.keepsPages()
}
