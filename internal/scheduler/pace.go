package scheduler

import "time"

const (
	leastDepth, firstDepth = 4, 64
	// Depth grows by depthStep at a time, and a step stays only if throughput rises by leastGain.
	depthStep, leastGain = 1.5, 1.1
	// Depth shrinks when requests take mostSlowdown times as long as at their best.
	mostSlowdown = 4
	// After a step that did not help, none is tried for a time that doubles between these.
	leastHold, mostHold = time.Second, 16 * time.Second
	// Throughput is measured over at least leastSample, and over two fetches' time if that is under mostSample.
	leastSample, mostSample = 150 * time.Millisecond, 2 * time.Second
)

// interval is what has happened over a stretch of time.
type interval struct {
	length time.Duration
	// stalls counts the expected files that the job wanted before they were ready.
	stalls int
	// saturated says that fetches waited for depth.
	saturated bool
	// bytes came from the source. The fetches that ended had read fetchedBytes, and taken latency in all.
	bytes, fetchedBytes int64
	fetches             int
	latency             time.Duration
}

func (in *interval) add(other interval) {
	*in = interval{
		in.length + other.length, in.stalls + other.stalls, in.saturated || other.saturated,
		in.bytes + other.bytes, in.fetchedBytes + other.fetchedBytes, in.fetches + other.fetches, in.latency + other.latency,
	}
}

// work counts requests and bytes in one unit.
func work(fetches int, bytes int64) float64 { return float64(fetches) + float64(bytes)/(2*requestCost) }

// pace adapts depth (the fetches in flight) to the job and one source. Depth grows when it holds the fetches back and the
// job stalls, but only while that raises throughput. It shrinks when requests slow down with no gain, since they are then only queuing.
type pace struct {
	// interval gathers what happens until the next tick, and sample the ticks until depth is next judged.
	interval, sample interval

	mostDepth int
	depth     float64

	// before is the throughput before the step of depth that is on trial, or 0.
	before    float64
	hold      time.Duration
	holdUntil int64

	bestLatency    float64 // for each unit of work; it drifts up, so that a lasting change is accepted
	bestThroughput float64
}

func newPace(mostDepth int) pace {
	return pace{mostDepth: mostDepth, depth: float64(min(firstDepth, mostDepth))}
}

// Depth is the most fetches to have in flight.
func (p *pace) Depth() int { return int(p.depth) }

// fetched takes in a fetch that read so many bytes, of which some had not been reported while it ran.
func (p *pace) fetched(bytes, unreported int64, took time.Duration) {
	p.interval.add(interval{fetches: 1, fetchedBytes: bytes, bytes: unreported, latency: took})
}

// backOff halves the depth for a source that fails.
func (p *pace) backOff(now int64) {
	p.setDepth(p.depth / 2)
	p.holdDepth(now)
}

func (p *pace) setDepth(depth float64) { p.depth = min(max(depth, leastDepth), float64(p.mostDepth)) }

func (p *pace) holdDepth(now int64) {
	p.hold = min(max(2*p.hold, leastHold), mostHold)
	p.before, p.holdUntil = 0, now+int64(p.hold)
}

// tick ends an interval.
func (p *pace) tick(now int64, elapsed time.Duration) {
	in := p.interval
	in.length, p.interval = elapsed, interval{}
	p.sample.add(in)
	s := p.sample
	if s.length >= mostSample || s.length >= leastSample && s.fetches > 0 && s.length >= 2*s.latency/time.Duration(s.fetches) {
		p.sample = interval{}
		p.adjustDepth(now, s)
	}
}

func (p *pace) adjustDepth(now int64, in interval) {
	throughput := work(in.fetches, in.bytes) / in.length.Seconds()
	before := p.before
	p.before = 0
	switch slowdown := p.slowdown(in, throughput); {
	case slowdown > mostSlowdown:
		p.setDepth(p.depth * min(max(mostSlowdown/slowdown, 0.4), 0.7))
	case before > 0 && in.saturated && throughput < leastGain*before:
		p.setDepth(p.depth / depthStep)
		p.holdDepth(now)
	case in.stalls > 0 && in.saturated && throughput > 0 && now >= p.holdUntil && p.Depth() < p.mostDepth:
		if before > 0 {
			p.hold = 0
		}
		p.before = throughput
		p.setDepth(p.depth * depthStep)
	}
}

// slowdown is how many times longer requests take than at their best, or 0 if that has bought throughput.
func (p *pace) slowdown(in interval, throughput float64) (slowdown float64) {
	if in.fetches < leastDepth {
		return 0
	}
	latency := in.latency.Seconds() / work(in.fetches, in.fetchedBytes)
	if p.bestLatency == 0 {
		p.bestLatency = latency
	}
	if throughput <= leastGain*p.bestThroughput {
		slowdown = latency / p.bestLatency
	}
	drift := 1 + min(in.length.Seconds()/5, 1)
	p.bestLatency, p.bestThroughput = min(p.bestLatency*drift, latency), max(p.bestThroughput/drift, throughput)
	return slowdown
}
