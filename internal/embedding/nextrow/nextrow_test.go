package nextrow

import (
	"math/rand/v2"
	"slices"
	"testing"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/ml/nn/nntest"
)

func only(ids ...evict.ID) func(evict.ID) bool {
	return func(id evict.ID) bool { return slices.Contains(ids, id) }
}

func TestMarkovFollowsTheLikeliestPathThroughCachedIDs(t *testing.T) {
	chain := NewMarkov(2, 8)
	for _, id := range []evict.ID{0, 1, 2, 0, 1, 2, 0, 3, 0} {
		chain.Observe(id)
	}
	want := []Guess{{2, float32(2) / 3.5 * 2 / 2.5}, {3, 1 / 3.5}}
	if got := chain.Guess(only(0, 1)); len(got) != 2 || got[0].ID != 2 || got[1] != want[1] {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCandidatesAreWhatFollowedBefore(t *testing.T) {
	context := NewContext(10, 4, 2, 3)
	for _, id := range []evict.ID{0, 1, 2, 3, 4, 5, 6, 0} {
		context.Observe(id)
	}
	var got []evict.ID
	for _, candidate := range context.Candidates(only(0, 2)) {
		got = append(got, candidate.ID)
	}
	if !slices.Equal(got, []evict.ID{1, 3}) {
		t.Errorf("got %v", got)
	}
}

func TestGuessersIgnoreTheValuesOfIDsAndNameNothingCached(t *testing.T) {
	file := nntest.NewModel("gofetch-prefetching", evict.FeatureCount, 4, 3)
	file.Tensor("steps", 3, nntest.Hidden)
	file.Linear("evidence", EvidenceCount, nntest.Hidden)
	file.Linear("key", nntest.Hidden, nntest.Hidden)
	file.Linear("ask", nntest.Hidden, nntest.Hidden)
	file.Linear("abstain", nntest.Hidden, 1)
	model, err := LoadModel(file.Save(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, pair := range [][2]Guesser{{NewLearned(model), NewLearned(model)}, {NewMarkov(3, 8), NewMarkov(3, 8)}} {
		random := rand.New(rand.NewPCG(1, 1))
		permutation, guesses := random.Perm(50), 0
		for range 1000 {
			id := evict.ID(random.IntN(50))
			other := evict.ID(permutation[id])
			pair[0].Observe(id)
			pair[1].Observe(other)
			plain, permuted := pair[0].Guess(only(id)), pair[1].Guess(only(other))
			same := func(a, b Guess) bool { return a.ID != id && b == Guess{evict.ID(permutation[a.ID]), a.Confidence} }
			if guesses += len(plain); len(plain) > 3 || !slices.EqualFunc(plain, permuted, same) {
				t.Fatalf("%T: %v and %v", pair[0], plain, permuted)
			}
		}
		if guesses == 0 {
			t.Errorf("%T never guessed", pair[0])
		}
	}
}
