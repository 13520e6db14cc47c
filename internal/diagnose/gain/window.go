package gain

import (
	"cmp"
	"slices"

	"gofetch/internal/source/cost"
)

// window is a stretch of the job in which it is taken to do the same throughout. Times are seconds from its start.
type window struct {
	length, reading float64
	actors          []actor
	// decoding is the processor time that cached samples saved.
	decoding float64
	// faultsServed says that mappings were priced, so that the waits for their pages must be taken off.
	faultsServed bool
}

// actor is one process in one window.
type actor struct {
	pid, parent int32
	role        Role
	from, to    float64
	// reads says that it was one of those that use storage.
	reads, maps bool
	width       float64
	Clocks
	bills [2]bill
}

// order makes the sums the same in each run.
func (w *window) order() {
	slices.SortFunc(w.actors, func(a, b actor) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.pid, b.pid)) })
}

// load is the time of one thread, or the mean of several that share their work.
type load struct {
	// busy is its time apart from waiting to be needed, and extra how much longer that would have been without GoFetch.
	busy, extra float64
	// These are parts of busy, and the last a part of extra.
	listing, waiting, decoding, extraInLoops float64
}

func (l *load) add(other load, times float64) {
	l.busy, l.extra, l.extraInLoops = l.busy+times*other.busy, l.extra+times*other.extra, l.extraInLoops+times*other.extraInLoops
	l.listing, l.waiting, l.decoding = l.listing+times*other.listing, l.waiting+times*other.waiting, l.decoding+times*other.decoding
}

// pricing prices one window.
type pricing struct {
	*window
	samples  float64
	requests map[*Source]*cost.Requests
	unpriced bool
}

func (w *window) totals() Totals {
	p := pricing{window: w, requests: map[*Source]*cost.Requests{}}
	for i := range w.actors {
		p.samples += w.actors[i].Samples
	}
	// Programs that run side by side end with the slowest, and those that run in turn add up.
	var programs []*actor
	var sum load
	slowest := 0.0
	for i := range w.actors {
		if a := &w.actors[i]; a.role == Program || p.find(a.parent) == nil {
			if l, reads := p.load(a, 0); reads {
				sum.add(l, 1)
				programs, slowest = append(programs, a), max(slowest, l.extra)
			}
		}
	}
	var job load
	_, atOnce := overlap(programs)
	if job.add(sum, 1/atOnce); slowest > 0 {
		job.extra = max(job.extra, slowest)
	}
	for source, requests := range p.requests {
		if least := source.Costs.Least(*requests); least > 0 {
			job.extraInLoops += max(least-w.length-job.extra, 0) * min(p.samples, 1)
			job.extra = max(job.extra, least-w.length)
		}
	}
	t := Totals{Job: w.length, Reading: w.reading, Saved: job.extra, SavedInLoops: job.extraInLoops}
	if w.reading > 0 {
		t.Listing, t.Waiting, t.Decoding = job.listing, job.waiting, job.decoding
	}
	if p.unpriced {
		t.Unpriced = w.length
	}
	return t
}

func (p *pricing) find(pid int32) *actor {
	if i := slices.IndexFunc(p.actors, func(a actor) bool { return a.pid == pid }); i >= 0 {
		return &p.actors[i]
	}
	return nil
}

// overlap returns the time for which any of the actors was there, and how many were on average. They are in order of their starts.
func overlap(actors []*actor) (span, atOnce float64) {
	sum, reached := 0.0, 0.0
	for _, a := range actors {
		sum += max(a.to-a.from, 0)
		span += max(a.to-max(a.from, reached), 0)
		reached = max(reached, a.to)
	}
	if span == 0 {
		return 0, max(float64(len(actors)), 1)
	}
	return span, sum / span
}

// load gives that of a process's main thread, with what its threads and helpers add, and whether any of them use storage.
func (p *pricing) load(a *actor, depth int) (l load, reads bool) {
	const deepest = 8 // process ids are used again, so parents could form a ring
	span := max(a.to-a.from, 0)
	idle := min(a.Idle, span)
	l = p.own(a, span-idle)

	if a.Calls[otherThreads] > 0 || a.bills[otherThreads].requests != nil {
		stalled := a.Engine[otherThreads] + a.Source[otherThreads]
		var threads load
		threads.add(load{busy: stalled + a.OthersRan, waiting: stalled, extra: p.price(&a.bills[otherThreads]) - a.Engine[otherThreads]}, 1/a.width)
		idle -= l.join(threads, span, idle, inTurns(a.Awaited[otherThreads], a.Calls[otherThreads], idle, span))
	}

	var helpers []*actor
	var sum load
	var calls, awaited float64
	for i := range p.actors {
		if h := &p.actors[i]; h.parent == a.pid && h.role != Program && depth < deepest {
			if each, reads := p.load(h, depth+1); reads {
				sum.add(each, 1)
				helpers, calls = append(helpers, h), calls+h.Calls[mainThread]
				if h.role == Helper {
					awaited += h.Awaited[mainThread]
				}
			}
		}
	}
	if len(helpers) > 0 {
		var mean load
		span, atOnce := overlap(helpers)
		mean.add(sum, 1/atOnce)
		idle = min(idle, span)
		l.join(mean, span, idle, inTurns(awaited, calls, idle, span))
	}
	return l, a.reads || len(helpers) > 0
}

// own is the main thread's load alone.
func (p *pricing) own(a *actor, busy float64) load {
	l := load{busy: busy, listing: a.Listing, waiting: a.Engine[mainThread] + a.Source[mainThread]}
	l.extra = p.price(&a.bills[mainThread]) - a.Engine[mainThread]
	// Page faults and stdio's reads pass no wrapper. They are the time in which the thread was blocked for no known reason.
	faults := a.maps && a.Faults > 0
	if unknown := busy - a.Slept - a.Ran - a.Queued - l.waiting - l.listing; a.Ran > 0 && unknown > 0 && (faults || a.bills[mainThread].missed) {
		if l.waiting += unknown; faults && p.faultsServed {
			l.extra -= unknown
		}
	}
	if a.Samples > 0 {
		crowding := 1.0
		if a.Ran > 0 {
			crowding += a.Queued / a.Ran
		}
		l.extra += p.decoding * a.Samples / p.samples * crowding
		l.decoding, l.extraInLoops = min(max(a.Making-l.waiting, 0), busy), l.extra
	}
	return l
}

// inTurns tells helpers that work only while they are waited for from those that work ahead, whose calls come at any time.
func inTurns(awaited, calls, idle, span float64) bool {
	return calls > 0 && span > 0 && awaited/calls > (1+idle/span)/2-0.1 && awaited/calls > 0.4
}

// join adds helpers to a thread that was idle for some of their span, and returns how much of that was a wait for them.
func (l *load) join(helpers load, span, idle float64, inTurns bool) (waited float64) {
	waited = min(idle, helpers.busy)
	extra := helpers.extra
	switch slack := max(span-idle+waited-helpers.busy, 0); {
	case inTurns:
	case extra > 0:
		extra = max(extra-slack, 0)
	default:
		extra = max(extra, -waited)
	}
	// Storage takes the blame for as much of the wait as would go without it.
	waiting := min(waited, helpers.waiting+helpers.listing)
	if l.waiting += waiting; l.decoding > 0 {
		l.decoding = max(l.decoding-waiting, 0) // the wait was within its own samples
	} else {
		l.decoding += waited - waiting
	}
	l.busy, l.extra, l.extraInLoops = l.busy+waited, l.extra+extra, l.extraInLoops+extra
	return waited
}

// price returns how long the bill's requests would have taken, less what they did take.
func (p *pricing) price(b *bill) float64 {
	seconds := -b.paid
	for _, each := range b.requests {
		requests := each.requests[keepsPages]
		if forgets := each.source.Costs.Forgets; forgets != nil && *forgets {
			requests = each.requests[forgetsPages]
		}
		price, known := each.source.Costs.Price(requests)
		seconds, p.unpriced = seconds+price, p.unpriced || !known
		if p.requests[each.source] == nil {
			p.requests[each.source] = &cost.Requests{}
		}
		p.requests[each.source].Add(requests, 1)
	}
	return seconds
}
