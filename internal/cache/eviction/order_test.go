package eviction

import (
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// misses replays a trace through a cache of the given capacity, which knows the future if told.
func misses(trace []int, capacity int, foresight bool) (count int) {
	var order Order[int]
	for at, file := range trace {
		if order.Remove(uint64(file)) == nil {
			if count++; order.Len() == capacity {
				order.Pop()
			}
		}
		next := int64(Never)
		if distance := slices.Index(trace[at+1:], file); foresight && distance >= 0 {
			next = int64(at + 1 + distance)
		}
		order.Add(uint64(file), file, next)
	}
	return count
}

// fewest tries every choice of victim.
func fewest(trace, cached []int, capacity int) int {
	if len(trace) == 0 {
		return 0
	}
	if slices.Contains(cached, trace[0]) {
		return fewest(trace[1:], cached, capacity)
	}
	if len(cached) < capacity {
		return 1 + fewest(trace[1:], append(slices.Clone(cached), trace[0]), capacity)
	}
	best := len(trace)
	for victim := range cached {
		next := slices.Clone(cached)
		next[victim] = trace[0]
		best = min(best, 1+fewest(trace[1:], next, capacity))
	}
	return best
}

func TestAKnownOrderGetsTheFewestMisses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		trace, capacity := rapid.SliceOfN(rapid.IntRange(0, 5), 0, 12).Draw(t, "trace"), rapid.IntRange(1, 3).Draw(t, "capacity")
		if got, want := misses(trace, capacity, true), fewest(trace, nil, capacity); got != want {
			t.Fatalf("%d misses, and %d are possible", got, want)
		}
	})
}

func TestFreshShufflesHitTheCachedShare(t *testing.T) {
	draw := rand.New(rand.NewPCG(1, 2))
	trace := slices.Concat(draw.Perm(1000), draw.Perm(1000), draw.Perm(1000))
	if got := misses(trace, 500, false); got > 2005 {
		t.Errorf("%d misses, and 2000 are possible", got)
	}
}

func TestOnlyWhatThisEpochHasReadIsSpare(t *testing.T) {
	var order Order[string]
	order.Add(1, "a", Never)
	spare := []bool{order.Spare()}
	order.Expect(1, 10)
	spare = append(spare, order.Spare())
	order.Add(1, "a", 20)
	spare = append(spare, order.Spare())
	order.NewEpoch()
	if spare = append(spare, order.Spare()); !slices.Equal(spare, []bool{true, false, true, false}) {
		t.Error(spare)
	}
}
