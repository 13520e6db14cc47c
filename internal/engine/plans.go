package engine

import (
	"path"
	"slices"
	"time"

	"gofetch/internal/host"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
)

const (
	planLimit = 1024
	useLimit  = 1 << 20 // in all plans; a scout stays far below its share
	// A plan that has not moved for idleAfter, as after an early break, gives up its window.
	// When room is short it does so after crowdedAfter.
	idleAfter    = 30 * time.Second
	crowdedAfter = time.Second
)

type use = predict.Use[*file]

type plan struct {
	predict.Plan[*file]
	loader   string
	root     string // the dataset's folder
	end      int64  // batches in the epoch, or 0
	received int64
	moved    int64 // when the job last made progress in it
	asleep   bool
	meanSize int64 // 0 until a file has been seen

	// While the cache has no room, a plan starts only as many fetches as it has credit for.
	fullAt int64
	credit int
}

func (e *Engine) planWithID(id int64) *plan {
	for _, p := range e.plans {
		if p.ID == id {
			return p
		}
	}
	return nil
}

func planOf(u *use) *plan { return u.Plan.Owner.(*plan) }

// take adds a message to its plan, in pieces so that the job's questions are answered in between.
func (e *Engine) take(m protocol.Message) {
	if !e.settings.Learning.Plans() {
		return
	}
	m.Entries = slices.DeleteFunc(m.Entries, func(entry protocol.Entry) bool { return e.ignored(entry.Path) })
	if m.Kind == protocol.Held {
		for _, entry := range m.Entries {
			e.held.Hold(entry.Path, 0, 0)
		}
		return
	}
	for rest, first := m.Entries, true; first || len(rest) > 0; first = false {
		piece := rest[:min(len(rest), 512)]
		rest = rest[len(piece):]
		e.mu.Lock()
		if p := e.plans[m.Loader]; p == nil || p.ID <= m.Plan { // a dismissed scout may have been slow to stop
			e.extend(e.planFor(&m), piece)
		}
		e.dispatch()
		e.mu.Unlock()
	}
	e.board.Rouse()
}

func (e *Engine) planFor(m *protocol.Message) *plan {
	p := e.plans[m.Loader]
	if p == nil || p.ID != m.Plan {
		next := &plan{loader: m.Loader, moved: protocol.Now()}
		next.ID, next.Kind, next.Reader, next.Owner = m.Plan, m.Kind, m.Reader, next
		if p != nil {
			next.root, next.meanSize = p.root, p.meanSize
			e.dropPlan(p)
			if store := e.cache.current(); store != nil && m.Kind != protocol.Sweep {
				store.NewEpoch()
			}
		} else if len(e.plans) >= planLimit {
			e.dropPlan(e.stalestPlan())
		}
		p, e.plans[m.Loader] = next, next
	}
	if p.root == "" && len(m.Entries) > 0 {
		p.root = path.Dir(m.Entries[0].Path)
		for _, entry := range m.Entries {
			for !host.Within(entry.Path, p.root) {
				p.root = path.Dir(p.root)
			}
		}
	}
	p.end = max(p.end, m.End)
	return p
}

func (e *Engine) stalestPlan() (stalest *plan) {
	for _, p := range e.plans {
		if stalest == nil || p.moved < stalest.moved {
			stalest = p
		}
	}
	return stalest
}

func (e *Engine) extend(p *plan, entries []protocol.Entry) {
	if p.Wrong() {
		return
	}
	p.asleep = false
	for _, entry := range entries {
		if p.Kind == protocol.Samples && entry.Batch < p.received {
			if f := e.files[entry.Path]; f != nil {
				f.inPlan = true // it was foretold, if too late
			}
			continue
		}
		for e.planned >= useLimit {
			stalest := e.stalestPlan()
			if stalest == p || !stalest.asleep {
				return
			}
			e.dropPlan(stalest)
		}
		f := e.fileFor(entry)
		e.clock++
		e.planned++
		f.uses, f.inPlan = append(f.uses, p.Append(f, entry.Batch, e.clock)), true
		if f.coming++; f.coming == 1 && p.Kind != protocol.Sweep {
			e.expect(f)
		}
		e.counters.Planned.Add(1)
	}
	if p.Kind == protocol.Sweep {
		e.board.Sweep.CompareAndSwap(protocol.SweepWanted, protocol.SweepBusy)
	}
}

// leave is called for each use as it is retired.
func (e *Engine) leave(u *use) {
	e.planned--
	read := u.Stage == predict.Opened
	if u.Coming() {
		e.move(u, predict.Passed)
		e.expect(u.File)
	}
	if read {
		u.File.reading--
	}
	e.settle(u.File)
}

// pass retires the uses that the job has gone beyond, and checks the plan against what it really opened.
func (e *Engine) pass(p *plan, over func(*use) bool) {
	p.Retire(over, func(u *use) {
		if u.File.length == 0 && e.board.Resting.Load() == 0 {
			// A dataset may keep a file open for many samples, so one open vouches for all of its uses.
			if p.Score(u.File.opened); u.Stage == predict.Started && !u.File.opened {
				e.counters.Unread.Add(1)
			}
		}
		p.credit += 2
		e.leave(u)
	})
	p.moved, p.asleep = protocol.Now(), false
	if p.Wrong() && p.Len() > 0 {
		e.board.Note("the job did not open most of the files that its dataset had named, so that plan was dropped")
		e.emptyPlan(p)
	}
}

func (e *Engine) received(p *plan, batches int64) {
	if p.Kind != protocol.Samples {
		return
	}
	p.received = batches
	e.pass(p, func(u *use) bool { return u.Batch < batches })
	if store := e.cache.current(); store != nil && p.end > 0 && batches >= p.end {
		store.EpochDone()
	}
}

func (e *Engine) emptyPlan(p *plan) { p.Retire(func(*use) bool { return true }, e.leave) }

func (e *Engine) dropPlan(p *plan) {
	e.emptyPlan(p)
	delete(e.plans, p.loader)
}

// tendPlan keeps a moving plan's checks fresh, and puts an idle one to sleep.
func (e *Engine) tendPlan(p *plan, now int64) {
	p.credit = max(p.credit, 1)
	idle := time.Duration(now - p.moved)
	switch {
	case p.Kind == protocol.Sweep:
		if p.Len() == 0 {
			e.dropPlan(p)
			e.board.Sweep.CompareAndSwap(protocol.SweepBusy, protocol.SweepWanted)
		}
	case !p.asleep && (idle > idleAfter && p.Kind == protocol.Samples || idle > crowdedAfter && e.crowded(p, now)):
		p.asleep = true
		for _, u := range p.Window() {
			if u.Stage == predict.Started {
				e.move(u, predict.Waiting)
				e.settle(u.File)
			}
		}
	case !p.asleep && idle < idleAfter:
		e.refresh(p, now)
	}
}

// crowded reports whether an idle plan's window is in the way of a plan that is moving.
func (e *Engine) crowded(idle *plan, now int64) bool {
	if idle.Kind == protocol.Stream && idle.Started() <= leastWindow {
		return false // a reader may spend minutes in one file
	}
	for _, p := range e.plans {
		if p.Kind != protocol.Sweep && now-p.moved < int64(crowdedAfter) && p.Next() != nil &&
			(now-p.fullAt < int64(crowdedAfter) || e.window >= e.windowLimit()*3/4) {
			return true
		}
	}
	return false
}

// refresh checks again the copies that would otherwise be too old by the time that they are opened.
func (e *Engine) refresh(p *plan, now int64) {
	for _, u := range p.Window() {
		if e.inFlight >= e.pace.Depth() {
			return
		}
		if u.Stage == predict.Started {
			e.refreshFile(u.File, p, now)
		}
	}
}

func (e *Engine) refreshFile(f *file, p *plan, now int64) {
	// With less than a second, a check would be too old again at once.
	if !f.busy && f.verdict.State == protocol.Copy && e.board.Revalidate() >= time.Second && !e.lasting(f, now) {
		e.start(f, p, order{})
	}
}
