package evict

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gofetch/internal/ml/nn/nntest"
)

func build(t rapid.TB, name string, config Config) Policy {
	policy, err := New(name, config)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func evictions(policy Policy, requests []ID) (victims []ID, misses int) {
	for _, id := range requests {
		hit, evicted := policy.Access(id)
		if victims = append(victims, evicted); !hit {
			misses++
		}
	}
	return victims, misses
}

func drawTrace(t *rapid.T, ids, length int) []ID {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	distinct := rapid.IntRange(1, ids).Draw(t, "ids")
	requests := make([]ID, rapid.IntRange(1, length).Draw(t, "length"))
	for i := range requests {
		requests[i] = ID(random.IntN(1 + random.IntN(distinct)))
	}
	return requests
}

func randomModel(t *testing.T, inputLen, outputLen int) *KeepModel {
	model := nntest.NewModel("gofetch-caching", FeatureCount, inputLen, outputLen)
	model.Linear("head", nntest.Hidden, Spans)
	loaded, err := LoadKeepModel(model.Save(t))
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestEveryPolicyKeepsTheContract(t *testing.T) {
	model := randomModel(t, 5, 3)
	for _, name := range Names() {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			requests, capacity := drawTrace(t, 200, 600), rapid.IntRange(1, 80).Draw(t, "capacity")
			policy := build(t, name, Config{Capacity: capacity, Future: requests, Model: model})
			cached := map[ID]bool{}
			for at, id := range requests {
				before := policy.Contains(id)
				hit, evicted := policy.Access(id)
				if hit != cached[id] || before != hit || (evicted != None) != (!hit && len(cached) == capacity) {
					t.Fatalf("request %d: hit %v, evicted %d, with %v cached", at, hit, evicted, cached)
				}
				if evicted != None && (!cached[evicted] || policy.Contains(evicted)) {
					t.Fatalf("request %d: wrong victim %d", at, evicted)
				}
				delete(cached, evicted)
				cached[id] = true
			}
		}))
	}
}

// slowVictims keeps the cache as a list in order of admission, and evicts the first with the lowest rank.
func slowVictims(requests []ID, capacity int, rank func(past []ID, id ID) int) (victims []ID) {
	var cached []ID
	for at, id := range requests {
		victim := None
		if !slices.Contains(cached, id) {
			if len(cached) == capacity {
				victim = slices.MinFunc(cached, func(a, b ID) int { return rank(requests[:at], a) - rank(requests[:at], b) })
			}
			cached = append(slices.DeleteFunc(cached, func(other ID) bool { return other == victim }), id)
		}
		victims = append(victims, victim)
	}
	return victims
}

func TestSimplePoliciesMatchTheirDefinitions(t *testing.T) {
	uses := func(past []ID, id ID) (count, last int) {
		for at, other := range past {
			if other == id {
				count, last = count+1, at
			}
		}
		return count, last
	}
	for name, rank := range map[string]func([]ID, ID) int{
		"fifo": func([]ID, ID) int { return 0 },
		"lru":  func(past []ID, id ID) int { _, last := uses(past, id); return last },
		"lfu":  func(past []ID, id ID) int { count, _ := uses(past, id); return count },
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			requests, capacity := drawTrace(t, 30, 400), rapid.IntRange(1, 12).Draw(t, "capacity")
			got, _ := evictions(build(t, name, Config{Capacity: capacity}), requests)
			if want := slowVictims(requests, capacity, rank); !slices.Equal(got, want) {
				t.Fatalf("evicted %v, want %v", got, want)
			}
		}))
	}
}

func TestOPTEqualsTheBestOfAllChoices(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requests, capacity := drawTrace(t, 7, 5000), rapid.IntRange(1, 4).Draw(t, "capacity")
		fewest := map[uint]int{0: 0} // by the set of cached ids
		for _, id := range requests {
			next := map[uint]int{}
			offer := func(set uint, misses int) {
				if known, found := next[set]; !found || misses < known {
					next[set] = misses
				}
			}
			for set, misses := range fewest {
				switch {
				case set&(1<<id) != 0:
					offer(set, misses)
				case bits.OnesCount(set) < capacity:
					offer(set|1<<id, misses+1)
				default:
					for rest := set; rest != 0; rest &= rest - 1 {
						offer(set&^(rest&-rest)|1<<id, misses+1)
					}
				}
			}
			fewest = next
		}
		want := len(requests)
		for _, misses := range fewest {
			want = min(want, misses)
		}
		if _, got := evictions(build(t, "opt", Config{Capacity: capacity, Future: requests}), requests); got != want {
			t.Fatalf("%d misses, and %d are possible", got, want)
		}
	})
}

func TestARCAndS3FIFOSurviveAScan(t *testing.T) {
	var requests []ID
	for round := range ID(50) {
		for i := range ID(30) {
			requests = append(requests, i%10)
		}
		for i := range ID(40) {
			requests = append(requests, 10+40*round+i)
		}
	}
	for name, want := range map[string]int{"arc": 2010, "s3fifo": 2010, "lru": 2500} {
		if _, got := evictions(build(t, name, Config{Capacity: 20}), requests); got != want {
			t.Errorf("%s: %d misses, want %d", name, got, want)
		}
	}
}

func TestLearnedIgnoresTheValuesOfIDs(t *testing.T) {
	model := randomModel(t, 4, 4)
	rapid.Check(t, func(t *rapid.T) {
		requests := drawTrace(t, 300, 600)
		permutation := rand.New(rand.NewPCG(1, 2)).Perm(300)
		config := Config{Capacity: rapid.IntRange(1, 100).Draw(t, "capacity"), Model: model}
		plain, permuted := NewLearned(config), NewLearned(config)
		for at, id := range requests {
			hit, _ := plain.Access(id)
			if other, _ := permuted.Access(ID(permutation[id])); hit != other || plain.Keep() != permuted.Keep() {
				t.Fatalf("they part at request %d", at)
			}
		}
	})
}

func TestAnEntryDueSoonOutranksOneThatIsOverdue(t *testing.T) {
	cache := &Learned{ends: SpanEnds(100), now: 10_000}
	var prediction Hazards
	prediction[8] = 0.9
	worthAt := func(age float32) float32 {
		return cache.worth(&learnedEntry{at: cache.now - int64(age), prediction: prediction}, 1e9)
	}
	if fresh, due, overdue := worthAt(0), worthAt(cache.ends[7]), worthAt(cache.ends[9]); due <= fresh || fresh <= overdue {
		t.Fatalf("fresh %v, due %v, overdue %v", fresh, due, overdue)
	}
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	for name, want := range map[string]string{"clock": "unknown policy", "Belady": "whole trace", "learned": "needs a model"} {
		if _, err := New(name, Config{Capacity: 1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := New("S3-FIFO", Config{}); err == nil || !strings.Contains(err.Error(), "capacity of 0") {
		t.Error(err)
	}
}
