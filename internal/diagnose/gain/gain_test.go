package gain

import (
	"cmp"
	"fmt"
	"math"
	"testing"
	"time"

	"gofetch/internal/source/cost"
)

const (
	began     = time.Hour
	steps     = 100
	step      = 100 * time.Millisecond
	loop      = 1
	readsCost = 0.05
)

// job takes 100 steps of 0.1 s. In each its readers open some files from copies, which would have taken 50 ms each.
type job struct {
	readers []Thread
	// each is a reader's opens in a step, and files how many there are if it is not 0.
	each, files int
	role        Role
	// awaited says that the loop is idle while they read.
	awaited bool
	forgets bool
	memory  float64
	// engineWait is the loop's in a step.
	engineWait float64
}

func (j job) run() (Totals, *Model) {
	m, opened := New(), 0
	source := &Source{Costs: cost.Costs{Reads: []cost.Point{{Bytes: 1e5, Seconds: readsCost}}, Forgets: &j.forgets}}
	var totals Totals
	for i := range steps {
		now, done := began+time.Duration(i)*step, float64(i+1)
		for _, reader := range j.readers {
			for range j.each {
				if opened++; j.files > 0 {
					opened %= j.files
				}
				name := fmt.Sprint("/data/", opened%7, "/", opened, ".jpg")
				m.LookedUp(name, source, 1e5, 0)
				m.Opened(Call{Thread: reader, At: now, Path: name, Source: source}, FromCopy, false)
			}
		}
		totals = m.Tick(Tick{Now: now + step, Memory: cmp.Or(j.memory, 1e15), Read: func(pid int32) (Process, bool) {
			p := Process{Began: began, Role: j.role, Parent: loop}
			if pid == loop {
				p.Role, p.Engine[mainThread] = Program, done*j.engineWait
				if j.readers[0].ID != j.readers[0].PID {
					p.Calls[otherThreads] = done
				}
			} else if p.Calls[mainThread] = done; j.role != Program {
				p.Idle = done * step.Seconds()
			}
			if j.awaited {
				p.Awaited = p.Calls
			}
			return p, true
		}})
	}
	return totals, m
}

func TestSparedRequestsAreSetAgainstTheSlack(t *testing.T) {
	main, threads, processes := []Thread{{loop, loop}}, []Thread{{loop, 2}, {loop, 3}}, []Thread{{2, 2}, {3, 3}}
	for name, c := range map[string]struct {
		job
		saved float64
	}{
		"the loop itself has none":                 {job{readers: main, each: 1}, 5},
		"workers with time to spare":               {job{readers: processes, each: 1, role: Worker}, 0},
		"workers that would fall behind":           {job{readers: processes, each: 6, role: Worker}, 20},
		"threads that work ahead":                  {job{readers: threads, each: 6}, 20},
		"threads that are waited for":              {job{readers: threads, each: 6, awaited: true}, 30},
		"processes that are waited for":            {job{readers: processes, each: 1, role: Helper, awaited: true}, 5},
		"ranks side by side":                       {job{readers: processes, each: 2, role: Program}, 10},
		"later epochs would have been in memory":   {job{readers: main, each: 4, files: 100}, 5},
		"unless the mount forgets pages":           {job{readers: main, each: 4, files: 100, forgets: true}, 20},
		"or memory is too small":                   {job{readers: main, each: 4, files: 100, memory: 5e6}, 20},
		"waits for the engine can outweigh a gain": {job{readers: main, each: 1, engineWait: 0.08}, -3},
	} {
		if got, _ := c.run(); math.Abs(got.Saved-c.saved) > 0.1 || math.Abs(got.Job-10) > 1e-6 || got.Unpriced != 0 {
			t.Errorf("%s: %+v, and %g s were saved", name, got, c.saved)
		}
	}
}

func TestAShareOfManyFilesStandsForAll(t *testing.T) {
	got, m := job{readers: []Thread{{loop, loop}}, each: 3000, files: 150_000}.run()
	if want := 150_000 * readsCost; math.Abs(got.Saved/want-1) > 0.03 || len(m.byKey) > mostFiles {
		t.Errorf("%g s were saved and not %g, with %d records", got.Saved, want, len(m.byKey))
	}
	if d := m.Datasets(); len(d) != 1 || d[0].Folder != "/data/" || d[0].Served != 300_000 {
		t.Errorf("%+v", d)
	}
}

func TestALargeFileThatWasLeftAloneIsNeitherGainNorLoss(t *testing.T) {
	m, source := New(), &Source{Costs: cost.Costs{Reads: []cost.Point{{Bytes: 1e5, Seconds: readsCost}}}}
	m.Used(Call{Thread: Thread{loop, loop}, At: began, Path: "/big", Source: source}, Use{Size: 1e10, Bytes: 1e6, Runs: 100, Took: 0.3})
	got := m.Tick(Tick{Now: began + time.Second, Memory: 1e9, Read: func(int32) (Process, bool) { return Process{Began: began}, true }})
	if got.Saved != 0 || m.Datasets()[0].MissedBytes != 1e6 {
		t.Errorf("%+v, %+v", got, m.Datasets())
	}
}

func TestAFileInAFolderOfItsOwnSparesThatFoldersLookupToo(t *testing.T) {
	m, source := New(), &Source{Costs: cost.Costs{Lookup: 0.01, Reads: []cost.Point{{Bytes: 1e5, Seconds: readsCost}}}}
	m.LookedUp("/data/c/7/0/0", source, 1e5, 3)
	m.Opened(Call{Thread: Thread{loop, loop}, At: began, Path: "/data/c/7/0/0", Source: source}, FromCopy, false)
	totals := m.Tick(Tick{Now: began + step, Memory: 1e15, Read: func(int32) (Process, bool) { return Process{Began: began}, true }})
	if math.Abs(totals.Saved-(readsCost+0.03)) > 1e-6 {
		t.Errorf("%.3f s were saved", totals.Saved)
	}
}
