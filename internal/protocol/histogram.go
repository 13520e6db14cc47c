package protocol

import "math"

const firstBound = 1.0 / (1 << 14) // seconds

// Histogram counts fetches by their time, from 61 µs to 64 s. The last bucket also holds all slower ones.
type Histogram [latencyBuckets]int64

// Bound is the longest time that a bucket holds, in seconds.
func Bound(bucket int) float64 { return firstBound * math.Exp2(float64(bucket)/BucketsPerDoubling) }

func bucketOf(seconds float64) int {
	bucket := math.Ceil(BucketsPerDoubling * math.Log2(max(seconds, firstBound)/firstBound))
	return min(int(bucket), len(Histogram{})-1)
}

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
			return Bound(i-1) + (Bound(i)-Bound(i-1))*rank/float64(n)
		}
		rank -= float64(n)
	}
	return 0
}

func (h Histogram) since(old Histogram) Histogram {
	for i := range h {
		h[i] -= old[i]
	}
	return h
}
