package cost

import (
	"math/bits"
	"slices"
	"sync"
	"time"
)

// RoundTrip is the time from which a request has surely left this machine's memory.
const RoundTrip = 100 * time.Microsecond

// Kind is a kind of request.
type Kind uint8

// The kinds. Read is a handle's first, and ReadOn one that follows it.
const (
	Lookup Kind = iota
	Missing
	List
	Open
	Read
	ReadOn
)

const (
	// kept is how many of the latest times of a kind are remembered.
	kept = 128
	// Throughput is counted over stretches of this much time with a read in flight.
	stretch = 200 * time.Millisecond
	// Reads that take so many times as long as alone are queueing.
	queueing = 1.5
	// Sizes are told apart by factors of four, from 8 KiB up.
	sizeClasses = 6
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

func (l *latest) quantile(share float64) float64 {
	if len(l.values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(l.values))[int(share*float64(len(l.values)-1)+0.49)]
}

// times are those of one kind of request. The engine's requests crowd the source far more than a job's would.
type times struct {
	// lone and crowded hold round trips. The first of a burst are the least delayed, so those of crowded are kept.
	lone, crowded latest
	first         float64
	count, slow   float64
	bytes         float64
}

func (t *times) add(seconds float64, slow, lone bool) {
	switch t.count++; {
	case !slow:
		return
	case lone:
		t.lone.add(seconds)
	default:
		t.crowded.add(seconds)
		if len(t.crowded.values) == kept && t.first == 0 {
			t.first = t.crowded.quantile(0.02)
		}
	}
	t.slow++
}

// roundTrip is the usual time of a request that reaches the server, and 0 if none did.
func (t *times) roundTrip() float64 {
	lone, crowded := t.lone.quantile(0.5), t.crowded.quantile(0.1)
	if t.first > 0 {
		crowded = min(crowded, t.first)
	}
	if lone == 0 || crowded == 0 {
		return lone + crowded
	}
	if len(t.lone.values) >= 8 {
		return min(lone, 1.25*crowded)
	}
	return min(lone, crowded)
}

// mean allows for the requests that this machine's memory answered. It is above 0 if there were any.
func (t *times) mean() float64 {
	if t.count == 0 {
		return 0
	}
	return max(t.roundTrip()*t.slow/t.count, 1e-6)
}

// flow is what the source gave in one stretch.
type flow struct {
	busy               time.Duration
	reads, bytes, took float64
	following          float64 // the bytes that were not a handle's first
}

// Meter measures one source. Its zero value is ready, and it is safe for concurrent use. Times are on any one clock.
type Meter struct {
	mu    sync.Mutex
	names [Read]times
	reads [sizeClasses]times
	// onward holds the seconds for each byte of reads that followed another.
	onward times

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

// End records a request that brought so many bytes, unless it failed. It reports whether that was a round trip.
func (m *Meter) End(r Request, now time.Duration, bytes int64, failed bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	inFlight, took := m.inFlight(r.kind, now), now-r.began
	lone := r.lone && *inFlight == 1
	// Copying from memory takes time too.
	slow := took >= RoundTrip+time.Duration(bytes/2)
	if *inFlight--; failed || r.kind >= Read && bytes <= 0 {
		return false
	}
	switch r.kind {
	case Read:
		t := &m.reads[min(bits.Len64(uint64(bytes-1)>>13)+1, 2*sizeClasses-1)/2]
		t.add(took.Seconds(), slow, lone)
		t.bytes += float64(bytes)
		m.count(took, bytes)
	case ReadOn:
		m.onward.add(took.Seconds()/float64(bytes), true, lone)
		m.onward.bytes += float64(bytes)
		m.now.following += float64(bytes)
		m.count(took, bytes)
	default:
		m.names[r.kind].add(took.Seconds(), slow, lone)
	}
	return slow
}

// Saw records a request other than a read, which was not counted while it was in flight.
func (m *Meter) Saw(kind Kind, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.names[kind].add(took.Seconds(), took >= RoundTrip, false)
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
	for i := range m.reads {
		if t := &m.reads[i]; t.count > 0 {
			c.Reads = append(c.Reads, Point{t.bytes / t.count, t.mean()})
		}
	}
	// A larger read takes no less, and a size with few reads has the least sure time.
	for i := len(c.Reads) - 2; i >= 0; i-- {
		c.Reads[i].Seconds = min(c.Reads[i].Seconds, c.Reads[i+1].Seconds)
	}
	if perByte := m.onward.roundTrip(); perByte > 0 && streams {
		c.Stream = 1 / perByte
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
