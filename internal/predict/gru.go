package predict

import (
	"slices"

	"gofetch/internal/ml/nn"
)

// network is one stream's run of a Model. python/gofetch/training/gru.py must compute the same.
type network struct {
	*Model
	input, scratch, query, judged []float32
}

func (m *Model) network() network {
	return network{m, make([]float32, m.width+workerWidth+StepFeatures), make([]float32, 6*m.cell.Hidden), make([]float32, m.ask.Out), make([]float32, judgeWidth)}
}

// Row is the row of the embeddings that stands for an item: 0 for one that the model has never seen.
// Files share rows when there are more of them, which keeps a model's size bounded.
func Row(id ID, items, rows int) int {
	if id == 0 || int(id) > items {
		return 0
	}
	return 1 + int(id-1)%(rows-1)
}

func (n *network) row(of []float32, id ID) []float32 {
	return of[Row(id, n.items, n.rows)*n.width:][:n.width]
}

func (n *network) step(state []float32, in Input) {
	at := copy(n.input, n.row(n.reading, in.ID))
	at += copy(n.input[at:], n.workers[in.Worker*workerWidth:][:workerWidth])
	copy(n.input[at:], in.Features[:])
	n.cell.Step(state, n.input, n.scratch)
}

// logits scores each candidate, and after them the chance that none of them comes.
func (n *network) logits(state []float32, list *Shortlist, logits []float32) []float32 {
	query := n.ask.Apply(n.query, state)
	var features [CandidateFeatures]float32
	var score [1]float32
	for i := range list.Len {
		for f, value := range list.Features[i] {
			features[f] = float32(value) / 255
		}
		for h, value := range n.describe.Apply(n.judged, features[:]) {
			n.judged[h] = max(value+query[n.width+h], 0)
		}
		logits = append(logits, nn.Dot(query[:n.width], n.row(n.expecting, list.IDs[i]))+n.judge.Apply(score[:], n.judged)[0])
	}
	return append(logits, query[n.width+judgeWidth])
}

// gru expects the candidate that its network ranks first.
type gru struct {
	network
	catalog        *catalog
	experience     *experience
	worker         int32
	real, imagined struct {
		past  past
		state []float32
	}
	list   Shortlist
	chance [Candidates + 1]float32
}

func newGRU(m *Model, c *catalog, e *experience) *gru {
	g := &gru{network: m.network(), catalog: c, experience: e}
	g.real.state, g.imagined.state = make([]float32, m.cell.Hidden), make([]float32, m.cell.Hidden)
	return g
}

func (g *gru) read(s *step) {
	g.experience.learn(&g.real.past, s.id)
	g.worker = s.worker
	g.step(g.real.state, inputOf(g.catalog, s.id, s.worker, s.pause))
}

func (g *gru) rewind() {
	g.imagined.past = g.real.past
	copy(g.imagined.state, g.real.state)
}

func (g *gru) next() (ID, float32) {
	if g.experience.shortlist(&g.imagined.past, &g.list); g.list.Len == 0 {
		return 0, 0
	}
	chance := g.logits(g.imagined.state, &g.list, g.chance[:0])
	nn.Softmax(chance)
	best := max(slices.Index(chance, slices.Max(chance[:g.list.Len])), 0)
	id := g.list.IDs[best]
	g.imagined.past.add(id)
	g.step(g.imagined.state, inputOf(g.catalog, id, g.worker, 0))
	return id, chance[best]
}
