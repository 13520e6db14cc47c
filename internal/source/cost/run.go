package cost

import (
	"math"
	"slices"
	"time"
)

// Buffers along the way make single reads uneven. So a run is timed as a whole from its first read on: at its end,
// unless it is shorter than shortestRun, and on the way at firstMark and at each doubling of that.
const shortestRun, firstMark = 256 << 10, 2 << 20

// Run times reads that follow each other through one handle. Its zero value is ready.
type Run struct {
	began, reading time.Duration
	bytes, marked  int64
	// inFlight is summed over its reads.
	reads, inFlight float64
}

// Read takes the next read.
func (r *Run) Read(m *Meter, began, ended time.Duration, bytes int64, last bool) {
	if r.began == 0 {
		r.began = ended
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r.bytes, r.reading, r.reads, r.inFlight = r.bytes+bytes, r.reading+ended-began, r.reads+1, r.inFlight+float64(m.reading+1)
	if ended > began {
		m.streams.burst = max(m.streams.burst, float64(bytes)/(ended-began).Seconds())
	}
	if bytes <= 0 || r.bytes < shortestRun || !last && r.bytes < max(2*r.marked, firstMark) {
		return
	}
	// The source goes on sending between reads. Long pauses are the reader's own, as under a limit on bandwidth.
	m.streams.add(float64(r.bytes)/max(min(ended-r.began, 2*r.reading), time.Microsecond).Seconds(), r.inFlight/r.reads)
	r.marked = r.bytes
}

// streams holds the bytes a second of runs, by how many reads were in flight: under 2.5, under 5, under 10 and so on.
type streams struct {
	rates [6]latest
	// burst is the most that any one read gave.
	burst float64
}

func (s *streams) add(rate, inFlight float64) {
	s.rates[min(int(max(math.Log2(inFlight/1.25), 0)), len(s.rates)-1)].add(rate)
}

// rate is what one of two readers would get, or 0 if that is not known.
func (s *streams) rate() float64 {
	median := func(crowd int) float64 {
		if crowd >= len(s.rates) || len(s.rates[crowd].values) == 0 {
			return 0
		}
		return slices.Sorted(slices.Values(s.rates[crowd].values))[len(s.rates[crowd].values)/2]
	}
	for crowd := range s.rates {
		// Unless a larger crowd was as fast, the link may have been the limit, and fewer readers would each get more of it.
		if rate := median(crowd); rate > 0 && max(median(crowd+1), median(crowd+2)) >= 0.75*rate {
			return rate
		} else if rate > 0 {
			return max(min(rate*float64(int(1)<<crowd), s.burst), rate)
		}
	}
	return 0
}
