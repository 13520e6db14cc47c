package cost

import (
	"math/bits"
	"sync"
	"time"
)

// RoundTrip is the time from which a request has surely left this machine's memory.
const RoundTrip = 100 * time.Microsecond

// SmallRead is the size of the reads that WantsSmallRead asks for.
const SmallRead = 4 << 10

// Kind is a kind of request.
type Kind uint8

// The kinds. Read is a handle's first, ReadSmall the same for a small file, and ReadOn one that follows either.
const (
	Lookup Kind = iota
	Missing
	List
	Open
	Read
	ReadSmall
	ReadOn
)

const (
	// A read from memory takes at most this long for each byte.
	memoryPerByte = 2 * time.Nanosecond
	// Throughput is counted over stretches of this much time with a read in flight.
	stretch = 200 * time.Millisecond
	// Reads that take so many times as long as alone are queueing.
	queueing = 1.5
	// Sizes are told apart by factors of four, from 8 KiB up.
	sizeClasses = 6
)

// flow is what the source gave in one stretch.
type flow struct {
	busy               time.Duration
	reads, bytes, took float64
	following          float64 // the bytes that were not a handle's first
}

// Meter measures one source. Its zero value is ready, and it is safe for concurrent use. Times are on any one clock.
type Meter struct {
	mu      sync.Mutex
	names   [Read]times
	reads   [sizeClasses]times
	streams streams

	smallReads      int // that WantsSmallRead has asked for
	asking, reading int
	countedTo       time.Duration
	now, best       flow
	crowded         flow // the stretch in which reads took longest
}

// Request is one that has begun.
type Request struct {
	kind  Kind
	began time.Duration
	lone  bool
}

// Begin counts a request as in flight until End is called.
func (m *Meter) Begin(kind Kind, now time.Duration) Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	inFlight := m.inFlight(kind, now)
	*inFlight++
	return Request{kind, now, *inFlight == 1}
}

func (m *Meter) inFlight(kind Kind, now time.Duration) *int {
	if kind < Read {
		return &m.asking
	}
	if m.reading > 0 {
		m.now.busy += max(now-m.countedTo, 0)
	}
	m.countedTo = max(now, m.countedTo)
	return &m.reading
}

// End records a request that brought so many bytes, unless it failed.
func (m *Meter) End(r Request, now time.Duration, bytes int64, failed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	inFlight, took := m.inFlight(r.kind, now), now-r.began
	lone := r.lone && *inFlight == 1
	roundTrip := took >= RoundTrip+time.Duration(bytes)*memoryPerByte
	if *inFlight--; failed || r.kind >= Read && bytes <= 0 {
		return
	}
	switch r.kind {
	case Read, ReadSmall:
		t := &m.reads[min(bits.Len64(uint64(bytes-1)>>13)+1, 2*sizeClasses-1)/2]
		// The pages of a large file that are in memory are mostly those that the job or the engine has just read.
		if t.add(took.Seconds(), roundTrip, lone); !roundTrip && r.kind == ReadSmall {
			t.cached++
		}
		t.bytes += float64(bytes)
		m.count(took, bytes)
	case ReadOn:
		m.now.following += float64(bytes)
		m.count(took, bytes)
	default:
		m.record(r.kind, took, lone)
	}
}

// Saw records a request other than a read, which was not counted while it was in flight.
func (m *Meter) Saw(kind Kind, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.record(kind, took, false)
}

// WantsSmallRead reports whether a large file's stream should begin with one. A large read's time does not show
// how much of it was the round trip, which is all that a job pays for a page fault or a record.
func (m *Meter) WantsSmallRead() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if max(m.smallReads, int(m.reads[0].count)) >= keptFirst {
		return false
	}
	m.smallReads++
	return true
}

// Probed records small reads that were made one at a time, to time the source.
func (m *Meter) Probed(bytes int64, times []time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, took := range times {
		m.reads[0].add(took.Seconds(), took >= RoundTrip, true)
		m.reads[0].bytes += float64(bytes)
	}
}

// FirstByte records the start of a read whose bytes will follow.
func (m *Meter) FirstByte(took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reads[0].add(took.Seconds(), took >= RoundTrip, false)
	m.reads[0].bytes++
}

func (m *Meter) record(kind Kind, took time.Duration, lone bool) {
	if m.names[kind].add(took.Seconds(), took >= RoundTrip, lone); took < RoundTrip {
		m.names[kind].cached++
	}
}

func (m *Meter) count(took time.Duration, bytes int64) {
	f := &m.now
	f.reads, f.bytes, f.took = f.reads+1, f.bytes+float64(bytes), f.took+took.Seconds()
	// Reads that began in the stretch before must not count for much.
	if f.busy < stretch || f.busy.Seconds() < 4*f.took/f.reads {
		return
	}
	if m.best.busy == 0 || f.bytes/f.busy.Seconds() > m.best.bytes/m.best.busy.Seconds() {
		m.best = *f
	}
	if m.crowded.busy == 0 || f.took/f.busy.Seconds() > m.crowded.took/m.crowded.busy.Seconds() {
		m.crowded = *f
	}
	*f = flow{}
}

// Costs gives what is known so far. Streams says that the source is known to go on sending unasked.
func (m *Meter) Costs(streams bool) Costs {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := Costs{Lookup: m.names[Lookup].roundTrip(), Missing: m.names[Missing].mean(), List: m.names[List].roundTrip(), Open: m.names[Open].mean()}
	measured := 0
	for i := range m.reads {
		measured = max(measured, len(m.reads[i].all.values))
	}
	for i := range m.reads {
		// A size that has seldom been read at the source says little beside one that has often.
		if t := &m.reads[i]; t.count > 0 && 8*len(t.all.values) >= measured {
			c.Reads = append(c.Reads, Point{t.bytes / t.count, t.mean()})
		}
	}
	if streams {
		c.Stream = m.streams.rate()
	}
	if m.best.busy > 0 {
		c.seenReads = m.best.reads / m.best.busy.Seconds()
	}
	if f := m.crowded; f.reads > 0 && len(c.Reads) > 0 {
		alone := f.reads * c.Read(f.bytes/f.reads)
		if c.Stream > 0 {
			alone = f.following/c.Stream + f.reads*(1-f.following/f.bytes)*c.Read(f.bytes/f.reads)
		}
		if f.took >= queueing*alone {
			c.MostReads, c.MostBytes = m.best.reads/m.best.busy.Seconds(), m.best.bytes/m.best.busy.Seconds()
		}
	}
	return c
}

// Earlier adds the time that earlier parts of the request took.
func (r Request) Earlier(took time.Duration) Request {
	r.began -= took
	return r
}
