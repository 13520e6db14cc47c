package scheduler

import (
	"slices"
	"time"

	"gofetch/internal/fetch"
)

const (
	// The engine rests once restAfter files in a row were local and in memory, if the cold ones before them
	// were too few to matter or came more than calmTime ago.
	restAfter = 96
	calmTime  = 3 * time.Second
	// awakeCost is about what the job pays for each file while the engine is awake, and wakeCost what it pays to plan again.
	awakeCost = 40 * time.Microsecond
	wakeCost  = 50 * time.Millisecond
	// firstColdCost stands for the time of a cold local read until one has been timed.
	firstColdCost = 4 * time.Millisecond
)

// rest tracks whether there is anything to gain. While the engine rests, the job sends no plans
// and no events, and only counts whether each file that it opens was in memory.
type rest struct {
	resting    bool
	warmInARow int
	coldAt     int64
	// gain is the time that the cold files of late have taken, less the cost of being awake for the others.
	gain     time.Duration
	coldCost time.Duration
}

func (r *rest) add(gain time.Duration) { r.gain = min(max(r.gain+gain, 0), calmTime) }

func (s *Scheduler) considerResting(t *Task, r *fetch.Result) {
	switch {
	case r.Remote && r.Outcome != fetch.Absent:
		s.wake(calmTime)
	case r.SourceBytes > 0:
		took := s.since(t.Began)
		s.rest.coldCost += (took - s.rest.coldCost) / 8
		s.wake(took)
	case r.Outcome == fetch.Warmed:
		s.rest.warmInARow++
		s.rest.add(-awakeCost)
	}
	if s.rest.warmInARow < restAfter || s.rest.gain > 0 && s.since(s.rest.coldAt) < calmTime {
		return
	}
	s.rest.warmInARow = 0
	// A remote epoch may only have paused, as it does for a validation on local files.
	if slices.ContainsFunc(s.plans.live, func(p *plan) bool { return p.remote && len(p.uses) > 0 }) {
		return
	}
	s.rest.resting, s.rest.gain = true, 0
	s.dropGuesses()
	for len(s.plans.live) > 0 {
		s.withdrawPlan(s.plans.live[0])
	}
}

// considerWaking compares the job's counts with those of the last tick.
func (s *Scheduler) considerWaking(now Tick) {
	if !s.rest.resting {
		return
	}
	hits, misses := now.LocalHits-s.host.LocalHits, now.LocalMisses-s.host.LocalMisses
	s.rest.add(time.Duration(misses)*s.rest.coldCost - time.Duration(hits)*awakeCost)
	// A job that opens few files pays next to nothing for the engine, and they may be large ones.
	if s.rest.gain > wakeCost || misses > hits {
		s.wake(wakeCost)
	}
}

// wake takes the time that the job would have waited, or has, for a file that was not in memory.
func (s *Scheduler) wake(waited time.Duration) {
	if s.rest.resting {
		s.out.Replan = true
	}
	s.rest.resting, s.rest.warmInARow, s.rest.coldAt = false, 0, s.at.Now
	s.rest.add(waited)
}
