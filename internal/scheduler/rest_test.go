package scheduler

import (
	"testing"
	"time"

	"gofetch/internal/fetch"
)

// loads has so many local files looked at, each of which takes this long to read, or is in memory if that is 0.
func (s *stepped) loads(count int, took time.Duration) {
	result := fetch.Result{Outcome: fetch.Warmed}
	if took > 0 {
		result.SourceBytes = 1000
	}
	s.out = &Actions{}
	for range count {
		s.considerResting(&Task{Began: s.now - int64(took)}, &result)
	}
}

// staysAtRest reports whether the engine rests through 100 ticks, in each of which the job counts these opens.
func (s *stepped) staysAtRest(hits, misses int64) bool {
	for range 100 {
		s.now += int64(TickEvery)
		s.give(Tick{LocalHits: s.host.LocalHits + hits, LocalMisses: s.host.LocalMisses + misses})
	}
	return s.Status().Resting
}

func TestColdLocalFilesKeepTheEngineAwakeOnlyForWhatTheyCost(t *testing.T) {
	for took, rests := range map[time.Duration]bool{200 * time.Microsecond: true, 20 * time.Millisecond: false} {
		s := newStepped()
		s.loads(3, took)
		if s.loads(restAfter, 0); s.Status().Resting != rests {
			t.Errorf("after three reads of %v: resting is %v", took, !rests)
		}
		s.wait(calmTime)
		if s.loads(restAfter, 0); !s.Status().Resting {
			t.Errorf("it is still awake long after three reads of %v", took)
		}
	}
}

func TestARestingEngineWakesOnceColdFilesCostMoreThanItWould(t *testing.T) {
	for _, c := range []struct {
		name         string
		coldRead     time.Duration
		hits, misses int64
		rests        bool
	}{
		{"a few on a fast disk", 200 * time.Microsecond, 350, 7, true},
		{"a few on a slow disk", 10 * time.Millisecond, 350, 7, false},
		{"half on a fast disk", 200 * time.Microsecond, 175, 175, false},
		{"all of a job's few opens", 200 * time.Microsecond, 0, 1, false},
	} {
		s := newStepped()
		s.loads(32, c.coldRead)
		s.wait(calmTime)
		if s.loads(restAfter, 0); !s.Status().Resting || s.staysAtRest(c.hits, c.misses) != c.rests {
			t.Errorf("%s: resting is %v", c.name, s.Status().Resting)
		}
	}
}
