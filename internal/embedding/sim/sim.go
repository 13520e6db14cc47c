// Package sim replays a trace through a cache, and counts what had to be fetched.
package sim

import (
	"slices"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

// Options say how a trace is replayed.
type Options struct {
	Warmup    int // requests at the start that are served but not counted
	BlockSize int // ids in one lookup; 0 for single ids

	Guesser     nextrow.Guesser // optional; asked after each lookup that had a miss
	Window      int             // requests for which a prefetched id waits to be used
	Confidences []float64       // least confidences to act on, each scored separately

	// If set, these are told each request's outcome, and the guesses made after the request at a position.
	Observe func(hit bool)
	Guessed func(position int, guesses []nextrow.Guess)
}

// Result holds the counts of one replay, after its warm-up.
type Result struct {
	Requests, Misses      int
	Lookups, CleanLookups int // all lookups, and those with no miss
	Prefetching           []Prefetching
}

// Run replays requests through an empty cache.
//
// The ids of a lookup are served together: those cached when it starts are hits, and each of the
// others is fetched once. The policy then sees them one by one.
func Run(requests []evict.ID, policy evict.Policy, options Options) Result {
	if options.BlockSize == 0 && options.Guesser == nil && options.Observe == nil {
		return runPlain(requests, policy, options.Warmup)
	}
	var result Result
	buffers := make([]buffer, len(options.Confidences))
	for i, confidence := range options.Confidences {
		buffers[i] = newBuffer(confidence, options.Window, options.Warmup)
	}
	size := max(options.BlockSize, 1)
	var fetchedIn []uint32 // by id: 1 + the start of the latest lookup that fetched it
	var hits []bool
	cached := policy.Contains
	for start := 0; start < len(requests); start += size {
		lookup := requests[start:min(start+size, len(requests))]
		clean := true
		hits = hits[:0]
		for _, id := range lookup {
			fetchedIn = evict.Reach(fetchedIn, id)
			hit := cached(id) || fetchedIn[id] == uint32(start+1)
			if !hit {
				fetchedIn[id], clean = uint32(start+1), false
			}
			hits = append(hits, hit)
		}
		for i, id := range lookup {
			policy.Access(id)
			options.served(start+i, id, hits[i], buffers, &result)
		}
		if start >= options.Warmup {
			result.Lookups++
			if clean {
				result.CleanLookups++
			}
		}
		if options.Guesser != nil && !clean {
			guesses := options.Guesser.Guess(cached)
			if options.Guessed != nil {
				options.Guessed(start+len(lookup)-1, guesses)
			}
			for i := range buffers {
				buffers[i].fetch(start+len(lookup), guesses)
			}
		}
	}
	for i := range buffers {
		result.Prefetching = append(result.Prefetching, buffers[i].close())
	}
	return result
}

func (o *Options) served(at int, id evict.ID, hit bool, buffers []buffer, result *Result) {
	if at >= o.Warmup {
		result.Requests++
		if !hit {
			result.Misses++
		}
	}
	if !hit {
		for i := range buffers {
			buffers[i].miss(at, id)
		}
	}
	if o.Guesser != nil {
		o.Guesser.Observe(id)
	}
	if o.Observe != nil {
		o.Observe(hit)
	}
}

func runPlain(requests []evict.ID, policy evict.Policy, warmup int) Result {
	countMisses(requests[:warmup], policy)
	counted, misses := len(requests)-warmup, countMisses(requests[warmup:], policy)
	return Result{Requests: counted, Misses: misses, Lookups: counted, CleanLookups: counted - misses}
}

func countMisses(requests []evict.ID, policy evict.Policy) (misses int) {
	for run := range slices.Chunk(requests, 64) {
		// Looking first brings the run's state into the processor's cache with many loads in
		// flight, where Access would wait for each in turn.
		for _, id := range run {
			policy.Contains(id)
		}
		for _, id := range run {
			if hit, _ := policy.Access(id); !hit {
				misses++
			}
		}
	}
	return misses
}
