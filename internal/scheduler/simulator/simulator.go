// Package simulator runs the real scheduler against models of a source, a cache and a job, in virtual time.
// A run is a function of its Workload alone. It checks the scheduler's invariants after each step, and the
// promises as the job meets them (checks.go). docs/scheduler.md says what is modelled and what is not.
package simulator

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"gofetch/internal/diagnose/advise"
	"gofetch/internal/source/cost"
	"gofetch/internal/stats"
)

// longest ends a run that would otherwise go on for ever.
const longest = time.Hour

// Result describes one run, up to the end of the job.
type Result struct {
	Time time.Duration
	Traffic
	// Of the job's Opens, AtSource went to the mount and Stale got an old copy. Errors are the failed reads in the batches that its loop got.
	Opens, AtSource, Stale, Errors int
	// LongestWait is that for an answer of the engine's.
	LongestWait time.Duration
	// Depth, InFlight and Window are the highest that they were. InFlight leaves out what the job asked for.
	Depth, InFlight int
	Window          Bytes
	Evictions       int
	Notes           []string
	// Gain is what the summary would claim, or 0, and Costs what that rests on.
	Gain  float64
	Costs cost.Costs
}

// Comparison is a workload run plainly and under GoFetch.
type Comparison struct {
	Workload      Workload
	Plain, Served Result
}

// Compare runs a workload both ways, and returns the first rule that the scheduler broke. Harm judges the results.
// Unless log is nil, it gets a line for each of the scheduler's steps.
func Compare(w Workload, log io.Writer) (c Comparison, err error) {
	c.Workload = w
	if c.Plain, err = run(w, false, nil); err == nil {
		c.Served, err = run(w, true, log)
	}
	return c, err
}

// world is one run.
type world struct {
	Workload
	clock   *clock
	storage *storage
	// engine and account are nil in a plain run.
	engine  *engine
	account *account
	log     io.Writer

	main, lastPID int32
	lastPlan      int64
	// endedAt is when the job did, or 0.
	endedAt int64
	result  Result
	err     error
}

func run(workload Workload, served bool, log io.Writer) (result Result, err error) {
	w := &world{Workload: workload, clock: newClock(), log: log}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("at %v: panic: %v", w.clock.since(boot), cause)
		}
	}()
	w.storage = newStorage(&w.Workload, w.clock)
	if served {
		w.engine = newEngine(w)
		w.engine.tick()
		w.account = newAccount(w, workload.storedCosts())
	}
	for i := range w.Datasets {
		if d := &w.Datasets[i]; d.Changes > 0 {
			draw := rand.New(rand.NewPCG(uint64(i), uint64(w.Machine.Seed)))
			w.clock.spawn(func(p *process) { w.storage.keepChanging(p, d, draw, func() bool { return w.endedAt == 0 }) })
		}
	}
	w.clock.spawn(func(p *process) {
		w.runJob(p)
		w.endedAt, result = w.clock.now, w.result
		result.Time, result.Traffic = w.clock.since(boot), w.storage.traffic
		if a := w.account; a != nil {
			a.tick()
			job := stats.JobTotals{Seconds: a.totals.Job, SavedSeconds: a.totals.Saved, UnpricedSeconds: a.totals.Unpriced}
			result.Gain, result.Costs = advise.Judge(stats.Status{Totals: stats.Totals{Job: job}}).JobGain, a.source.Costs
		}
	})
	w.clock.run(func() bool { return w.err != nil || w.clock.since(boot) > longest })
	if w.endedAt == 0 || w.clock.since(boot) > longest {
		w.fault("the run never ended")
	}
	return result, w.err
}

// storedCosts are those that the job measured which left the copies, if there are any.
func (w Workload) storedCosts() cost.Costs {
	if !slices.ContainsFunc(w.Datasets, func(d Dataset) bool { return d.Cached }) {
		return cost.Costs{}
	}
	w.Datasets = slices.Clone(w.Datasets)
	for i := range w.Datasets {
		w.Datasets[i].Cached = false
	}
	earlier, _ := run(w, true, nil) // it is not the run that is judged
	return earlier.Costs
}
