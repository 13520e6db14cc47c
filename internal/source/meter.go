package source

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// widths are the numbers of lanes on one mount that are tried, in turn.
var widths = [...]int64{1, 4, 16, 64, 256}

const (
	// startsPerLane is how many times as long as its start a new lane must last.
	startsPerLane = 4
	// leastGain is the share of a proportional gain in throughput for which more lanes are kept.
	leastGain = 0.15
	// unprovenWidth is the most lanes that are tried before any gain has been seen, and unprovenStreams that on a mount where each costs bytes.
	unprovenWidth, unprovenStreams = 64, 16
	// A sample counts once it covers leastTime and leastStripes for each lane. It halves when it
	// covers sampleTime, and one of more lanes than are in use is dropped after sampleLife, so that they are tried again.
	leastTime, leastStripes = 20 * time.Millisecond, 3
	sampleTime, sampleLife  = 8 * time.Second, 30 * time.Second
)

// sample is what a mount gave while it had more lanes than one width, and no more than the next.
type sample struct {
	bytes, stripes int64
	time, laneTime time.Duration // laneTime is summed over the lanes
}

func (s sample) lanes() float64 { return float64(s.laneTime) / float64(s.time) }
func (s sample) rate() float64  { return float64(s.bytes) / s.time.Seconds() }

// throughput is what is known of one mount. Its methods are pure.
type throughput struct {
	byWidth [len(widths)]sample
	// first and later are the mean times for a lane's first stripe and for each further one. They are far apart on a mount that streams.
	first, later time.Duration
	// leastLane is the shortest lane in bytes, whatever is measured.
	leastLane int64
}

func (t *throughput) startCost() time.Duration { return max(t.first-t.later, 0) }

func (t *throughput) counts(s sample) bool {
	return s.time >= max(leastTime, startsPerLane*t.startCost()) && float64(s.stripes) >= leastStripes*s.lanes()
}

// width returns how many lanes the mount should have: the fewest that no more were seen to beat,
// or the next width if more have not been tried.
func (t *throughput) width() int64 {
	best, widest, gained := -1, -1, false
	for i, s := range t.byWidth {
		if !t.counts(s) {
			continue
		}
		widest = i
		if best < 0 {
			best = i
		} else if b := t.byWidth[best]; s.rate()/b.rate()-1 >= leastGain*min(s.lanes()/b.lanes()-1, 3) {
			best, gained = i, true
		}
	}
	unproven := int64(unprovenWidth)
	if t.leastLane > 0 {
		unproven = unprovenStreams
	}
	switch {
	case best < 0:
		return 1
	case widest > best, best == len(widths)-1, !gained && widths[best] >= unproven:
		return widths[best]
	}
	return widths[best+1]
}

// parts returns into how many lanes to split one that has so many stripes left, while the mount has so many lanes in all.
func (t *throughput) parts(stripes, stripe, lanes int64) int64 {
	if t.later == 0 {
		return 1
	}
	least := max(1, (t.leastLane+stripe-1)/stripe, int64(startsPerLane*t.startCost()/t.later))
	return max(1, min(stripes/least, t.width()-lanes+1))
}

// Meter measures one mount's throughput at each number of lanes, over all its files of more than
// one stripe. So a file is not split while other files fill the link. It is safe for concurrent use.
type Meter struct {
	mu sync.Mutex
	throughput
	lanes     int64
	counted   time.Time // up to which the samples cover the time
	sampledAt [len(widths)]time.Time
}

// current brings the samples up to now, and returns the one for the present number of lanes.
func (m *Meter) current() *sample {
	now := time.Now()
	elapsed := now.Sub(m.counted)
	m.counted = now
	if m.lanes == 0 {
		return nil
	}
	level, _ := slices.BinarySearch(widths[:len(widths)-1], m.lanes)
	for i := level + 1; i < len(widths); i++ {
		if now.Sub(m.sampledAt[i]) > sampleLife {
			m.byWidth[i] = sample{}
		}
	}
	s := &m.byWidth[level]
	s.time += elapsed
	s.laneTime += elapsed * time.Duration(m.lanes)
	m.sampledAt[level] = now
	if half := (sample{s.bytes / 2, s.stripes / 2, s.time / 2, s.laneTime / 2}); s.time > sampleTime && m.counts(half) {
		*s = half
	}
	return s
}

func (m *Meter) enter() { m.change(1) }
func (m *Meter) leave() { m.change(-1) }

func (m *Meter) change(lanes int64) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current()
	m.lanes += lanes
}

// read records one stripe.
func (m *Meter) read(bytes int64, whole, first bool, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.current()
	s.bytes += bytes
	s.stripes++
	mean := &m.later
	if first {
		mean = &m.first
	}
	if whole && *mean == 0 {
		*mean = took
	} else if whole {
		*mean += (took - *mean) / 8
	}
}

// split returns into how many lanes to split one, and adds the new ones to the mount's count and the file's.
func (m *Meter) split(stripes, stripe int64, ofFile *atomic.Int32) int64 {
	if m == nil {
		return min(stripes, mostLanes)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current()
	parts := min(m.parts(stripes, stripe, m.lanes), mostLanes-int64(ofFile.Load())+1)
	m.lanes += parts - 1
	ofFile.Add(int32(parts - 1))
	return parts
}
