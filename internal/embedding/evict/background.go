package evict

import (
	"slices"
	"sync"
	"time"
)

const (
	// With so many requests waiting, the model hurries. Past mostBacklog and the capacity it is stopped.
	hurryBacklog, mostBacklog = 1 << 10, 1 << 18
	// A stopped model starts again once requests have come at half its speed for this long.
	calmTime = 10 * time.Second
)

// Background runs a slow policy on another goroutine, so that requests never wait for it. That policy's evictions
// come back as advice on whom to evict. The cache has some slack beyond the policy's capacity to cover the delay,
// and is an S3-FIFO whenever it has no advice.
type Background struct {
	cache   *s3fifo
	build   func(capacity int) Online
	begin   func()
	advisor *advisor // nil while it is stopped
	advice  []advice
	now     uint64
	usedAt  []uint64 // by id
	unsent  report

	// While the advisor is stopped.
	speed     float64 // the requests a second that it managed
	calmSince time.Time
	calmFrom  uint64
}

// advice says that an entry should go, unless it has been requested after that time.
type advice struct {
	id ID
	at uint64
}

// report is what has happened to the cache, in the order of the fields.
type report struct {
	forgotten []ID
	capacity  int
	requests  []ID
	end       uint64 // the time of the last request
}

// Slack is how many of a Background's entries are beyond its policy's capacity.
func Slack(capacity int) int { return capacity / 32 }

// NewBackground returns an empty cache that takes advice from the policy that build makes. Its goroutine
// first calls begin, and ends at Close.
func NewBackground(capacity int, begin func(), build func(capacity int) Online) *Background {
	b := &Background{cache: newS3FIFO(Config{Capacity: capacity}), build: build, begin: begin}
	b.start()
	return b
}

func (b *Background) advisedCapacity() int { return b.cache.capacity - Slack(b.cache.capacity) }

// start makes an advisor, and tells it what is cached.
func (b *Background) start() {
	b.advisor = &advisor{wake: make(chan struct{}, 1), policy: b.build(b.advisedCapacity())}
	b.unsent = report{requests: slices.AppendSeq(slices.Collect(b.cache.small.All()), b.cache.main.All())}
	b.now += uint64(len(b.unsent.requests))
	go b.advisor.run(b.begin)
}

// Close stops the advice.
func (b *Background) Close() {
	if b.advisor != nil {
		close(b.advisor.wake)
	}
	b.advisor, b.advice, b.unsent = nil, nil, report{}
}

// Contains implements Policy.
func (b *Background) Contains(id ID) bool { return b.cache.Contains(id) }

// Access implements Policy.
func (b *Background) Access(id ID) (hit bool, evicted ID) {
	advised := None
	if !b.cache.Contains(id) && b.cache.full() {
		advised = b.evictAdvised()
	}
	hit, evicted = b.cache.Access(id)
	b.usedAt = Reach(b.usedAt, id)
	b.record(id)
	return hit, min(advised, evicted) // one of them is None
}

func (b *Background) accessHits(ids []ID) int {
	hits := b.cache.accessHits(ids)
	b.record(ids[:hits]...)
	return hits
}

func (b *Background) record(ids ...ID) {
	if b.advisor == nil {
		b.now += uint64(len(ids))
		return
	}
	b.unsent.requests = append(b.unsent.requests, ids...)
	for _, id := range ids {
		b.now++
		b.usedAt[id] = b.now
	}
}

func (b *Background) stale(a advice) bool { return !b.cache.Contains(a.id) || b.usedAt[a.id] > a.at }

func (b *Background) evictAdvised() ID {
	for len(b.advice) > 0 {
		next := b.advice[0]
		if b.advice = b.advice[1:]; !b.stale(next) {
			b.cache.drop(next.id)
			return next.id
		}
	}
	return None
}

// Resize implements Online.
func (b *Background) Resize(capacity int, evicted func(ID)) { b.cache.Resize(capacity, evicted) }

// Forget implements Online. It must not be called between a request and the next Exchange.
func (b *Background) Forget(id ID) {
	b.cache.Forget(id)
	if b.advisor != nil {
		b.unsent.forgotten = append(b.unsent.forgotten, id)
	}
}

// Exchange hands the requests so far to the slow policy, and takes the advice that is ready.
func (b *Background) Exchange(now time.Time) {
	if b.advisor == nil {
		if calm := now.Sub(b.calmSince); calm >= calmTime {
			if 2*float64(b.now-b.calmFrom) < b.speed*calm.Seconds() {
				b.start()
			}
			b.calmSince, b.calmFrom = now, b.now
		}
		return
	}
	a := b.advisor
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.backlog > mostBacklog+b.cache.capacity {
		b.speed, b.calmSince, b.calmFrom = float64(a.done+1)/(a.busy+time.Millisecond).Seconds(), now, b.now
		a.reports = nil
		b.Close()
		return
	}
	if b.advice, a.advice = append(b.advice, a.advice...), a.advice[:0]; len(b.advice) > 2*b.cache.capacity {
		b.advice = slices.DeleteFunc(b.advice, b.stale)
	}
	if len(b.unsent.requests) > 0 {
		b.unsent.capacity, b.unsent.end = b.advisedCapacity(), b.now
		a.reports, a.backlog = append(a.reports, b.unsent), a.backlog+len(b.unsent.requests)
		b.unsent = report{}
		select {
		case a.wake <- struct{}{}:
		default:
		}
	}
}

// advisor is the goroutine's side of a Background.
type advisor struct {
	policy Online
	wake   chan struct{}

	mu            sync.Mutex
	reports       []report
	advice        []advice
	backlog, done int // requests
	busy          time.Duration
}

func (a *advisor) run(begin func()) {
	begin()
	for range a.wake {
		for a.takeReport() {
		}
	}
}

func (a *advisor) takeReport() bool {
	a.mu.Lock()
	if len(a.reports) == 0 {
		a.mu.Unlock()
		return false
	}
	r, began := a.reports[0], time.Now()
	a.reports[0], a.reports = report{}, a.reports[1:]
	if policy, ok := a.policy.(interface{ Hurry(bool) }); ok {
		policy.Hurry(a.backlog-len(r.requests) > hurryBacklog)
	}
	a.mu.Unlock()

	var given []advice
	at := r.end - uint64(len(r.requests))
	for _, id := range r.forgotten {
		a.policy.Forget(id)
	}
	a.policy.Resize(r.capacity, func(id ID) { given = append(given, advice{id, at}) })
	for _, id := range r.requests {
		at++
		if _, evicted := a.policy.Access(id); evicted != None {
			given = append(given, advice{evicted, at})
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.advice = append(a.advice, given...)
	a.backlog, a.done, a.busy = a.backlog-len(r.requests), a.done+len(r.requests), a.busy+time.Since(began)
	return true
}
