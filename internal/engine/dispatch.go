package engine

import (
	"context"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/samples"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// leastWindow is how many files a plan may always have started, however large they are.
const leastWindow = 2

// order is what a fetch needs to know, copied under the lock.
type order struct {
	need    disk.Need
	ahead   int  // how many files of its plan had been started before it
	planned bool // it is being fetched ahead of time, rather than only asked about
	sweep   bool
	guess   *guess
	root    string
	window  int64
	worth   int64        // the size past which the job reads too little of a file
	damaged uint64       // the serial of a copy that the job could not use
	seen    *source.File // a check that can be used again
	checked int64
	task    *task
	hurried context.Context

	unlisted bool // it has no pending slot, since no mount was known to be remote
}

func (e *Engine) windowLimit() int64 {
	room := e.board.MemoryBudget.Load()
	if store := e.cache.current(); store != nil && e.mounts.anyRemote.Load() {
		// With no memory to spare, copies can still wait on disk.
		room = min(max(room, 256<<20), e.decoded.LeftForCopies(store.Usage().Budget))
	}
	return e.pace.Window(room)
}

// dispatch starts fetches while there is depth for them: for the plan that is least far ahead, then
// for guesses, and last for sweeps.
func (e *Engine) dispatch() {
	now, limit := protocol.Now(), e.windowLimit()
	for e.ctx.Err() == nil {
		var best *plan
		for _, p := range e.plans {
			if e.wantsMore(p, now, limit) && (best == nil || before(p, best)) {
				best = p
			}
		}
		guessing := (best == nil || best.Kind == protocol.Sweep) && e.guessIsDue(now, limit)
		if best == nil && !guessing {
			return
		}
		if e.inFlight >= e.pace.Depth() {
			e.interval.Saturated = true
			return
		}
		if guessing {
			e.beginGuess(e.guesses.Pop(), limit)
		} else {
			e.begin(best, best.Next(), limit)
		}
	}
}

func before(p, other *plan) bool {
	if a, b := p.Kind == protocol.Sweep, other.Kind == protocol.Sweep; a != b {
		return b
	}
	return p.Started() < other.Started()
}

func (e *Engine) wantsMore(p *plan, now, limit int64) bool {
	switch {
	case p.asleep || p.Next() == nil:
		return false
	case p.end > 0 && p.Next().Batch >= p.end && (p.Started() >= e.pace.Distance()/4 || e.window >= limit/4):
		return false // there may be no next epoch
	case now-p.fullAt < int64(time.Second) && p.credit <= 0:
		return false
	case p.Started() >= leastWindow && (e.window+p.guess(limit) > limit || p.Started()*e.moving(now) >= e.pace.Distance()):
		e.interval.AtEdge = true
		return false
	}
	return true
}

// moving counts the plans that share the distance.
func (e *Engine) moving(now int64) int {
	if now-e.countedAt > int64(tickEvery) {
		e.countedAt, e.movingPlans = now, 0
		for _, p := range e.plans {
			if now-p.moved < int64(crowdedAfter) && p.Len() > 0 {
				e.movingPlans++
			}
		}
	}
	return max(e.movingPlans, 1)
}

// guess is the likely size of the plan's next file.
func (p *plan) guess(limit int64) int64 {
	switch {
	case p.meanSize > 0:
		return p.meanSize
	case p.Kind == protocol.Stream:
		return limit / leastWindow
	}
	return limit / 64
}

func (e *Engine) begin(p *plan, u *use, limit int64) {
	f, o := u.File, order{need: disk.Ahead, ahead: p.Started(), planned: true}
	if p.Kind == protocol.Sweep {
		o.need, o.sweep, o.ahead = disk.Spare, true, 0
	} else if o.ahead < leastWindow || e.window < limit/4 {
		o.need = disk.Urgent
	}
	e.move(u, predict.Started)
	switch {
	case f.length > 0:
		e.setCharge(f, f.length)
	case f.seen != nil:
		e.setCharge(f, disk.Charge(f.seen.Stat.Size))
	case f.charge == 0:
		e.setCharge(f, p.guess(limit))
	}
	if ready := f.started > 1 && f.verdict.State != protocol.None && f.verdict.State != protocol.Local; f.busy || ready && !o.sweep {
		return // another use or the job has brought it here already
	}
	if p.credit--; e.renewable(f, protocol.Now()) {
		e.renewLater(f, p, o)
	} else {
		e.start(f, p, o)
	}
}

// start runs a fetch of the file, ahead of time or for the job that is waiting.
func (e *Engine) start(f *file, p *plan, o order) {
	now := protocol.Now()
	if generation := e.board.Generation.Load(); generation != e.generation || now-e.resolvedAt > int64(max(e.board.Revalidate(), time.Second)) {
		e.generation, e.resolvedAt = generation, now
		e.places.Forget()
	}
	o.root, o.window, o.checked = e.rootOf(f, p), e.windowLimit(), now
	o.worth = e.worthFetching(f)
	if o.damaged = f.damaged; e.lasting(f, now) {
		o.seen, o.checked = f.seen, f.verdict.Checked
	}
	generation := e.generation
	if f.length == 0 && o.seen == nil && f.verdict.State != protocol.Local && !e.board.Fresh(&f.verdict, now) {
		if o.unlisted = !e.mounts.anyRemote.Load(); !o.unlisted {
			e.board.Publish(f.key, protocol.Slot{State: protocol.Pending, Checked: now})
		}
	}
	ctx, cancel := context.WithCancel(e.ctx)
	o.task = &task{began: now, cancel: cancel}
	if o.hurried, o.task.hurry = context.WithCancel(context.Background()); f.askedAt != 0 {
		o.task.hurry()
	}
	f.busy, f.task, f.damaged = true, o.task, 0
	e.inFlight++
	e.run(func() {
		defer cancel()
		result := e.fetch(ctx, f, &o)
		if o.guess != nil && ctx.Err() != nil && result.verdict.State == protocol.Source {
			result.verdict.State = protocol.None // it was called off, which says nothing about the file
		}
		result.verdict.Generation, result.verdict.Checked, result.verdict.Trust = generation, o.checked, e.board.Revalidate()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.inFlight--
		e.finish(f, p, &o, &result)
		e.dispatch()
	})
}

// run gives the work a goroutine of its own. One that has fetched before need not grow its stack again.
func (e *Engine) run(work func()) {
	select {
	case e.idle <- work:
	default:
		go func() {
			for {
				work()
				select {
				case work = <-e.idle:
				case <-e.ctx.Done():
					return
				}
			}
		}()
	}
}

func (e *Engine) finish(f *file, p *plan, o *order, r *outcome) {
	f.busy, f.task = false, nil
	if r.bytes > 0 {
		e.interval.Fetches++
		e.interval.Bytes += r.bytes
		e.interval.Latency += time.Duration(protocol.Now() - o.task.began)
	}
	var began int64
	if r.bytes > 0 {
		began = o.task.began
	}
	e.measures.Fetched(began, r.bytes)
	if r.verdict.State == protocol.Copy {
		e.decoded.Fetched(samples.Copy{
			Path: f.path, Root: o.root, Serial: r.verdict.Serial, Size: r.seen.Stat.Size, SourceBytes: r.bytes, Began: began, Planned: o.planned,
		})
	}
	if f.length == 0 {
		e.record(f, p, r)
	}
	if o.guess != nil {
		e.fetchedGuess(o.guess, r)
	}
	if f.damaged != f.verdict.Serial {
		f.damaged = 0
	}
	switch {
	case f.askedAt != 0 || f.damaged != 0:
		e.start(f, nil, order{need: disk.Urgent}) // the answer was none, or is too old for the one who is waiting
	case r.postponed && o.sweep:
		e.board.Sweep.Store(protocol.SweepFull)
		e.emptyPlan(p)
	case r.postponed:
		e.postpone(f)
	}
	e.endSweepUses(f)
	e.considerResting(r)
	e.settle(f)
}

// record keeps and publishes what a fetch found.
func (e *Engine) record(f *file, p *plan, r *outcome) {
	if r.seen != nil && f.started > 0 {
		size := disk.Charge(r.seen.Stat.Size)
		e.setCharge(f, size)
		if p != nil && p.meanSize == 0 {
			p.meanSize = size
		} else if p != nil {
			p.meanSize += (size - p.meanSize) / 16
		}
	}
	if f.store != nil {
		f.store.Release(f.lease)
	}
	f.verdict, f.seen, f.store = r.verdict, r.seen, r.store
	if f.inDisk = r.store != nil; f.inDisk {
		f.lease = r.lease
	}
	if r.postponed {
		return // the slot stays pending, so the job will ask and the file is then fetched urgently
	}
	var late protocol.Flags
	if r.late {
		late = protocol.Late
	}
	e.publish(f, late)
	if r.family != protocol.None {
		e.publishFamily(f.path, r.family)
	}
}

// postpone takes a file's uses out of their windows, to be started again when there is room.
func (e *Engine) postpone(f *file) {
	f.firstUses(func(u *use) {
		if p := planOf(u); u.Stage == predict.Started && p.Kind != protocol.Sweep {
			e.move(u, predict.Waiting)
			p.credit, p.fullAt = 0, protocol.Now()
		}
	})
}

// endSweepUses retires a sweep's uses as they are fetched, since no read will do so.
func (e *Engine) endSweepUses(f *file) {
	var swept []*use
	f.firstUses(func(u *use) {
		if u.Plan.Kind == protocol.Sweep && u.Stage == predict.Started {
			swept = append(swept, u)
		}
	})
	for _, u := range swept {
		e.move(u, predict.Passed)
		u.Plan.Retire(func(u *use) bool { return !u.Coming() }, e.leave)
	}
}
