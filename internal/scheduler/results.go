package scheduler

import (
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

// fetched takes in the end of a fetch.
func (s *Scheduler) fetched(t *Task, r *fetch.Result) {
	f, unsized := t.file, t.file.known.check == nil
	f.task = nil
	s.tasks.remove(t)
	if r.SourceBytes > 0 {
		s.sources.latest = t.from
		t.from.pace.fetched(r.SourceBytes, max(r.SourceBytes-t.read, 0), s.since(t.Began))
	}
	if t.Large && t.read > t.firstRead {
		// The first report comes only when a whole stripe has.
		t.from.link.copied(s.since(t.Began).Seconds(), s.since(t.firstBytesAt).Seconds()*float64(t.read)/float64(t.read-t.firstRead))
	}
	s.applyBrake(t.from, r)
	if t.guessed {
		s.payFor(t, r)
	} else if r.SourceBytes > 0 {
		f.unpaid = 0 // what was fetched before has not lasted
		if t.whole && !t.behind && t.plan != nil && t.plan.kind == protocol.Ordered {
			f.copiedAhead = r.SourceBytes
		}
	}
	if !f.isRange() {
		s.learn(t, r)
		s.announce(t, r)
	} else if r.Lease.Valid() {
		f.known.lease, f.known.leased = r.Lease, true
	}
	if t.guess != nil {
		s.fetchedGuess(t.guess, r)
	}
	switch {
	case r.Outcome == fetch.NoRoom && t.plan != nil && t.plan.background():
		s.plans.backgroundFull = true
		s.emptyPlan(t.plan)
	case r.Outcome == fetch.NoRoom:
		s.postpone(f, true)
		s.makeWayFor(t.plan)
	case r.Outcome == fetch.Reused && unsized && f.size() > SmallSize && s.catalog.window > s.windowLimit() && t.plan != nil && t.plan.started > leastLead:
		s.postpone(f, false) // the window was charged too little for it
	case r.Outcome == fetch.TooLarge && (r.Remote || t.Request.MaxSize <= SmallSize), r.Outcome == fetch.Absent, r.Outcome == fetch.Checked && r.Remote:
		s.postpone(f, false) // its uses are chosen for again, with what is now known
	}
	s.considerResting(t, r)
	s.afterTask(f)
}

func (s *Scheduler) afterTask(f *file) {
	if f.damaged != f.known.lease.Serial {
		f.damaged = 0
	}
	if f.askedAt != 0 {
		s.answer(f) // there was no answer, or one too old for whoever is waiting
	}
	if f.task == nil {
		s.endBackgroundUses(f)
	}
	s.releaseIfUnused(f)
}

func (s *Scheduler) renewed(in Renewed) {
	for i, t := range in.Tasks {
		f := t.file
		f.task = nil
		outcome := fetch.Absent
		switch {
		case !in.Leased[i] && f.holders.count() > 0 && f.askedAt == 0 && s.depthLeft(f.family):
			s.start(f, t.cause)
			continue
		case !in.Leased[i]:
			f.known.residence = unchecked
			s.postpone(f, false)
		default:
			f.known.leased, outcome = true, fetch.Reused
			s.publish(f, 0)
			s.publishFamily(f.family, protocol.Data)
			s.wake(calmTime)
			if t.plan != nil {
				t.plan.remote = true
			}
		}
		if t.guess != nil {
			s.fetchedGuess(t.guess, &fetch.Result{Outcome: outcome})
		}
		s.afterTask(f)
	}
}

// learn keeps what a fetch found.
func (s *Scheduler) learn(t *Task, r *fetch.Result) {
	f, d := t.file, t.file.family.dataset
	s.releaseLease(f)
	if before := f.known.check; before != nil && f.known.residence > onLocalDisk {
		if r.Outcome == fetch.Missing || r.Check != nil && !sameVersion(&before.Stat, &r.Check.Stat) {
			s.sawChange(f)
		}
	}
	if r.Outcome == fetch.Changing && t.whole && r.SourceBytes > 0 {
		d.spoiledAt = s.at.Now
		s.noteOnce(d, copySpoiled)
	}
	k := knowledge{check: r.Check, checkedAt: t.checkedAt, generation: t.Request.Generation, guessed: t.guessed}
	k.spent = t.Request.Known != nil && f.known.spent
	switch {
	case r.Outcome == fetch.Ignored:
		k.residence = notData
	case r.Lease.Valid():
		k.residence, k.lease, k.leased = inCache, r.Lease, true
	case r.Outcome == fetch.Absent, r.Outcome == fetch.Canceled && r.Check == nil:
	case r.Check != nil && !r.Remote:
		k.residence = onLocalDisk
	case r.Outcome == fetch.TooLarge, t.whole && (r.Outcome == fetch.NoRoom || r.Outcome == fetch.Canceled):
		k.residence = large
	case r.Outcome == fetch.NoRoom, r.Outcome == fetch.Canceled, r.Outcome == fetch.Checked && !s.options.Observe:
	default:
		k.residence, k.warm = atSource, r.Outcome == fetch.Warmed || r.Outcome == fetch.Chunked
	}
	f.known = k
	if r.Check == nil || r.Outcome == fetch.Ignored {
		if f.holders.count() > 0 {
			s.catalog.charge(f, 0)
		}
		return
	}
	s.locate(f.family, r.Check.Real)
	d.local = !r.Remote
	s.catalog.anyRemote = s.catalog.anyRemote || r.Remote
	d.size.add(f.size())
	if t.plan != nil {
		if !t.plan.ranges {
			t.plan.size.add(f.size())
		}
		t.plan.remote = t.plan.remote || r.Remote
	}
	if f.holders.count() > 0 {
		s.hold(f, 0)
	}
}

// announce tells the job what a fetch found, about the file and its family.
func (s *Scheduler) announce(t *Task, r *fetch.Result) {
	f, k := t.file, &t.file.known
	if t.inspect {
		f.family.inspecting = false
	}
	switch {
	case r.Outcome == fetch.Absent && f.lookup, t.Request.Purpose == fetch.Lookup && k.residence == atSource && f.lookup:
		s.publishSlot(f, protocol.Slot{State: protocol.Uncached, Generation: s.at.Generation, Checked: s.at.Now, Trust: asideTrust})
		k.residence = unchecked
		local := r.Outcome == fetch.Absent && !r.Remote && (r.Check == nil || !r.Check.ThroughLink)
		if local && f.family.state == protocol.None {
			s.publishFamily(f.family, protocol.Uncached)
		}
		return
	case r.Outcome == fetch.Absent && s.braking(f):
		s.sendToSource(f)
	case k.residence == unchecked, k.residence == large:
		// The slot stays as it is: if that is pending, the job will ask.
	case r.Outcome == fetch.Copied, k.warm && r.SourceBytes > 0:
		s.publish(f, protocol.Late)
	default:
		s.publish(f, 0)
	}
	switch {
	case r.Check == nil || k.residence == notData:
	case r.Remote && s.options.Observe:
		s.publishFamily(f.family, protocol.Pending) // its opens go straight to the source, and count as misses
	case r.Remote:
		s.publishFamily(f.family, protocol.Data)
	case !r.Check.ThroughLink || s.options.Observe:
		s.publishFamily(f.family, protocol.Local)
	}
}

// postpone takes a file's uses out of their windows, to be started again. full says that the cache had no room.
func (s *Scheduler) postpone(f *file, full bool) {
	for _, u := range f.firstUses() {
		if u.stage != started || full && u.plan.background() {
			continue
		}
		u.move(waiting)
		if full {
			u.plan.tries, u.plan.fullAt = 0, s.at.Now
		}
	}
}

// makeWayFor gives a plan whose next read has found no room that of the read which is furthest away.
func (s *Scheduler) makeWayFor(p *plan) {
	if p == nil || p.nextWaiting() == nil || p.nextWaiting().position > p.reached {
		return
	}
	var furthest *use
	ahead := 0
	for _, other := range s.plans.live {
		if near := other.nearUses(); len(near) > 0 {
			if last := near[len(near)-1]; last.position-other.reached > ahead {
				furthest, ahead = last, last.position-other.reached
			}
		}
	}
	if furthest != nil {
		furthest.move(waiting)
		s.releaseIfUnused(furthest.file)
		furthest.plan.tries, furthest.plan.fullAt = 0, s.at.Now
		p.tries = 1
	}
}

// applyBrake slows down for a source that fails, and speeds up again as it recovers.
func (s *Scheduler) applyBrake(from *source, r *fetch.Result) {
	switch {
	case r.Outcome == fetch.Failed:
		if from.brake.failed(s.at.Now) {
			from.pace.backOff(s.at.Now)
		}
	case r.SourceBytes > 0 && r.Outcome != fetch.Canceled, r.Outcome == fetch.Reused, r.Outcome == fetch.Warmed:
		from.brake.worked(s.at.Now)
	}
}
