// Package trainset turns a trace and OPT's decisions on it into the arrays that PyTorch trains on.
// The inputs come from the same code that feeds a model in use, so the two cannot drift apart.
package trainset

import (
	"errors"
	"fmt"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/idtrace"
)

// Labelled is a trace with OPT's outcome for each request.
type Labelled struct {
	Requests []evict.ID
	Hits     []bool
	Capacity int
}

// Label runs OPT with optCapacity on requests, to train a model for a cache of capacity.
func Label(requests []evict.ID, capacity, optCapacity int) (Labelled, error) {
	opt, err := evict.New("opt", evict.Config{Capacity: optCapacity, Future: requests})
	if err != nil {
		return Labelled{}, err
	}
	hits := make([]bool, len(requests))
	for at, id := range requests {
		hits[at], _ = opt.Access(id)
	}
	return Labelled{requests, hits, capacity}, nil
}

// ReadLabels takes the outcomes from a cache file of `gofetch sim --out`, which may go on beyond requests.
func ReadLabels(path string, requests []evict.ID, wholeLength, capacity int) (Labelled, error) {
	labels, err := idtrace.ReadFile(path, idtrace.Options{})
	if err != nil {
		return Labelled{}, fmt.Errorf("labels: %w", err)
	}
	if n := len(labels.Requests); n != len(requests) && n != wholeLength {
		return Labelled{}, fmt.Errorf("%s has %d labels, but the trace has %d requests", path, n, wholeLength)
	}
	hits := make([]bool, len(requests))
	var seen []bool
	var text []byte
	for at, id := range requests {
		seen, text = evict.Reach(seen, id), labels.AppendID(text[:0], labels.Requests[at])
		switch hits[at] = string(text) == "1"; {
		case !hits[at] && string(text) != "0":
			err = fmt.Errorf("it is %s, not 0 or 1; labels come from NAME_cached_trace_opt.csv", text)
		case hits[at] && !seen[id]:
			err = errors.New("it marks the first request for an id as a hit, so it belongs to another trace")
		}
		if err != nil {
			return Labelled{}, fmt.Errorf("%s: position %d: %w", path, at, err)
		}
		seen[id] = true
	}
	return Labelled{requests, hits, capacity}, nil
}
