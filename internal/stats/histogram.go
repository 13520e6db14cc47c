package stats

import "gofetch/internal/protocol"

// Histogram counts fetches by their time, from 61 µs to 64 s. The last bucket also holds all slower ones.
type Histogram [protocol.LatencyBuckets]int64

// Count is the number of fetches.
func (h *Histogram) Count() (count int64) {
	for _, n := range h {
		count += n
	}
	return count
}

// Quantile is the time within which a share of the fetches ended, or 0 if there were none.
func (h *Histogram) Quantile(share float64) float64 {
	rank := share * float64(h.Count())
	for i, n := range h {
		if n > 0 && rank <= float64(n) {
			return protocol.Bound(i-1) + (protocol.Bound(i)-protocol.Bound(i-1))*rank/float64(n)
		}
		rank -= float64(n)
	}
	return 0
}

func latencies(c *protocol.MeasureCounters) (h Histogram) {
	for i := range h {
		h[i] = c.Latencies[i].Load()
	}
	return h
}
