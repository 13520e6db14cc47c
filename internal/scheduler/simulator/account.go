package simulator

import (
	"time"

	"gofetch/internal/diagnose/gain"
	"gofetch/internal/protocol"
	"gofetch/internal/source/cost"
)

const accountEvery = 200 * time.Millisecond

// account feeds the gain model as the interposer and diagnose/measure do. It sees nothing of the plain run.
// In a plain run it is nil, and its methods do nothing.
type account struct {
	*world
	model  *gain.Model
	source gain.Source
	meter  cost.Meter
	// stored is what an earlier run measured.
	stored    cost.Costs
	processes map[int32]*clocks
	totals    gain.Totals
}

// clocks is a process's account.
type clocks struct {
	gain.Process
	// idleSince is 0 unless it is idle.
	idleSince time.Duration
}

func newAccount(w *world, stored cost.Costs) *account {
	a := &account{world: w, model: gain.New(), stored: stored, processes: map[int32]*clocks{}}
	w.clock.spawn(func(p *process) {
		for ; w.endedAt == 0; p.sleep(accountEvery) {
			a.tick()
		}
	})
	return a
}

func (a *account) now() time.Duration { return time.Duration(a.clock.now) }

func (a *account) tick() {
	a.source.Costs = a.meter.Costs(true).Or(a.stored)
	a.source.Costs.Readahead, a.source.Costs.Forgets = chunk, new(!a.Source.KeepsPages)
	a.totals = a.model.Tick(gain.Tick{Now: a.now(), Memory: float64(a.Machine.Memory), Read: func(pid int32) (gain.Process, bool) {
		c := a.processes[pid]
		if c == nil {
			return gain.Process{}, false
		}
		p := c.Process
		if c.idleSince != 0 {
			p.Idle += (a.now() - c.idleSince).Seconds()
		}
		return p, true
	}})
}

func (a *account) began(pid, parent int32, role gain.Role) {
	if a != nil {
		a.processes[pid] = &clocks{Process: gain.Process{Parent: parent, Role: role, Began: a.now()}}
	}
}

// idle runs a wait for another process.
func (a *account) idle(pid int32, wait func()) {
	if a == nil {
		wait()
		return
	}
	c := a.processes[pid]
	c.idleSince = a.now()
	wait()
	c.Idle, c.idleSince = c.Idle+(a.now()-c.idleSince).Seconds(), 0
}

// waited counts the time since a moment as a wait for the engine, or else for the source.
func (a *account) waited(pid int32, since int64, forEngine bool) {
	switch {
	case a == nil:
	case forEngine:
		a.processes[pid].Engine[0] += a.clock.since(since).Seconds()
	default:
		a.processes[pid].Source[0] += a.clock.since(since).Seconds()
	}
}

func (a *account) call(pid int32, o *object) gain.Call {
	c := a.processes[pid]
	if c.Calls[0]++; a.processes[c.Parent].idleSince != 0 {
		c.Awaited[0]++
	}
	return gain.Call{Thread: gain.Thread{PID: pid, ID: pid}, At: a.now(), Path: o.path, Source: &a.source}
}

func (a *account) asked(pid int32, o *object) {
	if a != nil && !o.dataset.Local {
		a.model.Began(a.call(pid, o))
	}
}

func (a *account) opened(pid int32, o *object, how int64) {
	if a == nil {
		return
	}
	if c := a.call(pid, o); o.dataset.Local {
		a.model.Began(c)
	} else {
		a.model.Opened(c, gain.AnswerOf(how), how&protocol.Waited != 0)
	}
}

func (a *account) used(pid int32, d *descriptor, bytes, runs, since int64) {
	if a == nil || d.object.dataset.Local || d.object.size <= gain.SmallFile {
		return
	}
	u := gain.Use{Size: float64(d.object.size), Bytes: float64(bytes), Runs: float64(runs), Served: float64(bytes)}
	if d.copy == nil {
		u.Took, u.Served = a.clock.since(since).Seconds(), 0
	}
	a.model.Used(a.call(pid, d.object), u)
}

// lookedUp follows the engine's look at a file.
func (a *account) lookedUp(o *object, since int64) {
	if took := a.clock.since(since); !o.dataset.Local {
		a.meter.Saw(cost.Lookup, took)
		a.model.LookedUp(o.path, &a.source, o.size, int32(min(took/cost.RoundTrip, 1)))
	}
}
