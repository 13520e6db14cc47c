package scheduler

import (
	"time"

	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

// leastDiskWindow lets copies wait on disk when there is no memory to spare.
const leastDiskWindow = 256 << 20

// windowLimit is the most bytes to hold for reads to come.
func (s *Scheduler) windowLimit() int64 {
	room := s.host.MemoryBudget
	if s.host.CacheBudget > 0 && s.catalog.anyRemote {
		room = min(max(room, leastDiskWindow), s.host.CacheBudget)
	}
	return s.lead.Window(room)
}

// dispatch starts fetches while there is depth for them: for the plan that is least far ahead, then
// for guesses, and last for background plans. What the job is waiting for has been started already.
func (s *Scheduler) dispatch() {
	if s.plans.uses == 0 && s.guesses.waiting() == 0 {
		return
	}
	for limit := s.windowLimit(); ; {
		var best *plan
		for _, p := range s.plans.live {
			if s.wantsMore(p, limit) && s.mayStart(p.nextWaiting().file.family) && (best == nil || goesFirst(p, best)) {
				best = p
			}
		}
		switch {
		case (best == nil || best.background()) && s.guessIsDue(limit):
			s.beginGuess(limit)
		case best == nil:
			return
		default:
			s.beginUse(best.nextWaiting(), limit)
		}
	}
}

func goesFirst(p, other *plan) bool {
	if p.background() != other.background() {
		return other.background()
	}
	return p.started < other.started
}

func (s *Scheduler) wantsMore(p *plan, limit int64) bool {
	if p.asleep {
		return false
	}
	u := p.nextWaiting()
	switch {
	case u == nil || u.position >= p.horizon():
		return false
	case u.inNextEpoch() && (p.started >= s.lead.Distance()/4 || s.catalog.window >= limit/4):
		return false // there may be no next epoch
	case p.tries <= 0 && s.since(p.fullAt) < time.Second:
		return false
	case p.background() && !s.backgroundMayBegin(u.file):
		return false
	case p.started >= leastLead && (s.catalog.window+p.likelyCharge(u.file, limit)-u.file.charge > limit || p.started*max(s.plans.moving, 1) >= s.lead.Distance()):
		s.lead.atEdge = true
		return false
	case u.file.known.residence != large || u.file.task != nil || u.file.family.dataset.usage.InPart():
		return true
	case p.background():
		return s.mayCopyAhead(u.file.family, unordered)
	}
	return s.mayCopyAhead(u.file.family, expected)
}

// likelyCharge is what a file of the plan will take of the window.
func (p *plan) likelyCharge(f *file, limit int64) int64 {
	switch {
	case f.known.residence == large && f.family.dataset.usage.InPart() && p.ranges:
		return 0 // its ranges have entries of their own
	case f.known.check != nil || f.isRange():
		return chargeFor(f.size())
	case p.size > 0:
		return chargeFor(int64(p.size))
	case p.kind == protocol.Stream:
		return limit / leastLead
	}
	return max(limit/(2*unsizedLead), SmallSize) // a first fetch brings no more, and a source that hangs leaves others half
}

// priority lets the files that are needed soonest evict anything. ahead is how many are held before this one.
func (s *Scheduler) priority(ahead int) fetch.Priority {
	if ahead < leastLead || s.catalog.window < s.windowLimit()/4 {
		return fetch.Urgent
	}
	return fetch.Ahead
}

func (s *Scheduler) beginUse(u *use, limit int64) {
	p, f := u.plan, u.file
	why := cause{plan: p, priority: s.priority(p.started)}
	if p.background() {
		why.priority, why.guessed, why.tactic = fetch.Background, !f.isRange(), unordered
	}
	k := &f.known
	ready := f.holders.count() > 0 && (k.leased || k.residence == atSource || k.residence == notData)
	u.move(started)
	s.hold(f, p.likelyCharge(f, limit))
	switch {
	case f.task != nil:
		return
	case ready && k.residence == inCache && !p.background():
		s.publish(f, 0) // a plan's word may earn it more trust
	case !ready:
		p.tries--
		s.bring(f, why)
	}
	if f.task == nil {
		s.endBackgroundUses(f)
	}
}

// bring does whatever it takes to have a file ready for a read to come, if that pays.
func (s *Scheduler) bring(f *file, why cause) {
	switch {
	case f.isRange() && s.catalog.needless(f):
	case s.leftAlone(f):
		s.sendToSource(f)
	case s.sizeIsKnownLarge(f):
		s.copyIfItPays(f, why)
	case f.known.residence == inCache && f.damaged == 0 && s.checkServes(f):
		s.renew(f, why)
	default:
		s.start(f, why)
	}
}

// sizeIsKnownLarge reports whether a choice can be made for a file with no new look at it, or at the cache.
func (s *Scheduler) sizeIsKnownLarge(f *file) bool {
	return f.known.residence == large && s.since(f.known.checkedAt) < time.Minute
}

func (s *Scheduler) choose(f *file) Choice {
	d, stream := f.family.dataset, f.stream()
	return Choose(Situation{
		Streamed: stream != nil, Entire: f.entire && f.size() <= s.host.CacheBudget,
		Crowded: stream != nil && leastLead*int64(s.plans.streams())*f.size() > s.host.CacheBudget,
		Size:    f.size(), Usage: d.usage, Reads: int(f.reads), Coming: int(f.coming),
		Fits:    int64(d.files)*int64(d.size) <= s.host.CacheBudget,
		Waiting: f.askedAt != 0, OpenAtSource: f.sentToSource() || f.unreported > 0 && f.sourcePass == s.plans.begun+1,
		Spoiled:    d.spoiledAt != 0 && s.since(d.spoiledAt) < spoiledFor,
		Unnamed:    len(d.unnamed) > 0 && !d.planned,
		TrialFiles: d.trialFiles, TrialBytes: d.trialBytes, SlowSize: d.slowSize,
	})
}

// copyIfItPays acts on the choice for a large file.
func (s *Scheduler) copyIfItPays(f *file, why cause) {
	d, choice := f.family.dataset, s.choose(f)
	why.whole = true
	switch choice {
	case Trial:
		d.trialFiles++
		d.trialBytes += f.size()
		s.start(f, why)
	case Copy:
		if f.entire {
			why.priority = min(why.priority, fetch.Ahead) // a checkpoint is read once, and is not worth a running job's data
		}
		s.start(f, why)
	case CopyBehind:
		s.sendToSource(f)
		if s.depthLeft(f.family) && s.mayCopyAhead(f.family, expected) {
			if d.usage.InPart() && !why.guessed {
				s.catalog.credit.add(&d.accounts[expected], expected, -f.size())
			}
			why.behind, why.priority = true, min(why.priority, fetch.Ahead)
			s.start(f, why)
		}
	case StandAside:
		if d.usage.InPart() {
			s.noteOnce(d, readInPart)
		}
		if why.guess != nil || why.plan != nil && !why.plan.background() {
			s.guessEnds(f)
		}
		if f.askedAt != 0 || f.state != protocol.Source {
			s.sendToSource(f)
		}
	case Defer:
	}
}

// reconsider takes up again the planned files that were left alone under an earlier view of their dataset.
func (s *Scheduler) reconsider(d *dataset) {
	for _, p := range s.plans.live {
		s.requeue(p, func(f *file) bool { return f.family.dataset == d && f.known.residence == large && f.task == nil })
	}
}
