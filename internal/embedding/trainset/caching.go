package trainset

import (
	"errors"
	"slices"

	"gofetch/internal/embedding/evict"
)

// MaxCachingExamples is how many of the latest requests the caching model learns from. Earlier
// ones still shape the features.
const MaxCachingExamples = 1 << 22

// WriteCaching writes a row a request to three arrays in dir:
//
//	features  the request's evict.Features
//	kept      1 if OPT keeps the id until its next use
//	spans     how many spans are known to pass without that use
//
// An id that is not used again before the trace ends may yet have been kept, so its prediction is
// known only for the spans that fit before the end.
func (l Labelled) WriteCaching(dir string) error {
	if !slices.Contains(l.Hits, true) {
		return errors.New("OPT never hits on these requests, so there is nothing to learn")
	}
	out := arrays{dir: dir}
	features, kept, spans := out.create("features", evict.FeatureCount), out.create("kept"), out.create("spans")
	history, ends, next := evict.NewHistory(l.Capacity), evict.SpanEnds(l.Capacity), evict.NextUses(l.Requests)
	passedBy := func(age int) float32 {
		passed, _ := slices.BinarySearch(ends[:], float32(age))
		return float32(passed)
	}
	for at, id := range l.Requests {
		described := history.Observe(id)
		if at < len(l.Requests)-MaxCachingExamples {
			continue
		}
		features.add(described[:]...)
		switch use := next[at]; {
		case use != evict.None && l.Hits[use]:
			kept.add(1)
			spans.add(min(passedBy(int(use)-at), evict.Spans-1))
		case use != evict.None:
			kept.add(0)
			spans.add(evict.Spans)
		default:
			kept.add(0)
			spans.add(passedBy(len(l.Requests) - at))
		}
	}
	return out.close()
}
