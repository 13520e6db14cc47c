package scheduler

import (
	"slices"
	"time"

	"gofetch/internal/fetch"
)

const (
	// The engine rests once restAfter files in a row were local and in memory, and none was cold for calmTime.
	restAfter = 96
	calmTime  = 3 * time.Second
)

// rest tracks whether there is anything to gain. While the engine rests, the job sends no plans
// and no events, and only counts whether each file that it opens was in memory.
type rest struct {
	resting    bool
	warmInARow int
	coldAt     int64
}

func (s *Scheduler) considerResting(r *fetch.Result) {
	switch {
	case r.SourceBytes > 0 || r.Remote && r.Outcome != fetch.Absent:
		s.wake()
	case r.Outcome == fetch.Warmed:
		s.rest.warmInARow++
	}
	if s.rest.warmInARow < restAfter || s.rest.coldAt != 0 && s.since(s.rest.coldAt) < calmTime {
		return
	}
	s.rest.warmInARow = 0
	// A remote epoch may only have paused, as it does for a validation on local files.
	if slices.ContainsFunc(s.plans.live, func(p *plan) bool { return p.remote && len(p.uses) > 0 }) {
		return
	}
	s.rest.resting = true
	s.dropGuesses()
	for len(s.plans.live) > 0 {
		s.withdrawPlan(s.plans.live[0])
	}
}

// considerWaking compares the job's counts with those of the last tick.
func (s *Scheduler) considerWaking(now Tick) {
	if 100*(now.LocalMisses-s.host.LocalMisses) > now.LocalHits-s.host.LocalHits {
		s.wake()
	}
}

func (s *Scheduler) wake() {
	if s.rest.resting {
		s.out.Replan = true
	}
	s.rest = rest{coldAt: s.at.Now}
}
