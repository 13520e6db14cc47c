package scheduler

import (
	"path"
	"slices"
	"strings"
	"time"

	"gofetch/internal/protocol"
)

const (
	// siblingsPlan is the id of the background plans that the scheduler makes itself.
	siblingsPlan = -1
	// siblingsPerMiss bounds the waste where the job needs only a few of a folder's files.
	siblingsPerMiss = 64
	// siblingsAfter is how many reads of a job with no loader are left to the predictors.
	siblingsAfter = 32
	// A background plan that has had no credit for heldBackAfter gets a note.
	heldBackAfter = 2 * time.Second
)

// siblings is the state of fetching a family for the sake of its files that were read cold with no plan.
type siblings struct {
	misses, allowed int
	// count is the number of its files, once they have been listed.
	count           int
	listing, listed bool
	// names have not yet been planned.
	names []string
}

// backgroundMayBegin reports whether a background plan may go on to a file.
func (s *Scheduler) backgroundMayBegin(f *file) bool {
	if f.isRange() {
		return true // the program has announced it
	}
	d := f.family.dataset
	return s.catalog.credit.allows(d, unordered) && (f.known.residence != large || d.usage.Known())
}

// endBackgroundUses retires a file's uses in background plans once it has been fetched, since no read will do so.
func (s *Scheduler) endBackgroundUses(f *file) {
	for {
		i := slices.IndexFunc(f.firstUses(), func(u *use) bool { return u.stage == started && u.plan.background() })
		if i < 0 {
			return
		}
		p := f.uses[i].plan
		f.uses[i].move(passed)
		for p.movedAt = s.at.Now; len(p.uses) > 0 && !p.uses[0].coming(); {
			s.plans.retireFirst(p)
		}
		s.releaseIfUnused(f)
	}
}

func (s *Scheduler) tickBackground(p *plan) {
	idle := s.since(p.movedAt)
	if u := p.nextWaiting(); u != nil && idle > heldBackAfter && !s.catalog.credit.allows(u.file.family.dataset, unordered) {
		s.noteOnce(u.file.family.dataset, guessesUnread)
	}
	if len(p.uses) == 0 || idle > idleAfter && p.started == 0 {
		s.dropPlan(p)
	}
}

// fetchSiblings is the fallback for a read that nothing predicted: the files beside it are fetched as room and credit allow.
func (s *Scheduler) fetchSiblings(f *file) {
	s.guesses.plansFail = true
	family, d := f.family, f.family.dataset
	if family.siblings == nil {
		family.siblings = &siblings{}
	}
	state := family.siblings
	state.misses++
	switch {
	case d.unguessed > siblingsAfter && !s.fits(family):
	case state.misses < 2 || s.plans.backgroundFull || d.usage.InPart() && f.size() > SmallSize:
	case !s.catalog.credit.allows(d, unordered):
		if a := &d.accounts[unordered]; a.balance < -debtLimit[unordered]/2 {
			s.noteOnce(d, guessesUnread)
		}
	case state.listed:
		state.allowed += siblingsPerMiss
		s.planSiblings(family)
	default:
		state.allowed += siblingsPerMiss
		if !state.listing {
			state.listing = true
			s.catalog.credit.add(&d.accounts[unordered], unordered, -requestCost)
			s.out.List = append(s.out.List, f.path)
		}
	}
}

// listed keeps a family's names in order, starting with the file that was read and wrapping round.
func (s *Scheduler) listed(in Listed) {
	family := s.catalog.family(in.Path)
	if family.siblings == nil {
		return
	}
	names := slices.DeleteFunc(in.Names, func(name string) bool {
		return strings.HasSuffix(name, "/") || path.Ext(name) != family.suffix
	})
	after, _ := slices.BinarySearch(names, path.Base(in.Path))
	state := family.siblings
	state.names, state.listed = slices.Concat(names[after:], names[:after]), true
	state.count = len(names)
	if family.dataset.unguessed <= siblingsAfter || s.fits(family) {
		state.allowed += siblingsPerMiss
		s.planSiblings(family)
	}
}

// fits reports whether the cache could hold a dataset whose folders are all like this one, as far as that has been listed.
func (s *Scheduler) fits(family *family) bool {
	d := family.dataset
	return int64(max(d.files, d.families*family.siblings.count))*int64(d.size) <= s.host.CacheBudget
}

func (s *Scheduler) planSiblings(family *family) {
	state := family.siblings
	m := protocol.Message{Loader: "siblings " + family.dataset.folder + " " + family.suffix, Plan: siblingsPlan, Kind: protocol.Background}
	p := s.plans.ofLoader(m.Loader)
	count := min(state.allowed, len(state.names))
	if count == 0 || p != nil && len(p.uses) > 64*siblingsPerMiss {
		return
	}
	for _, name := range state.names[:count] {
		entry := protocol.Entry{Path: family.folder + name}
		if f := s.catalog.files[entry.Path]; protocol.ValidPath(entry.Path) && (f == nil || f.reads == 0) {
			m.Entries = append(m.Entries, entry)
		}
	}
	state.allowed, state.names = state.allowed-count, state.names[count:]
	if p == nil {
		p = s.beginPlan(&m)
	}
	s.out.Notes = append(s.out.Notes, "some reads could not be predicted, so the files beside them were fetched as room allowed")
	s.extend(p, &m)
}
