package predict

import (
	"math"

	"gofetch/internal/ml/nn"
)

// Limits on a model.
const (
	MaxRows      = 1 << 16
	MaxHidden    = 512
	historyLimit = 1 << 30 // bytes
)

const (
	modelFormat, modelVersion = "gofetch-gru", 1
	workerWidth, judgeWidth   = 4, 16
	// ProbeSteps is the length of the example that a model carries, with PyTorch's outputs for it.
	ProbeSteps = 32
)

// Model is a trained GRU, with the history from which its candidates come. Streams may share one.
type Model struct {
	items, rows, width          int
	reading, expecting, workers []float32
	cell                        nn.GRU
	ask, describe, judge        nn.Linear
	history                     []byte
}

// LoadModel reads a file from `gofetch train gru`, and runs none of its code.
func LoadModel(path string) (*Model, error) {
	file, err := nn.Open(path, modelFormat, modelVersion)
	if err != nil {
		return nil, err
	}
	m := &Model{items: file.Setting("items", HistoryLimit), rows: max(file.Setting("rows", MaxRows), 2), width: file.Setting("width", MaxHidden)}
	hidden := file.Setting("hidden", MaxHidden)
	m.reading, m.expecting = file.Tensor("reading.weight", m.rows, m.width), file.Tensor("expecting.weight", m.rows, m.width)
	m.workers = file.Tensor("workers.weight", Workers, workerWidth)
	m.cell = file.GRU("cell", m.width+workerWidth+StepFeatures, hidden)
	m.ask = file.Linear("ask", hidden, m.width+judgeWidth+1)
	m.describe, m.judge = file.Linear("describe", CandidateFeatures, judgeWidth), file.Linear("judge", judgeWidth, 1)
	m.history = file.Bytes("history", historyLimit)
	p := probe{
		inputs: file.Tensor("probe.inputs", ProbeSteps, 2+StepFeatures), candidates: file.Tensor("probe.candidates", ProbeSteps, Candidates),
		features: file.Tensor("probe.features", ProbeSteps, Candidates, CandidateFeatures), logits: file.Tensor("probe.logits", ProbeSteps, Candidates+1),
	}
	if file.Sound() {
		size := 0
		if err := readHistory(m.history, m.items, func(item Item) { size += len(item.Path) }, func(int, ID) {}); err != nil {
			file.Fail("its history is damaged: %w", err)
		} else if size > pathsLimit {
			file.Fail("its paths take more than %d bytes", pathsLimit)
		} else if !m.agrees(p) {
			file.Fail("it does not give the outputs here that it gave in PyTorch; train it again")
		}
	}
	if err := file.Close(); err != nil {
		return nil, err
	}
	return m, nil
}

type probe struct{ inputs, candidates, features, logits []float32 }

// agrees runs the probe, whose items are given by their rows.
func (m *Model) agrees(p probe) bool {
	n, state := m.network(), make([]float32, m.cell.Hidden)
	for at := range ProbeSteps {
		row := p.inputs[at*(2+StepFeatures):]
		n.step(state, Input{ID(row[0]), int32(min(max(row[1], 0), Workers-1)), [StepFeatures]float32(row[2:])})
		list := Shortlist{Len: Candidates}
		for i := range Candidates {
			list.IDs[i] = ID(p.candidates[at*Candidates+i])
			for f := range CandidateFeatures {
				list.Features[i][f] = uint8(p.features[(at*Candidates+i)*CandidateFeatures+f])
			}
		}
		for i, got := range n.logits(state, &list, nil) {
			want := float64(p.logits[at*(Candidates+1)+i])
			if near := math.Abs(float64(got)-want) <= 1e-3*(1+math.Abs(want)); !near {
				return false
			}
		}
	}
	return true
}

// recall puts the model's items into an empty catalog, and counts what followed what.
func (m *Model) recall(c *catalog) *experience {
	e, pasts, ids := newExperience(), map[int]*past{}, []ID{0}
	_ = readHistory(m.history, m.items, func(item Item) { ids = append(ids, c.id(item)) }, func(stream int, id ID) { // LoadModel has checked it
		if pasts[stream] == nil {
			pasts[stream] = &past{}
		}
		e.learn(pasts[stream], c.read(ids[id]))
	})
	return e
}
