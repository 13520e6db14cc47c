package scheduler

import (
	"errors"
	"fmt"
	"slices"

	"gofetch/internal/fetch"
)

// tally is what a file's counts should be, found by walking all that can hold it.
type tally struct {
	holders                  holders
	coming, openUses, graces int32
}

// Check recounts the state, and returns what is inconsistent. It takes time in proportion to the state's size.
// alive says whether a process that owns a plan has yet to be reported gone.
func (s *Scheduler) Check(alive func(pid int32) bool) error {
	var faults []error
	expect := func(ok bool, format string, values ...any) {
		if !ok && len(faults) < 8 {
			faults = append(faults, fmt.Errorf(format, values...))
		}
	}
	tallies, uses := s.tallyFiles(), 0
	for _, p := range s.plans.live {
		count := 0
		for _, u := range p.uses {
			if u.stage == started {
				count++
			}
		}
		uses += len(p.uses)
		expect(count == p.started, "plan %d has %d started uses, and counts %d", p.id, count, p.started)
		expect(p.owner == 0 || alive(p.owner), "plan %d has outlived its owner %d", p.id, p.owner)
	}
	expect(uses == s.plans.uses, "the plans have %d uses, and count %d", uses, s.plans.uses)

	var window int64
	for f, want := range tallies {
		window += f.charge
		want.holders.ask = f.holders.ask
		if got := (tally{f.holders, f.coming, f.openUses, f.graces}); got != *want {
			expect(false, "%s counts %+v, and has %+v", f.path, got, *want)
		}
		held := f.holders.count() > 0
		if !held && f.charge != 0 || f.known.leased && !held && f.task == nil {
			expect(false, "%s has a charge of %d or a lease, and no holder", f.path, f.charge)
		}
		if f.holders.ask && f.graces == 0 || f.askedAt != 0 && (f.task == nil || !f.holders.ask) {
			expect(false, "nothing will end the job's wait or hold for %s", f.path)
		}
	}
	expect(window == s.catalog.window, "the window is %d, and its charges add up to %d", s.catalog.window, window)
	load := 0
	for _, from := range s.sources.byName {
		load += from.load
	}
	expect(load >= s.tasks.inFlight && s.tasks.inFlight >= len(s.tasks.large), "%d fetches in flight weigh %d", s.tasks.inFlight, load)
	return errors.Join(faults...)
}

func (s *Scheduler) tallyFiles() map[*file]*tally {
	tallies := make(map[*file]*tally, len(s.catalog.files))
	all := make([]tally, 0, len(s.catalog.files))
	of := func(f *file) *tally {
		if tallies[f] == nil {
			all = append(all, tally{})
			tallies[f] = &all[len(all)-1]
		}
		return tallies[f]
	}
	for _, f := range s.catalog.files {
		of(f)
	}
	for _, p := range s.plans.live {
		for _, u := range p.uses {
			t := of(u.file)
			switch u.stage {
			case waiting:
				t.coming++
			case started:
				t.coming++
				t.holders.uses++
			case opened:
				t.openUses++
			}
		}
	}
	for _, g := range s.guesses.held {
		of(g.file).holders.guesses++
	}
	for _, g := range s.graces {
		of(g.file).graces++
	}
	return tallies
}

// Leases returns the leases that the scheduler holds, by their serials.
func (s *Scheduler) Leases() (leases []fetch.Lease) {
	for _, f := range s.catalog.files {
		if f.known.leased {
			leases = append(leases, f.known.lease)
		}
	}
	slices.SortFunc(leases, func(a, b fetch.Lease) int { return int(a.Serial - b.Serial) })
	return leases
}

// Ready reports whether a file's copy is leased with no fetch in flight, and its size.
func (s *Scheduler) Ready(name string) (size int64, ready bool) {
	f := s.catalog.files[name]
	if f == nil {
		return 0, false
	}
	return f.size(), f.known.leased && f.task == nil
}
