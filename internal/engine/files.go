package engine

import (
	"context"
	"sync/atomic"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/eviction"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// lingerTime is how long a file that no plan led to stays protected after the job asked for it.
	lingerTime = time.Second
	strayTurns = 4
	// A job that waits for a file this large is let go to the source if the copy is not about to finish.
	largeSize    = 32 << 20
	largePatient = 5 * time.Second
)

// file is what the engine knows of one path as the job spells it, or of one range of it.
type file struct {
	path           string
	key            protocol.Key
	offset, length int64

	uses    []*use // oldest first; may hold some that are no longer coming
	coming  int32
	started int32 // uses in a window, and an ask that has not been followed by its open
	reading int32 // uses that the job has opened and may still be reading, and lingerers
	inPlan  bool
	opened  bool // by the job, ever
	awaited bool // one of started is the ask's
	busy    bool
	charge  int64 // its share of Engine.window

	verdict protocol.Slot
	seen    *source.File // what the verdict's check saw
	lease   disk.Lease
	store   *disk.Store // the one that the lease is held in, or nil
	inDisk  bool        // lease.Key names its copy, held or not

	askedAt int64  // when the latest waiting open began, or 0
	damaged uint64 // the serial of a copy that the job could not use
	task    *task
}

// task is a running fetch.
type task struct {
	began  int64
	size   int64
	read   atomic.Int64
	hurry  context.CancelFunc // the job is waiting
	cancel context.CancelFunc
}

type lingerer struct {
	file  *file
	until int64
	stray bool  // the job read it cold
	batch int64 // how many the loop had received then
	turns int
}

func (e *Engine) fileFor(entry protocol.Entry) *file {
	if entry.Length > 0 {
		return &file{path: entry.Path, offset: entry.Offset, length: entry.Length}
	}
	f := e.files[entry.Path]
	if f == nil {
		f = &file{path: entry.Path, key: e.board.KeyOf(entry.Path)}
		e.files[entry.Path] = f
	}
	return f
}

// forgetFiles drops the records that only save a later check, once there are many.
func (e *Engine) forgetFiles() {
	if len(e.files) <= max(e.fileLimit, 1<<17) {
		return
	}
	for path, f := range e.files {
		if f.coming == 0 && f.started == 0 && f.reading == 0 && !f.busy {
			delete(e.files, path)
		}
	}
	e.fileLimit = len(e.files) * 3 / 2
}

// firstUses calls visit with the file's earliest coming uses. A file can have thousands.
func (f *file) firstUses(visit func(*use)) {
	for len(f.uses) > 0 && !f.uses[0].Coming() {
		f.uses[0], f.uses = nil, f.uses[1:]
	}
	if len(f.uses) == 0 {
		f.uses = nil
	}
	for _, u := range f.uses[:min(len(f.uses), 64)] {
		if u.Coming() {
			visit(u)
		}
	}
}

func (f *file) nextUse() int64 {
	next := int64(eviction.Never)
	f.firstUses(func(u *use) {
		if u.Plan.Kind != protocol.Sweep {
			next = min(next, u.When)
		}
	})
	return next
}

// expect tells the tiers when a file will be needed.
func (e *Engine) expect(f *file) {
	if f.length > 0 {
		return
	}
	next := f.nextUse()
	e.memory.Expect(f.key.Low, next)
	if store := e.cache.current(); store != nil {
		store.Expect(f.key.Low, next)
	}
}

// move changes a use's stage and keeps its file's counts true. Call settle afterwards.
func (e *Engine) move(u *use, to predict.Stage) {
	f := u.File
	if u.Stage == predict.Started {
		f.started--
	}
	switch u.Move(to); to {
	case predict.Started:
		f.started++
	case predict.Opened:
		f.reading++
		f.coming--
	case predict.Passed:
		f.coming--
	}
}

func (e *Engine) setCharge(f *file, bytes int64) {
	e.window += bytes - f.charge
	f.charge = bytes
}

// settle gives up what the engine holds for a file as far as nothing needs it.
func (e *Engine) settle(f *file) {
	if f.started > 0 {
		return
	}
	e.setCharge(f, 0)
	if f.busy || f.length > 0 {
		return
	}
	// An open copy outlives its eviction, so the lease can end as soon as the job has opened it.
	if f.store != nil {
		f.store.Release(f.lease)
		f.store.Offer(f.key.Low, f.lease.Key, f.nextUse())
		f.store = nil
	}
	if f.reading == 0 {
		e.memory.Done(f.key.Low, f.nextUse())
	}
}

// lasting reports whether a file's check will stay fresh long enough to be worth using again.
func (e *Engine) lasting(f *file, now int64) bool {
	return f.seen != nil && e.board.Fresh(&f.verdict, now+int64(e.board.Revalidate()/2))
}

func (e *Engine) publish(f *file, extra protocol.Flags) {
	v := f.verdict
	v.Flags |= extra
	e.board.Publish(f.key, v)
	if f.askedAt != 0 && (e.board.Fresh(&v, f.askedAt) || v.State == protocol.Local || v.State == protocol.Ignore) {
		f.askedAt = 0
		delete(e.asked, f)
		e.board.Wake(f.key)
	}
}

func (e *Engine) ask(event *protocol.Event) {
	if e.ignored(event.Text) {
		v, key := protocol.Slot{State: protocol.Ignore, Checked: protocol.Now()}, e.board.KeyOf(event.Text)
		e.board.Publish(key, v)
		if notData(event.Text) {
			e.board.Publish(e.board.FamilyOf(event.Text), v)
		}
		e.board.Wake(key)
		return
	}
	f := e.fileFor(protocol.Entry{Path: event.Text})
	f.askedAt = max(f.askedAt, event.B)
	e.asked[f] = struct{}{}
	if event.Kind == protocol.Damaged {
		f.damaged = uint64(event.A)
	}
	if !f.awaited {
		f.awaited = true
		f.started++
		e.linger(f, false)
	}
	switch {
	case f.busy:
		f.task.hurry()
	case e.board.Fresh(&f.verdict, f.askedAt) && f.verdict.State != protocol.Pending && f.damaged == 0 && (f.verdict.State != protocol.Copy || f.store != nil):
		e.publish(f, 0)
	default:
		e.start(f, nil, order{need: disk.Urgent})
	}
}

func (e *Engine) linger(f *file, stray bool) {
	f.reading++
	e.lingering = append(e.lingering, lingerer{file: f, until: protocol.Now() + int64(lingerTime), stray: stray, batch: e.counters.Batches.Load()})
}

func (e *Engine) endLingering(now int64) {
	for len(e.lingering) > 0 && e.lingering[0].until < now {
		l := e.lingering[0]
		e.lingering[0], e.lingering = lingerer{}, e.lingering[1:]
		if batches := e.counters.Batches.Load(); l.stray && !l.file.inPlan && batches > 0 && batches-l.batch < 2 && l.turns < strayTurns {
			l.until, l.turns = now+int64(lingerTime), l.turns+1 // the loop has hardly moved, and its plan may be as slow
			e.lingering = append(e.lingering, l)
			continue
		}
		l.file.reading--
		e.endAwaiting(l.file)
		e.settle(l.file)
		// The first opens of an epoch come before their plan, so a stray is judged only now.
		if l.stray && !l.file.inPlan {
			e.strayed(l.file.path)
		}
	}
}

func (e *Engine) endAwaiting(f *file) {
	if f.awaited && f.askedAt != 0 {
		e.linger(f, false)
	} else if f.awaited {
		f.awaited = false
		f.started--
	}
}

// opened reports whether a plan had foretold the open.
func (e *Engine) opened(event *protocol.Event) (planned bool) {
	f := e.fileFor(protocol.Entry{Path: event.Text})
	f.opened = true
	stalled := event.A&(protocol.Waited|protocol.Missed) != 0
	var nearest *use
	f.firstUses(func(u *use) {
		ours := u.Plan.Kind != protocol.Sweep && (u.Plan.Reader == 0 || u.Plan.Reader == event.PID)
		if ours && (nearest == nil || nearer(u, nearest)) {
			nearest = u
		}
	})
	if nearest == nil {
		f.inPlan = f.coming > 0
		// Neighbours are fetched only for a job that should have had a plan. Others have the predictors.
		ofDataset := event.A&protocol.InSample != 0 || e.counters.Batches.Load()+e.counters.Planned.Load() > 0
		e.linger(f, stalled && ofDataset && e.settings.Learning.Plans())
	} else {
		p := planOf(nearest)
		if stalled {
			e.interval.Stalls++
		}
		e.move(nearest, predict.Opened)
		p.moved, p.asleep = protocol.Now(), false
		p.credit += 2
		if p.Kind == protocol.Stream {
			e.pass(p, func(u *use) bool { return u != nearest })
		}
	}
	if f.askedAt == 0 {
		e.endAwaiting(f)
	}
	if store := e.cache.current(); store != nil && f.inDisk && f.store == nil {
		store.Offer(f.key.Low, f.lease.Key, f.nextUse())
	}
	e.settle(f)
	if event.A&protocol.FromCopy == 0 && f.verdict.Stat.Size >= heldSize && f.verdict.Stat.Size <= e.worthFetching(f) && (stalled || f.verdict.Stat.Size > e.windowLimit()) {
		e.held.Hold(f.path, int(event.PID), int(event.B))
	}
	return nearest != nil
}

// nearer prefers the use that its loader is about to reach, in a plan that is moving.
func nearer(u, than *use) bool {
	if a, b := planOf(u).asleep, planOf(than).asleep; a != b {
		return b
	}
	return u.Ahead() < than.Ahead()
}

// releaseWaiters sends the job to the source of a large file whose copy will take long.
func (e *Engine) releaseWaiters(now int64) {
	for f := range e.asked {
		if !f.busy || f.task.size < largeSize || now-f.task.began < int64(time.Second) {
			continue
		}
		read := float64(f.task.read.Load())
		if left := float64(now-f.task.began) * (float64(f.task.size) - read) / max(read, 1); left < float64(largePatient) {
			continue
		}
		f.verdict = protocol.Slot{State: protocol.Source, Generation: e.board.Generation.Load(), Checked: now, Trust: e.board.Revalidate(), Stat: protocol.Stat{Size: f.task.size}}
		f.seen = nil
		e.publish(f, 0)
		// What fits in memory is now better warmed in place. A larger one is still worth a copy for later opens.
		if f.task.size <= e.memory.Room() {
			f.task.cancel()
		}
	}
}
