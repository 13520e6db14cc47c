// Package gain works out where a job's time went, and how long it would have taken without GoFetch. It does no I/O.
//
// Each request that a thread was spared is priced at its source's measured cost (requests.go). That time is then set
// against the slack that the thread had, window by window (window.go). docs/gain-model.md has the reasons.
package gain

import (
	"cmp"
	"time"

	"gofetch/internal/source/cost"
)

const (
	// A window holds several turns of its slowest reader, so that none of them looks idle or overworked by chance.
	shortestWindow, longestWindow = time.Second, time.Minute
	turnsInWindow                 = 4
	// firstTurn stands in for the pace of a reader that has had only one turn, in which it has filled its buffer.
	firstTurn = 3 * time.Second
	// openWindows are priced anew at each tick, since a source's costs are known best after some time.
	openWindows = 32
)

// Source is a mount or a bucket. Its owner keeps Costs up to date.
type Source struct {
	Name  string
	Costs cost.Costs
	// AsksAgain says that a name which does not exist costs a request each time.
	AsksAgain bool
	// Rereads counts the files that the job has opened again, so that it matters whether the source forgets pages. Reread is one.
	Rereads float64
	Reread  string
}

// Thread is one of the job's. A process's main thread has its number.
type Thread struct{ PID, ID int32 }

// Which of a process's threads something is counted for.
const (
	mainThread = iota
	otherThreads
)

// Role says who waits for a process.
type Role uint8

const (
	// Program runs for its own sake, beside or after any others.
	Program Role = iota
	// Helper works for its parent, either ahead of it or while it waits.
	Helper
	// Worker is a Helper that is known to work ahead.
	Worker
)

// Process is a reading of one process's clocks.
type Process struct {
	Parent int32
	Role   Role
	Began  time.Duration
	Ended  bool
	// Width is how many of its other threads have waited for storage at once, or 0 if too few have waited to tell.
	Width int
	Clocks
}

// Clocks only grow. Times are seconds. A pair is for the main thread and for all others.
type Clocks struct {
	// The main thread waited for another thread or process, slept, ran, and waited for a core.
	Idle, Slept, Ran, Queued float64
	OthersRan                float64
	// Waits for the engine, and in calls that went to a source.
	Engine, Source [2]float64
	// Listing is the main thread's time in reading folders and attributes, and Making in making samples.
	Listing, Making float64
	Samples, Faults float64
	// Awaited are the Calls to storage that were made while the parent, or the main thread, was idle.
	Calls, Awaited [2]float64
}

func (c Clocks) since(old Clocks) Clocks {
	pair := func(a, b [2]float64) [2]float64 { return [2]float64{max(a[0]-b[0], 0), max(a[1]-b[1], 0)} }
	return Clocks{
		Idle: max(c.Idle-old.Idle, 0), Slept: max(c.Slept-old.Slept, 0), Ran: max(c.Ran-old.Ran, 0), Queued: max(c.Queued-old.Queued, 0),
		OthersRan: max(c.OthersRan-old.OthersRan, 0), Engine: pair(c.Engine, old.Engine), Source: pair(c.Source, old.Source),
		Listing: max(c.Listing-old.Listing, 0), Making: max(c.Making-old.Making, 0),
		Samples: max(c.Samples-old.Samples, 0), Faults: max(c.Faults-old.Faults, 0),
		Calls: pair(c.Calls, old.Calls), Awaited: pair(c.Awaited, old.Awaited),
	}
}

// Tick says how things stand.
type Tick struct {
	Now time.Duration
	// Read returns a process's clocks, and false if they cannot be had.
	Read func(pid int32) (Process, bool)
	// Memory is the bytes of page cache that the job would have had alone.
	Memory float64
	// Decoding is the processor seconds that cached samples have saved so far.
	Decoding float64
	// Pauses says that time counts only while a reader is alive, as under a daemon.
	Pauses bool
}

// Totals are seconds by the clock.
type Totals struct {
	// Job runs from the first use of data or of remote code, and Reading from the first use of data.
	Job, Reading float64
	// Of Reading, the job was held up by these.
	Listing, Waiting, Decoding float64
	// Saved is negative where GoFetch cost time. SavedInLoops is the part that was saved in making batches.
	Saved, SavedInLoops float64
	// Unpriced is the part of Job in which reads were served whose cost is not known.
	Unpriced float64
}

func (t *Totals) add(other Totals) {
	t.Job, t.Reading, t.Unpriced = t.Job+other.Job, t.Reading+other.Reading, t.Unpriced+other.Unpriced
	t.Listing, t.Waiting, t.Decoding = t.Listing+other.Listing, t.Waiting+other.Waiting, t.Decoding+other.Decoding
	t.Saved, t.SavedInLoops = t.Saved+other.Saved, t.SavedInLoops+other.SavedInLoops
}

// process is what the model remembers of one.
type process struct {
	Process
	pid  int32
	read bool // its clocks have been read
	// before is its clocks at the window's start, and alive when it was last seen so.
	before Clocks
	alive  time.Duration
	// calledAt is when it was last seen to use storage, and turn the usual time between such uses, or 0.
	calledAt, turn time.Duration
	// maps says that it has mapped a large file, so that it may wait for storage outside any call.
	maps    bool
	threads map[int32]struct{}
	bills   [2]bill
}

// Model follows one job. It is not safe for concurrent use.
type Model struct {
	files
	processes map[int32]*process
	// jobBegan and readingBegan are 0 until then.
	jobBegan, readingBegan time.Duration
	windowBegan            time.Duration
	decodingBefore         float64
	open                   []window
	settled                Totals
}

// New returns a model of a job that has not begun.
func New() *Model { return &Model{files: newFiles(), processes: map[int32]*process{}} }

// Began takes a call that spared no request, and only shows who uses storage and since when.
func (m *Model) Began(c Call) { m.called(c.PID, c.At, c.Code) }

func (m *Model) called(pid int32, at time.Duration, code bool) *process {
	if m.jobBegan == 0 {
		m.jobBegan, m.windowBegan = at, at
	}
	if m.readingBegan == 0 && !code {
		m.readingBegan = at
	}
	p := m.process(pid)
	// Calls in quick succession are one turn.
	if gap := at - p.calledAt; p.calledAt != 0 && gap > max(p.turn/4, shortestWindow/50) {
		if p.turn == 0 {
			p.turn = gap
		}
		p.turn += (min(gap, 4*p.turn) - p.turn) / 4
	}
	p.calledAt = max(at, p.calledAt)
	return p
}

func (m *Model) process(pid int32) *process {
	p := m.processes[pid]
	if p == nil {
		p = &process{pid: pid, threads: map[int32]struct{}{}}
		m.processes[pid] = p
	}
	return p
}

// Tick reads the clocks of the processes that use storage, and returns the totals so far.
func (m *Model) Tick(t Tick) Totals {
	if m.memory = t.Memory; m.jobBegan == 0 {
		return Totals{}
	}
	for _, p := range m.processes {
		m.readClocks(p, t)
	}
	current, length := m.window(t)
	if t.Now-m.windowBegan >= length {
		m.open, current = append(m.open, current), window{}
		m.nextWindow(t)
	}
	if len(m.open) > openWindows {
		m.settled.add(m.open[0].totals())
		m.open = m.open[1:]
	}
	all := m.settled
	for i := range m.open {
		all.add(m.open[i].totals())
	}
	all.add(current.totals())
	return all
}

func (m *Model) readClocks(p *process, t Tick) {
	if p.Ended || p.alive == t.Now {
		return
	}
	now, found := t.Read(p.pid)
	if !found {
		p.Ended, p.alive = true, max(p.alive, p.calledAt)
		return
	}
	if p.read && now.Began != p.Began {
		p.before, p.Clocks = Clocks{}, Clocks{} // it has become another program
	}
	if !p.read && now.Began < m.windowBegan {
		// It may have waited for storage before its first request was reported.
		p.before = now.Clocks
		p.before.Engine, p.before.Samples, p.before.Making = [2]float64{}, 0, 0
	}
	if now.Samples > p.Samples && p.read && p.calledAt < p.alive {
		m.called(p.pid, t.Now, false) // it has read from files that it keeps open
	}
	p.Process, p.read = now, true
	if p.alive = t.Now; p.Ended {
		p.alive = max(p.calledAt, t.Now-shortestWindow/20)
	}
	if p.Role != Program {
		m.readClocks(m.process(p.Parent), t)
	}
}

// window describes the time since the last one ended, and says how long it is to become.
func (m *Model) window(t Tick) (w window, length time.Duration) {
	since := func(at time.Duration) float64 { return max(at-m.windowBegan, 0).Seconds() }
	w = window{length: since(t.Now), decoding: t.Decoding - m.decodingBefore, faultsServed: m.mappingsServed}
	if m.readingBegan != 0 {
		w.reading = w.length - min(since(m.readingBegan), w.length)
	}
	length, anyAlive := shortestWindow, false
	for _, p := range m.processes {
		clocks := p.since(p.before)
		// One that has had no turn in this window still shares the work, unless its loader has stopped.
		reads := p.calledAt >= m.windowBegan || p.calledAt != 0 && (p.turn == 0 && t.Now-p.calledAt < longestWindow || t.Now-p.calledAt < 3*p.turn)
		if reads && !p.Ended && p.Role != Program {
			length = max(length, min(turnsInWindow*cmp.Or(p.turn, firstTurn), longestWindow))
		}
		width := p.Width
		if width == 0 {
			width = len(p.threads)
		}
		anyAlive = anyAlive || !p.Ended
		w.actors = append(w.actors, actor{
			pid: p.pid, parent: p.Parent, role: p.Role, from: since(p.Began), to: since(p.alive), reads: reads, maps: p.maps,
			width: float64(max(width, 1)), Clocks: clocks, bills: p.bills,
		})
	}
	if t.Pauses && !anyAlive {
		w.length, w.reading = 0, 0
	}
	w.order()
	return w, length
}

func (m *Model) nextWindow(t Tick) {
	m.windowBegan, m.decodingBefore = t.Now, t.Decoding
	for pid, p := range m.processes {
		if p.before, p.bills = p.Clocks, [2]bill{}; p.Ended {
			delete(m.processes, pid)
		}
		clear(p.threads)
	}
}
