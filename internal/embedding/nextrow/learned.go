package nextrow

import (
	"cmp"
	"math"
	"slices"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/ml/nn"
)

// MaxWindow is the longest window that a guess may be judged by.
const MaxWindow = 4096

// Model is a trained prefetching model: python/gofetch/training/prefetching.py, run in Go.
type Model struct {
	Window, Guesses int

	capacity           int
	net                nn.Seq2Seq
	steps              []float32 // the decoder's learned input at each step
	evidence, key, ask nn.Linear
	abstain            nn.Linear
}

// LoadModel reads a file written by `gofetch train prefetching`.
func LoadModel(path string) (*Model, error) {
	file, err := nn.Open(path, "gofetch-prefetching", 1)
	if err != nil {
		return nil, err
	}
	net := file.Seq2Seq("core", evict.FeatureCount)
	model := &Model{
		Window:   file.Setting("window", MaxWindow),
		Guesses:  net.OutputLen,
		capacity: file.Setting("capacity", math.MaxInt32),
		net:      net,
		steps:    file.Tensor("steps", net.OutputLen, net.Hidden),
		evidence: file.Linear("evidence", EvidenceCount, net.Hidden),
		key:      file.Linear("key", net.Hidden, net.Hidden),
		ask:      file.Linear("ask", net.Hidden, net.Hidden),
		abstain:  file.Linear("abstain", net.Hidden, 1),
	}
	return model, file.Close()
}

// Learned guesses with a Model. Each step of the decoder points at one candidate or at none, and a
// candidate's confidence is the chance that some step points at it.
type Learned struct {
	*Context
	model                 *Model
	pass                  *nn.Pass
	vector, keys, choices []float32
	guesses               []Guess
}

// NewLearned returns a guesser that has seen no requests.
func NewLearned(model *Model) *Learned {
	net, limit := &model.net, CandidateLimit(model.Guesses)
	return &Learned{
		Context: NewContext(model.capacity, net.InputLen, net.OutputLen, model.Window),
		model:   model,
		pass:    net.NewPass(),
		vector:  make([]float32, net.Hidden),
		keys:    make([]float32, limit*net.Hidden),
		choices: make([]float32, limit+1),
	}
}

// Guess implements Guesser.
func (l *Learned) Guess(cached func(evict.ID) bool) []Guess {
	candidates := l.Candidates(cached)
	l.guesses = l.guesses[:0]
	if len(candidates) == 0 {
		return nil
	}
	model, hidden := l.model, l.model.net.Hidden
	l.pass.Reset()
	for i := range model.net.InputLen {
		l.pass.Encode(model.net.Embed(l.vector, l.Recent(i)[:]))
	}
	for i := range candidates {
		model.key.Apply(l.keys[i*hidden:], nn.ReLU(model.evidence.Apply(l.vector, candidates[i].Evidence[:])))
		l.guesses = append(l.guesses, Guess{ID: candidates[i].ID})
	}
	l.pass.StartDecoding()
	choices := l.choices[:len(candidates)+1]
	for step := range slices.Chunk(model.steps, hidden) {
		state := l.pass.Decode(step)
		query := model.ask.Apply(l.vector, state)
		for i := range candidates {
			choices[i] = nn.Dot(query, l.keys[i*hidden:][:hidden])
		}
		model.abstain.Apply(choices[len(candidates):], state)
		nn.Softmax(choices)
		for i := range l.guesses {
			l.guesses[i].Confidence += (1 - l.guesses[i].Confidence) * choices[i]
		}
	}
	slices.SortStableFunc(l.guesses, func(a, b Guess) int { return cmp.Compare(b.Confidence, a.Confidence) })
	return l.guesses[:min(len(l.guesses), model.Guesses)]
}
