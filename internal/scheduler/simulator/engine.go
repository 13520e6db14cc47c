package simulator

import (
	"hash/fnv"
	"path"
	"slices"
	"time"

	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
)

const (
	// revalidate is the default of --revalidate.
	revalidate = time.Minute
	// ringDelay is how long an event of the job takes to reach the scheduler.
	ringDelay = 50 * time.Microsecond
	// windDown is how long the engine goes on after the job and its last fetch, to give up all that it holds.
	windDown = 45 * time.Second
)

// engine gives the real scheduler its inputs, and carries out its actions on the models.
type engine struct {
	*world
	scheduler *scheduler.Scheduler
	actions   scheduler.Actions
	cache     *cache
	predictor predictor
	board     board
	// fetches are the tasks in flight, and busy counts them by file.
	fetches map[*scheduler.Task]*fetching
	busy    map[*object]int
	// fetchedAt is when the latest one ended.
	fetchedAt int64
	// alive holds the processes whose end has not been reported.
	alive map[int32]bool
	// checked holds each file's time as the last check found it, and noticed the files that a check found changed.
	checked      map[*object]int64
	noticed      map[*object]bool
	windowBudget Bytes
}

// board is what the job and the engine share. No slot is ever overwritten.
type board struct {
	slots               map[protocol.Key]protocol.Slot
	wakes               map[protocol.Key]*signal
	generation, replans uint32
	resting, noCopies   bool
	batches, localHits  int64
}

func keyOf(name string) protocol.Key {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return protocol.Key{Low: hash.Sum64()}
}

func familyOf(name string) protocol.Key { return protocol.Key{High: keyOf(path.Dir(name)).Low} }

func newEngine(w *world) *engine {
	e := &engine{
		world: w, cache: newCache(w.Machine.Cache), fetches: map[*scheduler.Task]*fetching{}, busy: map[*object]int{}, alive: map[int32]bool{},
		checked: map[*object]int64{}, noticed: map[*object]bool{}, windowBudget: w.mostWindow(),
		board: board{slots: map[protocol.Key]protocol.Slot{}, wakes: map[protocol.Key]*signal{}},
		scheduler: scheduler.New(scheduler.Options{
			KeyOf: keyOf, FamilyOf: familyOf, MaxInflight: w.Machine.MaxInflight, Revalidate: revalidate,
			Plans: true, Guessing: true, Guesses: scheduler.GuessRules{ByConfidence: true}, GuessSizeLimit: int64(1024 * MB),
		}),
	}
	for _, d := range w.Datasets {
		for _, o := range w.storage.datasets[d.Name] {
			if d.Cached && !o.broken {
				if copied := e.cache.claim(o, 0, fetch.Background); copied != nil {
					copied.leases, copied.earlier = 0, true
				}
			}
		}
	}
	e.board.noCopies = e.cache.used == 0
	return e
}

// tick gives the scheduler the time until it has had windDown to itself.
func (e *engine) tick() {
	e.step(scheduler.Tick{
		WallOffset: wallOffset, MemoryBudget: int64(e.Machine.Memory), CacheBudget: e.cache.budget,
		Batches: e.board.batches, LocalHits: e.board.localHits,
	})
	e.checkLeases()
	switch idle := e.clock.since(max(e.endedAt, e.fetchedAt)); {
	case e.endedAt == 0:
		e.clock.after(scheduler.TickEvery, e.tick)
	case idle < windDown || len(e.fetches) > 0:
		e.clock.after(max(scheduler.TickEvery, idle/2), e.tick)
	default:
		e.checkEmpty()
	}
}

func (e *engine) send(delay time.Duration, in scheduler.Input) {
	e.clock.after(delay, func() { e.step(in) })
}

// exit reports the end of a process as late as the engine may notice it.
func (e *engine) exit(pid int32) {
	e.clock.after(scheduler.TickEvery, func() {
		delete(e.alive, pid)
		e.step(scheduler.OwnerGone{PID: pid})
	})
}

func (e *engine) step(in scheduler.Input) {
	a := &e.actions
	a.Reset()
	e.scheduler.Step(scheduler.Moment{Now: e.clock.now, Generation: e.board.generation}, in, a)
	e.logStep(in, a)
	e.publish(a)
	for _, update := range a.Tiers {
		e.updateTier(update)
	}
	for _, t := range a.Start {
		e.start(t)
	}
	for _, t := range a.Cancel {
		if f := e.fetches[t]; f != nil && t.Large {
			f.canceled = true
		} else {
			e.fault("%s was canceled, and is no large fetch in flight", t.Request.Path)
		}
	}
	if len(a.Renew) > 0 {
		e.renew(slices.Clone(a.Renew))
	}
	for _, name := range a.List {
		e.list(name)
	}
	for _, note := range a.Notes {
		if !slices.Contains(e.result.Notes, note) {
			e.result.Notes = append(e.result.Notes, note)
		}
	}
	if opened, ok := in.(scheduler.Opened); ok && a.Open.Predict {
		e.predict(e.storage.byPath[opened.Path])
	}
	e.checkStep()
}

func (e *engine) publish(a *scheduler.Actions) {
	for _, p := range a.Publish {
		e.board.slots[p.Key] = p.Slot
		if waiting := e.board.wakes[p.Key]; p.Wake && waiting != nil {
			e.clock.notify(waiting)
		}
	}
	if a.Invalidate {
		e.board.generation++
	}
	if a.Replan {
		e.board.replans++
	}
	e.board.resting = e.scheduler.Status().Resting
}

func (e *engine) updateTier(u scheduler.TierUpdate) {
	copied := e.cache.bySerial[u.Lease.Serial]
	switch u.Kind {
	case scheduler.Release:
		if copied == nil || copied.leases == 0 {
			e.fault("copy %d was released, and is not leased", u.Lease.Serial)
			return
		}
		copied.leases--
		e.cache.offers.Add(u.Lease.ID, copied, u.NextUse)
	case scheduler.Offer:
		if copied != nil {
			e.cache.offers.Add(u.Lease.ID, copied, u.NextUse)
		}
	case scheduler.Expect:
		e.cache.offers.Expect(u.Lease.ID, u.NextUse)
	case scheduler.NewEpoch:
		e.cache.offers.NewEpoch()
	case scheduler.EpochDone:
		e.cache.epochDone = true
	case scheduler.Done:
	}
}

func (e *engine) start(t *scheduler.Task) {
	f := &fetching{engine: e, task: t, object: e.storage.byPath[t.Request.Path]}
	e.fetches[t] = f
	e.busy[f.object]++
	e.clock.spawn(func(p *process) {
		f.result.Outcome = f.run(p)
		e.clock.after(0, func() {
			delete(e.fetches, t)
			e.busy[f.object]--
			e.fetchedAt = e.clock.now
			if f.result.Check != nil {
				e.noticeChange(f.object, f.result.Check.Stat)
			}
			e.step(scheduler.Fetched{Task: t, Result: f.result})
		})
	})
}

func (e *engine) renew(tasks []*scheduler.Task) {
	e.clock.after(fetchCost, func() {
		held := make([]bool, len(tasks))
		for i, t := range tasks {
			if copied := e.cache.bySerial[t.Lease.Serial]; copied != nil {
				e.cache.lease(copied, t.Lease.ID)
				held[i] = true
			}
		}
		e.step(scheduler.Renewed{Tasks: tasks, Leased: held})
	})
}

func (e *engine) list(name string) {
	var names []string
	for _, o := range e.storage.datasets[e.storage.byPath[name].dataset.Name] {
		names = append(names, path.Base(o.path))
	}
	slices.Sort(names)
	e.storage.traffic.Requests++
	e.send(e.storage.FirstByte, scheduler.Listed{Path: name, Names: names})
}
