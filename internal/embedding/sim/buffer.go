package sim

import (
	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

// Prefetching is what a guesser achieved at one least confidence.
type Prefetching struct {
	Confidence float64 `json:"confidence"`
	OnDemand   int     `json:"on_demand"`  // misses that no guess covered
	Prefetched int     `json:"prefetched"` // fetches made on a guess
	Wasted     int     `json:"wasted"`     // of those, the ones not requested within the window
}

// buffer holds prefetched ids beside the cache, so that a wrong guess costs a fetch but evicts nothing.
type buffer struct {
	counts         Prefetching
	window, warmup int
	used           int
	fetchedAt      []uint32 // by id: the position of the first request after its fetch, or 0
}

func newBuffer(confidence float64, window, warmup int) buffer {
	return buffer{counts: Prefetching{Confidence: confidence}, window: window, warmup: warmup}
}

func (b *buffer) holds(at int, id evict.ID) bool {
	b.fetchedAt = evict.Reach(b.fetchedAt, id)
	return b.fetchedAt[id] != 0 && at < int(b.fetchedAt[id])+b.window
}

// fetch acts on guesses made just before request at.
func (b *buffer) fetch(at int, guesses []nextrow.Guess) {
	for _, guess := range guesses {
		if float64(guess.Confidence) >= b.counts.Confidence && !b.holds(at, guess.ID) {
			b.fetchedAt[guess.ID] = uint32(at)
			if at >= b.warmup {
				b.counts.Prefetched++
			}
		}
	}
}

func (b *buffer) miss(at int, id evict.ID) {
	switch {
	case !b.holds(at, id):
		if at >= b.warmup {
			b.counts.OnDemand++
		}
	case int(b.fetchedAt[id]) >= b.warmup:
		b.used++
	}
	b.fetchedAt[id] = 0
}

func (b *buffer) close() Prefetching {
	b.counts.Wasted = b.counts.Prefetched - b.used
	return b.counts
}
