package predict

import (
	"os"
	"testing"
)

const benchFiles = 1_000_000

// BenchmarkMarkov is one prediction from an order of a million files.
func BenchmarkMarkov(b *testing.B) {
	m := markov{table: newSuccessors()}
	for id := range ID(benchFiles + 8) {
		m.read(&step{id: 1 + id%benchFiles})
	}
	for b.Loop() {
		if id, _ := m.next(); id == 0 {
			m.rewind()
		}
	}
}

// BenchmarkObserve is all the work for one access: learning, scoring, and a guess 128 files ahead.
func BenchmarkObserve(b *testing.B) {
	f, run, at := NewForecaster(defaults), alone(scrambled(benchFiles, 1)), 0
	for i := range run {
		f.Learn(&run[i])
	}
	for ; b.Loop(); at++ {
		f.Observe(&run[at%len(run)])
	}
}

// BenchmarkGRU is one step, with its ranking, of the model that GOFETCH_MODEL names.
func BenchmarkGRU(b *testing.B) {
	model, err := LoadModel(os.Getenv("GOFETCH_MODEL"))
	if err != nil {
		b.Skip("GOFETCH_MODEL names no model: ", err)
	}
	c := newCatalog()
	g := newGRU(model, c, model.recall(c))
	g.read(&step{id: 1})
	for b.Loop() {
		if id, _ := g.next(); id == 0 {
			g.rewind()
		}
	}
}
