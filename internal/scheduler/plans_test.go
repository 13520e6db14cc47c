package scheduler

import (
	"fmt"
	"hash/fnv"
	"testing"
	"time"

	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

// stepped is a scheduler whose fetches never end.
type stepped struct {
	*Scheduler
	now int64
}

func newStepped() *stepped {
	key := func(name string) protocol.Key {
		hash := fnv.New64a()
		hash.Write([]byte(name))
		return protocol.Key{Low: hash.Sum64()}
	}
	s := &stepped{Scheduler: New(Options{KeyOf: key, FamilyOf: key, MaxInflight: 8, Revalidate: time.Minute, Plans: true}), now: int64(time.Hour)}
	s.wait(TickEvery)
	return s
}

func (s *stepped) give(input Input) { s.Step(Moment{Now: s.now}, input, &Actions{}) }

func (s *stepped) wait(d time.Duration) {
	s.now += int64(d)
	s.give(Tick{MemoryBudget: 1 << 30, CacheBudget: 1 << 30})
}

// plan sends an epoch of ten batches, each of one file.
func (s *stepped) plan(id int64, loader, folder string) *plan {
	m := protocol.Message{Plan: id, Loader: loader, Kind: protocol.Ordered, End: 10}
	for batch := range m.End {
		m.Entries = append(m.Entries, protocol.Entry{Path: fmt.Sprint(folder, "/", batch), Batch: batch})
	}
	s.give(Planned{m})
	return s.plans.withID(id)
}

func (s *stepped) stopAfter(id, batches int64) {
	s.give(Received{Plan: id, Batches: batches})
	s.give(PlanEnded{Plan: id})
}

func TestALoaderInheritsOnlyItsOwnHistory(t *testing.T) {
	s := newStepped()
	s.plan(1, "loader", "/data/val")
	s.stopAfter(1, 2)
	if p := s.plan(2, "loader", "/data/val"); p.horizon() != 2 {
		t.Errorf("a loader that stopped after two files has a horizon of %d", p.horizon())
	}
	s.stopAfter(2, 2)
	if p := s.plan(3, "loader", "/data/train"); p.root != "/data/train" || p.horizon() < 10 {
		t.Errorf("another loader of that name has the root %s and a horizon of %d", p.root, p.horizon())
	}
}

func TestFinishedPlansEndAndUndoASanityChecksHorizon(t *testing.T) {
	s := newStepped()
	s.plan(1, "sanity check", "/data/val")
	s.stopAfter(1, 2)
	s.plan(2, "first", "/data/val")
	s.stopAfter(2, 10)
	if p := s.plan(3, "second", "/data/val"); p.horizon() != wholePass {
		t.Errorf("the horizon is %d after a whole epoch", p.horizon())
	}
	s.stopAfter(3, 10)
	if s.wait(2 * time.Second); len(s.plans.live) != 0 {
		t.Errorf("%d finished plans are live", len(s.plans.live))
	}
}

func TestAFileThatIsForgottenAndComesBackCountsOnce(t *testing.T) {
	c := newStepped().catalog
	kept := c.file("/data/kept")
	kept.graces++
	for range 300 {
		c.file("/data/other")
		c.limit = 0
		c.forget()
	}
	if files := kept.family.dataset.files; files != 2 {
		t.Errorf("the dataset counts %d files", files)
	}
}

func TestAPathThatWasOnlyLookedUpLeavesNoRecord(t *testing.T) {
	s := newStepped()
	var out Actions
	s.Step(Moment{Now: s.now}, Asked{Path: "/tmp/scratch", Began: s.now, Lookup: true}, &out)
	s.give(Fetched{Task: out.Start[0], Result: fetch.Result{Outcome: fetch.Absent}})
	if s.wait(2 * graceTime); len(s.catalog.files) != 0 {
		t.Errorf("%d records are left", len(s.catalog.files))
	}
}

func TestAWideStreamKeepsTheFilesThatItsReaderHasOvertaken(t *testing.T) {
	for width, want := range map[int]struct{ retired, horizon int }{0: {3, 15}, 4: {0, 8}} {
		s := newStepped()
		m := protocol.Message{Plan: 1, Loader: "shards", Kind: protocol.Stream, Width: width}
		for i := range 32 {
			m.Entries = append(m.Entries, protocol.Entry{Path: fmt.Sprint("/data/", i)})
		}
		s.give(Planned{m})
		p := s.plans.withID(1)
		p.size = 1 << 30
		s.give(Opened{Path: "/data/3"})
		if p.retired != want.retired || p.horizon() != want.horizon {
			t.Errorf("at width %d, %d files are retired and the horizon is %d", width, p.retired, p.horizon())
		}
	}
}

func TestAStreamOfSmallFilesLeapsOnlyAfterManyOpensThere(t *testing.T) {
	s := newStepped()
	m := protocol.Message{Plan: 1, Loader: "files", Kind: protocol.Stream}
	for i := range 1000 {
		m.Entries = append(m.Entries, protocol.Entry{Path: fmt.Sprint("/data/", i)})
	}
	s.give(Planned{m})
	p := s.plans.withID(1)
	p.size = 4096
	open := func(from, count, stride int) {
		for i := range count {
			s.give(Opened{Path: fmt.Sprint("/data/", from+i*stride)})
		}
	}
	open(0, 10, 1)
	open(300, 8, 1)
	open(10, 1, 1)
	for range 3 {
		open(200, 8, 100)
	}
	if p.reached != 11 {
		t.Errorf("other reads have moved the plan to %d", p.reached)
	}
	if open(60, 4, 50); p.retired != 11 {
		t.Errorf("a few other reads, each near the last, have passed the uses up to %d", p.retired)
	}
	if open(400, leapAfter, 1); p.reached != 400+leapAfter {
		t.Errorf("the plan is at %d after its reader has skipped to 400", p.reached)
	}
}
