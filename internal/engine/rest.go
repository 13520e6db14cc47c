package engine

import (
	"time"

	"gofetch/internal/protocol"
)

const (
	// The engine rests once restAfter files in a row were local and in memory, and none was cold for calmTime.
	restAfter = 96
	calmTime  = 3 * time.Second
)

// rest tracks whether there is anything to gain. While the engine rests, the job sends no plans
// and no events, and only counts whether each file that it opens was in memory.
type rest struct {
	warmInARow   int
	coldAt       int64
	hits, misses int64 // the job's counts at the last tick
}

func (e *Engine) considerResting(r *outcome) {
	now := protocol.Now()
	switch {
	case r.warm:
		e.rest.warmInARow++
	case r.bytes > 0 || r.family == protocol.Data:
		e.wake(now)
	}
	if e.rest.warmInARow < restAfter || e.rest.coldAt != 0 && now-e.rest.coldAt < int64(calmTime) {
		return
	}
	e.rest.warmInARow = 0
	e.board.Resting.Store(1)
	e.dropGuesses()
	for _, p := range e.plans {
		e.dropPlan(p)
	}
}

func (e *Engine) considerWaking(now int64) {
	hits, misses := e.counters.LocalHits.Load(), e.counters.LocalMisses.Load()
	if 100*(misses-e.rest.misses) > hits-e.rest.hits {
		e.wake(now)
	}
	e.rest.hits, e.rest.misses = hits, misses
}

func (e *Engine) wake(now int64) {
	e.rest.warmInARow, e.rest.coldAt = 0, now
	e.board.Resting.Store(0)
}
