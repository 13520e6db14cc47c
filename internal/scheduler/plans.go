package scheduler

import (
	"path"
	"slices"
	"strings"
	"time"

	"gofetch/internal/protocol"
)

const (
	planLimit = 1024
	useLimit  = 1 << 20 // in all plans; a scout stays far below its share
	// A plan that has not moved for idleAfter gives up its window. When room is short it does so after crowdedAfter.
	idleAfter    = 30 * time.Second
	crowdedAfter = time.Second
)

func (s *Scheduler) planned(in Planned) {
	if s.options.Observe {
		s.out.Counts.Planned += int64(len(in.Entries)) // that plans come at all shows that GoFetch could help
		return
	}
	if !s.options.Plans {
		return
	}
	if in.Kind == protocol.OpenFiles {
		for _, entry := range in.Entries {
			if !s.ignored(entry.Path) {
				s.out.ReadAhead = append(s.out.ReadAhead, Opened{Path: entry.Path})
			}
		}
		return
	}
	p := s.plans.ofLoader(in.Loader)
	if p == nil || p.id != in.Plan {
		// A dismissed scout may have been slow to stop.
		if p != nil && p.id > in.Plan || s.plans.byLoader[in.Loader].id > in.Plan || s.plans.ended[in.Plan] {
			return
		}
		if p != nil {
			s.dropPlan(p)
		}
		p = s.beginPlan(&in.Message)
	}
	s.extend(p, &in.Message)
}

func (s *Scheduler) beginPlan(m *protocol.Message) *plan {
	if len(s.plans.live) >= planLimit {
		s.dropPlan(s.plans.stalest())
	}
	last, again := s.plans.byLoader[m.Loader]
	if root := s.commonFolder(m.Entries); root != "" && !within(root+"/", last.root) && !within(last.root+"/", root) {
		last = lastEpoch{id: last.id} // a loader that has ended had this name
		remember(s.plans.byLoader, m.Loader, last)
	}
	p := &plan{
		id: m.Plan, kind: m.Kind, loader: m.Loader, reader: m.Reader, owner: m.Owner, width: min(max(m.Width, 1), mostAtOnce),
		root: last.root, size: last.size, lastPass: last.length, movedAt: s.at.Now,
	}
	if again && last.id != m.Plan {
		s.out.Tiers = append(s.out.Tiers, TierUpdate{Kind: NewEpoch})
	}
	s.plans.add(p)
	return p
}

func (s *Scheduler) extend(p *plan, m *protocol.Message) {
	p.end = max(p.end, m.End)
	if p.wrong() {
		return
	}
	p.asleep = false
	if p.root == "" {
		p.root = s.commonFolder(m.Entries)
	}
	if p.lastPass == 0 && p.reached == 0 && p.retired == 0 {
		p.lastPass = s.plans.byRoot[p.root]
	}
	for _, entry := range m.Entries {
		if p.kind == protocol.Ordered && entry.Batch < p.received {
			if f := s.catalog.files[entry.Path]; f != nil {
				f.inPlan, f.earlyReader = true, 0 // it was predicted, if too late
			}
		} else if (s.catalog.files[entry.Path] != nil || !s.ignored(entry.Path)) && s.roomForUse(p) {
			s.addUse(p, entry)
		}
	}
}

// commonFolder returns the deepest folder that holds all of the entries' data, or "" if there is none.
func (s *Scheduler) commonFolder(entries []protocol.Entry) (root string) {
	for _, entry := range entries {
		if s.ignored(entry.Path) {
			continue
		}
		if root == "" {
			root = path.Dir(entry.Path)
		}
		for !within(entry.Path, root) {
			root = path.Dir(root)
		}
	}
	return root
}

func within(name, folder string) bool {
	rest, ok := strings.CutPrefix(name, folder)
	return ok && (folder == "/" || strings.HasPrefix(rest, "/"))
}

func (s *Scheduler) roomForUse(p *plan) bool {
	for s.plans.uses >= useLimit {
		sleeper := s.plans.find(func(other *plan) bool { return other.asleep && other != p })
		if sleeper == nil {
			return false
		}
		s.dropPlan(sleeper)
	}
	return true
}

func (s *Scheduler) addUse(p *plan, entry protocol.Entry) {
	f := s.catalog.entry(entry)
	if !f.family.dataset.planned && p.id != siblingsPlan && within(f.path, p.root) {
		s.catalog.adopt(f.family, p.root)
	}
	u := s.plans.append(p, f, entry.Batch)
	f.inPlan = true
	s.out.Counts.Planned++
	if f.isRange() {
		f.reopened = s.catalog.opensFor(f.path, p, entry.Batch)
		if !p.ranges {
			p.size, p.ranges = 0, true
		}
		p.size.add(f.length)
	} else if p.size == 0 {
		p.size = f.family.dataset.size
	}
	switch {
	case p.background():
	case f.earlyReader != 0 && f.graces > 0 && (p.reader == 0 || p.reader == f.earlyReader) && u.position < mostAtOnce:
		f.earlyReader = 0
		s.reach(u) // the job was quicker than its plan
	case f.coming == 1:
		s.tell(Expect, f)
	}
}

// reach marks a use as opened by the job.
func (s *Scheduler) reach(u *use) {
	p := u.plan
	wasIdle := s.since(p.movedAt) > plannedTrust/2
	u.move(opened)
	p.reached, p.movedAt, p.asleep = max(p.reached, u.position+1), s.at.Now, false
	p.tries += 2
	if p.kind == protocol.Stream {
		if u.file.size() > SmallSize {
			u.file.streaming = u.order
		}
		s.pass(p, func(other *use) bool {
			inHand := p.width > 1 && other.position > u.position-p.width
			return other != u && (other.stage == opened && !inHand || other.position < u.position-p.slack())
		})
	}
	if wasIdle {
		s.recheckAhead(p)
	}
}

func (s *Scheduler) received(in Received) {
	p := s.plans.withID(in.Plan)
	if p == nil || p.kind != protocol.Ordered {
		return
	}
	p.received = in.Batches
	s.pass(p, func(u *use) bool { return u.batch < in.Batches })
	if p.finished() {
		s.out.Tiers = append(s.out.Tiers, TierUpdate{Kind: EpochDone})
	}
}

// pass retires the uses that the job has gone beyond, and checks the plan against what it really opened.
func (s *Scheduler) pass(p *plan, over func(*use) bool) {
	for len(p.uses) > 0 && over(p.uses[0]) {
		u := p.uses[0]
		if f := u.file; !f.isRange() && !s.rest.resting {
			// A dataset may keep a file open for many samples, so one open vouches for all of its uses.
			p.score(f.reads > 0)
			if u.stage == started && f.reads == 0 && f.known.residence != large {
				s.out.Counts.Unread++
			}
		}
		p.tries += 2
		s.retire(p)
	}
	p.reached, p.movedAt, p.asleep = max(p.reached, p.retired), s.at.Now, false
	if p.wrong() && len(p.uses) > 0 {
		s.out.Notes = append(s.out.Notes, "the job did not open most of the files that its dataset had named, so that plan was dropped")
		s.emptyPlan(p)
	}
}

// retire takes out a plan's first use.
func (s *Scheduler) retire(p *plan) {
	f, was := p.uses[0].file, p.uses[0].stage
	s.plans.retireFirst(p)
	if f.streaming != 0 && f.openUses == 0 {
		f.streaming = 0
		if f.known.residence == inCache && !f.known.leased {
			s.tell(Offer, f)
		}
	}
	if was == opened && f.holders.uses == 0 {
		f.known.spent = true
	} else if was <= started {
		s.tell(Expect, f)
	}
	s.releaseIfUnused(f)
}

func (s *Scheduler) emptyPlan(p *plan) {
	for len(p.uses) > 0 {
		s.retire(p)
	}
}

func (s *Scheduler) dropPlan(p *plan) {
	s.emptyPlan(p)
	s.plans.remove(p)
}

// planEnded keeps only what a finished epoch's plan knows of the next.
func (s *Scheduler) planEnded(in PlanEnded) {
	p := s.plans.withID(in.Plan)
	if p != nil && !in.Wrong && p.finished() {
		s.plans.rememberLength(p)
		return
	}
	if !in.Wrong {
		remember(s.plans.ended, in.Plan, true)
	}
	if p != nil && in.Wrong {
		s.withdrawPlan(p)
	} else if p != nil {
		s.abandonPlan(p)
	}
}

// abandonPlan drops a plan whose loop has stopped early.
func (s *Scheduler) abandonPlan(p *plan) {
	for _, u := range p.uses {
		u.file.abandoned = u.coming() && !p.background()
	}
	s.dropPlan(p)
}

// withdrawPlan drops a plan whose reader has not stopped, so that nothing is learned of how far that goes.
func (s *Scheduler) withdrawPlan(p *plan) {
	p.reached = 0
	s.dropPlan(p)
}

func (s *Scheduler) ownerGone(in OwnerGone) {
	for _, p := range slices.Clone(s.plans.live) {
		if p.owner == in.PID {
			s.dropPlan(p)
		}
	}
}

// tickPlans keeps the checks of moving plans fresh, and puts idle plans to sleep.
func (s *Scheduler) tickPlans(elapsed time.Duration) {
	if s.host.Quiet {
		s.plans.backgroundFull = false // the next job may find room
	}
	s.plans.moving = 0
	for _, p := range slices.Clone(s.plans.live) {
		idle := s.since(p.movedAt)
		p.tries = max(p.tries, 1)
		if elapsed > 0 {
			now := float64(p.reached-p.reachedAtTick) / elapsed.Seconds()
			p.rate, p.reachedAtTick = p.rate+(now-p.rate)*min(2*elapsed.Seconds(), 1), p.reached
		}
		if idle < crowdedAfter && len(p.uses) > 0 {
			s.plans.moving++
		}
		switch {
		case p.background():
			s.tickBackground(p)
		case p.finished() && len(p.uses) == 0 && idle > crowdedAfter:
			s.dropPlan(p)
		case p.asleep:
		case idle > idleAfter && p.kind == protocol.Ordered, idle > crowdedAfter && s.inTheWay(p):
			p.asleep = true
			s.requeue(p, func(*file) bool { return true })
		case idle < idleAfter:
			s.recheckAhead(p)
		}
	}
}

// requeue takes a plan's started uses of some files out of its window, to be started again.
func (s *Scheduler) requeue(p *plan, which func(*file) bool) {
	for _, u := range p.nearUses() {
		if u.stage == started && which(u.file) {
			u.move(waiting)
			s.releaseIfUnused(u.file)
		}
	}
}

// inTheWay reports whether an idle plan's window takes room that a moving plan needs.
func (s *Scheduler) inTheWay(idle *plan) bool {
	if idle.kind == protocol.Stream && idle.started <= leastLead {
		return false // a reader may spend minutes in one file
	}
	return slices.ContainsFunc(s.plans.live, func(p *plan) bool {
		return !p.background() && s.since(p.movedAt) < crowdedAfter && p.nextWaiting() != nil &&
			(s.since(p.fullAt) < crowdedAfter || s.catalog.window >= s.windowLimit()*3/4)
	})
}

// recheckAhead checks again the copies that the job is about to open, if their checks would be too old by then.
func (s *Scheduler) recheckAhead(p *plan) {
	if len(p.uses) == 0 {
		return
	}
	first, last := p.uses[0], p.uses[len(p.uses)-1]
	perBatch := 0
	if p.kind != protocol.Stream {
		perBatch = len(p.uses) / int(max(last.batch-first.batch+1, 1))
	}
	end := p.reached + max(unsizedLead, 2*perBatch, int(0.4*p.rate))
	for _, u := range p.uses[:min(max(end-p.retired, 0), len(p.uses))] {
		if u.stage == started && !s.recheck(u.file, p, s.since(p.movedAt)) {
			return
		}
	}
}

// recheck starts a new check of a held copy if it needs one, and its reader has not been idle too long for one to
// be of use. It returns false if there is no depth for more.
func (s *Scheduler) recheck(f *file, p *plan, idle time.Duration) bool {
	if f.task != nil || f.known.residence != inCache || s.checkServes(f) {
		return true
	}
	if !s.depthLeft(f.family) {
		return false
	}
	spent := f.known.spent
	f.known.spent = false
	trust := s.trust(f)
	f.known.spent = spent
	// With less than a second, a check would be too old again at once.
	if trust >= plannedTrust && idle <= max(trust/2, 2*time.Second) {
		s.start(f, cause{plan: p, guessed: p == nil, priority: s.priority(0)})
	}
	return true
}
