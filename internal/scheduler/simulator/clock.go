package simulator

import (
	"container/heap"
	"iter"
	"time"
)

// boot is the board's clock when a run begins. The scheduler takes 0 for "never".
const boot = int64(time.Hour)

// clock is virtual time. It runs one event at a time, and those of one moment in the order in which they were added.
type clock struct {
	now    int64
	serial int64
	events events
	// stops ends the processes that have begun and not returned.
	stops map[*process]func()
}

func newClock() *clock { return &clock{now: boot, stops: map[*process]func(){}} }

func (c *clock) since(then int64) time.Duration { return time.Duration(c.now - then) }

func (c *clock) after(delay time.Duration, run func()) {
	c.serial++
	heap.Push(&c.events, event{c.now + int64(delay), c.serial, run})
}

// run returns when no event is left or stop says so, and ends the processes that are still waiting.
func (c *clock) run(stop func() bool) {
	for len(c.events) > 0 && !stop() {
		next := heap.Pop(&c.events).(event)
		c.now = next.at
		next.run()
	}
	for _, end := range c.stops {
		end()
	}
}

// process is a coroutine that can wait for virtual time.
type process struct {
	clock  *clock
	resume func()
	yield  func(struct{}) bool
}

// unwind is the panic that ends a waiting process.
type unwind struct{}

func (c *clock) spawn(body func(*process)) {
	p := &process{clock: c}
	next, stop := iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != (unwind{}) {
				panic(cause)
			}
		}()
		p.yield = yield
		body(p)
		delete(c.stops, p)
	})
	p.resume, c.stops[p] = func() { next() }, stop
	c.after(0, p.resume)
}

func (p *process) pause() {
	if !p.yield(struct{}{}) {
		panic(unwind{})
	}
}

func (p *process) sleep(delay time.Duration) {
	if delay > 0 {
		p.clock.after(delay, p.resume)
		p.pause()
	}
}

// until waits for a condition, which may change only along with a notification of the signal.
func (p *process) until(s *signal, condition func() bool) {
	for !condition() {
		s.waiters = append(s.waiters, p.resume)
		p.pause()
	}
}

// wait reports whether the signal came within the limit.
func (p *process) wait(s *signal, limit time.Duration) bool {
	over := false
	end := func() {
		if !over {
			over = true
			p.resume()
		}
	}
	s.waiters = append(s.waiters, end)
	p.clock.after(limit, end)
	p.pause()
	return s.notifiedAt == p.clock.now
}

// parallel runs a body count times side by side, and waits for them all.
func (p *process) parallel(count int, body func(p *process, i int)) {
	if count == 1 {
		body(p, 0)
		return
	}
	var ended signal
	left := count
	for i := range count {
		p.clock.spawn(func(child *process) {
			body(child, i)
			left--
			p.clock.notify(&ended)
		})
	}
	p.until(&ended, func() bool { return left == 0 })
}

// signal is something to wait for.
type signal struct {
	waiters    []func()
	notifiedAt int64
}

func (c *clock) notify(s *signal) {
	s.notifiedAt = c.now
	for _, waiter := range s.waiters {
		c.after(0, waiter)
	}
	s.waiters = nil
}

type event struct {
	at, serial int64
	run        func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}
