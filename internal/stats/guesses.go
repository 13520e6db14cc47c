package stats

import "gofetch/internal/protocol"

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

func guesses(c *protocol.GuessCounters) GuessTotals {
	return GuessTotals{
		Markov:      PredictorTotals{Right: c.Markov.Right.Load(), Wrong: c.Markov.Wrong.Load()},
		GRU:         PredictorTotals{Right: c.GRU.Right.Load(), Wrong: c.GRU.Wrong.Load()},
		Watched:     c.Watched.Load(),
		WastedBytes: c.WastedBytes.Load(), Traced: c.Traced.Load(), TracesDiscarded: c.TracesDiscarded.Load(),
	}
}

func (t *PredictorTotals) rate() { t.Accuracy = Ratio(t.Right, t.Right+t.Wrong) }
