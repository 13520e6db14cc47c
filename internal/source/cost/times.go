package cost

import "slices"

const (
	// kept is how many of the latest times of a kind are remembered, and keptFirst how many of the first.
	kept, keptFirst = 128, 16
	// Times within this factor of each other belong together.
	cluster = 1.4
	// A busy machine can stretch an answer from memory to about this many seconds.
	noise = 1.5e-3
)

// latest holds the last values that it was given.
type latest struct {
	values []float64
	next   int
}

func (l *latest) add(value float64) {
	if len(l.values) < kept {
		l.values = append(l.values, value)
	} else {
		l.values[l.next], l.next = value, (l.next+1)%kept
	}
}

// usual returns the middle of the lowest cluster that holds a quarter of so many values as were seen, or else their median.
// Requests that met no queue take much the same time, while noise below them and queueing above them are spread out.
func usual(sorted []float64, seen int) float64 {
	quarter := max(seen/4, 2)
	for i := 0; i+quarter <= len(sorted); i++ {
		if sorted[i+quarter-1] <= cluster*sorted[i] {
			return sorted[i+quarter/2]
		}
	}
	return sorted[len(sorted)/2]
}

// times are those of one kind of request. The engine crowds a source far more than a job would, so the times
// that count most are of its first requests, and of those that were alone.
type times struct {
	// These hold round trips.
	first     []float64
	all, lone latest
	// Of count requests, so many were answered from memory and would have been so for the job too.
	count, cached float64
	bytes         float64
	quickest      float64
}

func (t *times) add(seconds float64, roundTrip, lone bool) {
	if t.count++; t.count == 1 || seconds < t.quickest {
		t.quickest = seconds
	}
	if !roundTrip {
		return
	}
	if t.all.add(seconds); lone {
		t.lone.add(seconds)
	}
	if len(t.first) < keptFirst {
		t.first = append(t.first, seconds)
	}
}

// roundTrip is the usual time of a request that reaches the server and meets no queue. It is 0 if none reached it.
func (t *times) roundTrip() float64 {
	if len(t.first) == 0 {
		return 0
	}
	latest := usual(slices.Sorted(slices.Values(t.all.values)), len(t.all.values))
	best := latest
	for _, fewer := range [][]float64{t.first, t.lone.values} {
		if sorted := fromServer(fewer, latest); len(sorted) > 0 {
			best = min(best, usual(sorted, len(fewer)))
		}
	}
	return best
}

// fromServer sorts times, and drops the answers from the mount's own memory. Those are far quicker than the latest
// requests, and within the noise. A few more may have been stretched beyond it.
func fromServer(values []float64, latest float64) []float64 {
	sorted := slices.Sorted(slices.Values(values))
	sure, _ := slices.BinarySearch(sorted, min(noise, latest/4))
	quick, _ := slices.BinarySearch(sorted, latest/4)
	if stretched := quick - sure; stretched < sure && stretched < len(sorted)-quick {
		return sorted[quick:]
	}
	return sorted[sure:]
}

// mean allows for the requests that this machine's memory answered. It is above 0 if there were any at all.
func (t *times) mean() float64 {
	if t.count == 0 {
		return 0
	}
	return max(t.roundTrip()*(1-t.cached/t.count), t.quickest, 1e-6)
}
