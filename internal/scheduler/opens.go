package scheduler

import (
	"slices"
	"time"

	"gofetch/internal/protocol"
)

const (
	// graceTime is how long a file that no plan led to stays protected after the job asked for it or opened it.
	graceTime = time.Second
	// graceRenewals bounds how long the plan for a cold read is waited for.
	graceRenewals = 4
	// After plansHoldAfter planned reads in a row, a dataset's earlier cold reads need no fallback.
	plansHoldAfter = 64
	// readAheadSize is the size from which a file that the job reads at its source is worth reading ahead in.
	readAheadSize = 1 << 20
	// A job that opens dataAfter files with one suffix, in a folder or in sibling folders, is reading a dataset.
	dataAfter = 16
)

// grace protects a file for a while in place of a plan.
type grace struct {
	file  *file
	until int64
	// cold says that a dataset read the file with no plan and had to wait. The loop had then had so many batches.
	cold     bool
	batches  int64
	renewals int
}

func (s *Scheduler) opened(in Opened) {
	report, stalled := &s.out.Open, in.How&(protocol.Waited|protocol.Missed) != 0
	*report = OpenReport{Trace: true}
	abandoned := false
	switch {
	case in.How&protocol.Unknown != 0:
		if s.ignored(in.Path) || protocol.OfTheSystem(in.Path) && !s.declared(in.Path) {
			report.Trace = false
			return
		}
		f := s.catalog.files[in.Path]
		if report.Planned = f != nil && f.coming > 0; report.Planned {
			s.openedData(in, false) // the open crossed the plan
		}
		s.openedUnnamed(in.Path)
	case s.rest.resting && in.How&protocol.FromCopy == 0:
		return
	default:
		f := s.catalog.files[in.Path]
		report.Data, abandoned = true, f != nil && f.abandoned
		report.Planned = s.openedData(in, stalled)
	}
	if stalled && s.guesses.waiting()+len(s.guesses.held) > 0 {
		s.stalledAt(s.catalog.family(in.Path))
	}
	// A dataset's first opens come before their plan, so they count only once a plan has failed.
	report.Predict = !report.Planned && !abandoned && (in.How&protocol.InSample == 0 || s.guesses.plansFail || !s.options.Plans)
}

// openedData reports whether a plan had expected the open.
func (s *Scheduler) openedData(in Opened, stalled bool) bool {
	f, fromCopy := s.catalog.file(in.Path), in.How&protocol.FromCopy != 0
	s.out.Open.AtSource = f.state == protocol.Source
	u := nearestUse(f, in.PID)
	if u != nil && u.plan.doubts(u) {
		u = nil
	}
	if u != nil || f.openUses == 0 {
		f.reads++
		f.unreported++
	}
	if !fromCopy {
		f.sourcePass = s.plans.begun + 1
	}
	if u == nil {
		s.openedUnplanned(f, in, stalled)
	} else {
		if stalled && (f.known.residence != large || f.task != nil) {
			s.stalledAt(f.family)
		}
		s.reach(u)
		f.family.dataset.plannedRun++
	}
	f.abandoned = false
	s.repay(f)
	s.earnByRead(f, fromCopy)
	if f.askedAt == 0 {
		f.holders.ask = false
	}
	if f.known.residence == inCache && !f.known.leased {
		s.tell(Offer, f)
	}
	s.releaseIfUnused(f)
	if !fromCopy && f.size() >= readAheadSize && !f.family.dataset.usage.InPart() && (stalled || f.size() > s.windowLimit()) {
		s.out.ReadAhead = append(s.out.ReadAhead, in)
	}
	return u != nil
}

// nearestUse returns the use that a process's open stands for: the one that its loader is about to reach, in a plan that is moving.
func nearestUse(f *file, pid int32) (nearest *use) {
	for _, u := range f.firstUses() {
		p := u.plan
		switch {
		case !u.coming() || p.background() || p.reader != 0 && p.reader != pid:
		case nearest == nil, nearest.plan.asleep && !p.asleep:
			nearest = u
		case p.asleep == nearest.plan.asleep && u.position-p.retired < nearest.position-nearest.plan.retired:
			nearest = u
		}
	}
	return nearest
}

func (s *Scheduler) openedUnplanned(f *file, in Opened, stalled bool) {
	inSample := in.How&protocol.InSample != 0
	if f.openUses == 0 {
		f.inPlan, f.known.spent = f.coming > 0 || f.abandoned, true
		if inSample {
			f.earlyReader = in.PID
		}
		if f.holders.count() > 0 && f.state == protocol.Copy && f.trust > s.trust(f) {
			s.publish(f, 0) // the guess that still holds it has come true
		}
	}
	if stalled {
		s.earnByMiss(f)
		f.family.dataset.plannedRun = 0
	}
	// A job that has no loader gets the predictors first, and siblings only where those fail and the dataset fits the cache.
	d, cold := f.family.dataset, stalled
	if stalled && !inSample && s.host.Batches == 0 {
		if f.holders.guesses == 0 {
			d.unguessed++
		}
		cold = f.holders.guesses == 0 && d.unguessed > siblingsAfter
	}
	s.beginGrace(f, cold && s.options.Plans && !s.options.Observe)
}

func (s *Scheduler) beginGrace(f *file, cold bool) {
	f.graces++
	s.graces = append(s.graces, grace{file: f, until: s.at.Now + int64(graceTime), cold: cold, batches: s.host.Batches})
}

func (s *Scheduler) endGraces() {
	for len(s.graces) > 0 && s.graces[0].until < s.at.Now {
		g, f := s.graces[0], s.graces[0].file
		s.graces[0], s.graces = grace{}, s.graces[1:]
		// The first opens of an epoch come before their plan, so a cold read is judged only now.
		unplanned := g.cold && !f.inPlan
		if unplanned && s.host.Batches > 0 && s.host.Batches-g.batches < 2 && g.renewals < graceRenewals {
			g.until, g.renewals = s.at.Now+int64(graceTime), g.renewals+1 // the loop has hardly moved, and its plan may be as slow
			s.graces = append(s.graces, g)
			continue
		}
		if f.graces--; f.askedAt != 0 && f.graces == 0 {
			s.beginGrace(f, false)
		}
		if f.graces == 0 {
			f.holders.ask, f.earlyReader = false, 0
		}
		s.releaseIfUnused(f)
		if unplanned {
			s.out.Counts.Unplanned++
			if f.family.dataset.plannedRun < plansHoldAfter {
				s.fetchSiblings(f)
			}
		} else if f.lookup && f.idle() && f.reads == 0 && f.changedAt == 0 && f.known.residence <= notData {
			s.catalog.drop(f) // such as a temporary file, of which a long job has any number
		}
	}
}

func (s *Scheduler) used(in Used) {
	f := s.catalog.files[in.Path]
	if f == nil || f.size() <= SmallSize {
		return
	}
	d := f.family.dataset
	before := d.usage
	d.usage.Add(f.size(), max(in.Bytes, 0), in.Runs, f.unreported == 0)
	f.unreported = max(f.unreported-1, 0)
	if before.Known() == d.usage.Known() && before.Whole() == d.usage.Whole() {
		return
	}
	s.reconsider(d)
	// Copies that were begun in the belief that files are read whole are no longer waited for.
	for _, t := range s.tasks.large {
		if other := t.file; other.family.dataset == d && d.usage.InPart() && !t.canceled {
			if choice := s.choose(other); choice == StandAside {
				s.cancel(t)
			} else {
				t.behind = choice == CopyBehind
			}
			if other.askedAt != 0 {
				s.answer(other)
			}
		}
	}
}

// openedUnnamed finds the data of a job that names none.
func (s *Scheduler) openedUnnamed(name string) {
	s.out.Counts.Watched++
	if !s.options.Guessing {
		return
	}
	family := s.catalog.family(name)
	d := family.dataset
	family.unnamedOpens++
	switch {
	case family.state != protocol.None && family.state != protocol.Uncached:
		family.publishedAt = 0 // the open crossed the slot, or that has been overwritten
		s.publishFamily(family, family.state)
	case len(d.unnamed) < dataAfter && (len(d.unnamed) == 0 || !s.declared(name)):
		if !slices.Contains(d.unnamed, name) {
			d.unnamed = append(d.unnamed, name)
		}
	case !family.inspecting:
		if f := s.catalog.file(name); f.task == nil {
			family.inspecting = true
			s.start(f, cause{inspect: true})
		}
	}
}
