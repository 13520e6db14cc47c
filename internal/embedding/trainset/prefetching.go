package trainset

import (
	"errors"
	"slices"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

// prefetchingValues bounds the size of the prefetching arrays, at 512 MiB.
const prefetchingValues = 1 << 27

// TeacherCapacity is the size at which OPT's misses best teach prefetching for a cache of that
// capacity. At the same size OPT misses little but first requests, which follow from nothing; at a
// quarter of it, OPT misses about what a policy without foresight does.
func TeacherCapacity(capacity int) int { return max(capacity/4, 1) }

// WritePrefetching writes a row for each of OPT's misses that has candidates, or for evenly spaced
// ones in a long trace, to four arrays in dir:
//
//	positions where the miss is in the trace
//	recent    the features of the latest inputLen requests
//	evidence  each candidate's nextrow evidence, then zeros
//	wanted    for each candidate its turn from 1 if requested within the window, or else 0; then -1
func (l Labelled) WritePrefetching(dir string, inputLen, outputLen, window int) error {
	// A cache in use holds the recent ids. They are no candidates there, so they are none here.
	recentlyUsed, err := evict.New("lru", evict.Config{Capacity: l.Capacity})
	if err != nil {
		return err
	}
	limit := nextrow.CandidateLimit(outputLen)
	out := arrays{dir: dir}
	recent := out.create("recent", inputLen, evict.FeatureCount)
	evidence, wanted := out.create("evidence", limit, nextrow.EvidenceCount), out.create("wanted", limit)
	positions := out.create("positions")
	positions.dtype = "<i8"
	context := nextrow.NewContext(l.Capacity, inputLen, outputLen, window)
	stride := 1 + l.misses()*(inputLen*evict.FeatureCount+limit*(nextrow.EvidenceCount+1))/prefetchingValues
	misses, found := 0, false
	var row []float32
	for at, id := range l.Requests[:max(len(l.Requests)-window, 0)] {
		context.Observe(id)
		recentlyUsed.Access(id)
		if l.Hits[at] {
			continue
		}
		if misses++; misses%stride != 0 {
			continue
		}
		candidates := context.Candidates(recentlyUsed.Contains)
		if len(candidates) == 0 {
			continue
		}
		row = row[:0]
		for i := range inputLen {
			row = append(row, context.Recent(i)[:]...)
		}
		positions.write(int64(at))
		recent.add(row...)
		row = append(row[:0], make([]float32, limit*nextrow.EvidenceCount)...)
		labels := slices.Repeat([]float32{-1}, limit)
		for i := range candidates {
			copy(row[i*nextrow.EvidenceCount:], candidates[i].Evidence[:])
			labels[i] = 0
		}
		var rank float32
		for _, later := range l.Requests[at+1:][:window] {
			i := slices.IndexFunc(candidates, func(c nextrow.Candidate) bool { return c.ID == later })
			if i >= 0 && labels[i] == 0 {
				rank++
				labels[i], found = rank, true
			}
		}
		evidence.add(row...)
		wanted.add(labels...)
	}
	if err := out.close(); err != nil || found {
		return err
	}
	return errors.New("none of OPT's misses follows from the requests before it, so there is nothing to learn; " +
		"try a smaller cache, a longer --window or a longer trace")
}

func (l Labelled) misses() (count int) {
	for _, hit := range l.Hits {
		if !hit {
			count++
		}
	}
	return count
}
