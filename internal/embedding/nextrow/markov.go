package nextrow

import (
	"cmp"
	"slices"

	"gofetch/internal/embedding/evict"
)

// markovFanOut is how many successors Markov remembers for an id.
const markovFanOut = 4

// Markov is the baseline: a first-order chain that learns online. It follows the likeliest paths
// from the latest request, through cached ids too, and a guess's confidence is its path's probability.
type Markov struct {
	guesses, window int
	states          []markovState
	latest          evict.ID
	frontier, found []Guess
	visited         []evict.ID
}

type markovState struct {
	total  float32
	counts [markovFanOut]float32
	next   [markovFanOut]evict.ID
}

// NewMarkov returns a chain that makes up to that many guesses, within window steps.
func NewMarkov(guesses, window int) *Markov {
	return &Markov{guesses: guesses, window: window, latest: evict.None}
}

// Observe implements Guesser.
func (m *Markov) Observe(id evict.ID) {
	m.states = evict.Reach(m.states, id)
	if m.latest != evict.None {
		state := &m.states[m.latest]
		at := slices.Index(state.next[:], id)
		if at < 0 {
			at = slices.Index(state.counts[:], slices.Min(state.counts[:]))
			state.next[at], state.counts[at] = id, 0
		}
		state.counts[at]++
		state.total++
	}
	m.latest = id
}

// Forget implements Guesser.
func (m *Markov) Forget(id evict.ID) {
	if int(id) < len(m.states) {
		m.states[id] = markovState{}
	}
}

// Guess implements Guesser.
func (m *Markov) Guess(cached func(evict.ID) bool) []Guess {
	m.found, m.visited, m.frontier = m.found[:0], m.visited[:0], m.frontier[:0]
	if m.latest != evict.None {
		m.frontier = append(m.frontier, Guess{m.latest, 1})
	}
	for len(m.frontier) > 0 && len(m.visited) <= m.window && len(m.found) < m.guesses {
		best := slices.MaxFunc(m.frontier, func(a, b Guess) int { return cmp.Compare(a.Confidence, b.Confidence) })
		m.frontier = slices.DeleteFunc(m.frontier, func(g Guess) bool { return g.ID == best.ID })
		m.visited = append(m.visited, best.ID)
		if !cached(best.ID) {
			m.found = append(m.found, best)
		}
		state := &m.states[best.ID]
		for i, next := range state.next {
			// The half count keeps a step that was seen once from passing for certain.
			if state.counts[i] > 0 && !slices.Contains(m.visited, next) {
				m.frontier = append(m.frontier, Guess{next, best.Confidence * state.counts[i] / (state.total + 0.5)})
			}
		}
	}
	return m.found
}
