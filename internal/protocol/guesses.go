package protocol

import "sync/atomic"

// The bits of GuessCounters.Mode, which tell the job what to report.
const (
	Tracing = 1 << iota
	Guessing
	NoPlans
)

// GuessCounters count what the learned predictors and the trace have done.
type GuessCounters struct {
	// Mode is set before the job starts.
	Mode atomic.Int64
	// Ready is set once an engine will see its work through when it is told to stop.
	Ready atomic.Int64
	// Watched counts the opens of files that nothing had named as data.
	Watched                 atomic.Int64
	Markov, GRU             PredictorCounters
	WastedBytes             atomic.Int64
	Traced, TracesDiscarded atomic.Int64
}

// PredictorCounters count the files that were fetched on one predictor's word, once their fate is known.
type PredictorCounters struct{ Right, Wrong atomic.Int64 }

// GuessTotals are GuessCounters as reports give them.
type GuessTotals struct {
	Markov          PredictorTotals `json:"markov"`
	GRU             PredictorTotals `json:"gru"`
	WastedBytes     int64           `json:"wasted_bytes"`
	Watched         int64           `json:"watched"`
	Traced          int64           `json:"traced"`
	TracesDiscarded int64           `json:"traces_discarded"`
}

// PredictorTotals are PredictorCounters as reports give them.
type PredictorTotals struct {
	Right    int64   `json:"right"`
	Wrong    int64   `json:"wrong"`
	Accuracy float64 `json:"accuracy"`
}

func (c *GuessCounters) totals() GuessTotals {
	return GuessTotals{
		Markov:      PredictorTotals{Right: c.Markov.Right.Load(), Wrong: c.Markov.Wrong.Load()},
		GRU:         PredictorTotals{Right: c.GRU.Right.Load(), Wrong: c.GRU.Wrong.Load()},
		Watched:     c.Watched.Load(),
		WastedBytes: c.WastedBytes.Load(), Traced: c.Traced.Load(), TracesDiscarded: c.TracesDiscarded.Load(),
	}
}

func (t GuessTotals) since(old GuessTotals) GuessTotals {
	return GuessTotals{
		Markov: t.Markov.since(old.Markov), GRU: t.GRU.since(old.GRU), Watched: t.Watched - old.Watched,
		WastedBytes: t.WastedBytes - old.WastedBytes, Traced: t.Traced - old.Traced, TracesDiscarded: t.TracesDiscarded - old.TracesDiscarded,
	}
}

func (t PredictorTotals) since(old PredictorTotals) PredictorTotals {
	d := PredictorTotals{Right: t.Right - old.Right, Wrong: t.Wrong - old.Wrong}
	if d.Right > 0 {
		d.Accuracy = float64(d.Right) / float64(d.Right+d.Wrong)
	}
	return d
}
