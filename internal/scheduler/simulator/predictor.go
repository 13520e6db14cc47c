package simulator

import (
	"slices"

	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
)

// predictor names the files that follow each one that it sees, and never learns that it is wrong. That is left to the scheduler.
type predictor struct {
	opens   int
	lastID  uint32
	pending []guess
}

// guess is wrong unless its file is opened before the count of opens reaches until.
type guess struct {
	id     uint32
	object *object
	until  int
}

func (e *engine) predict(o *object) {
	p, ahead := &e.predictor, e.Machine.Guesses
	p.opens++
	p.pending = slices.DeleteFunc(p.pending, func(g guess) bool {
		over := g.object == o || p.opens >= g.until
		if over {
			e.send(ringDelay, scheduler.Judged{ID: g.id, Right: g.object == o})
		}
		return over
	})
	later := e.storage.datasets[o.dataset.Name][o.index+1:]
	for _, next := range later[:min(ahead, len(later))] {
		if !slices.ContainsFunc(p.pending, func(g guess) bool { return g.object == next }) {
			p.lastID++
			p.pending = append(p.pending, guess{p.lastID, next, p.opens + 4*ahead})
			e.send(ringDelay, scheduler.Guessed{ID: p.lastID, Entry: protocol.Entry{Path: next.path}, Confidence: 0.9})
		}
	}
}
