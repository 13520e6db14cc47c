package scheduler

import (
	"slices"
	"testing"
	"time"
)

func drain(q *queue[int], now time.Duration) (taken []int) {
	for q.Due(int64(now)) {
		taken = append(taken, q.Pop())
	}
	return taken
}

func TestPolicies(t *testing.T) {
	for byConfidence, want := range map[bool][]int{false: {0, 1, 3, 4}, true: {1, 4, 3, 0}} {
		q := newQueue[int](GuessRules{ByConfidence: byConfidence})
		var tickets []*ticket[int]
		for i, confidence := range []float32{0.6, 0.9, 1, 0.7, 0.9} {
			tickets = append(tickets, q.Push(i, confidence, 0))
		}
		q.Remove(tickets[2])
		q.Remove(tickets[2])
		if got := drain(q, 0); !slices.Equal(got, want) {
			t.Errorf("by confidence %v: %v, not %v", byConfidence, got, want)
		}
	}
}

func TestTheRateHoldsAtAnyBatchSize(t *testing.T) {
	for _, rate := range []float64{0.5, 20, 3000} {
		for _, batch := range []int{1, 8} {
			q, taken := newQueue[int](GuessRules{Rate: rate, Batch: batch}), 0
			for now := time.Hour; now < time.Hour+10*time.Second; now += 5 * time.Millisecond {
				for q.Len() < 200 {
					q.Push(0, 1, int64(now))
				}
				taken += len(drain(q, now))
			}
			if want := 10 * rate; float64(taken) < 0.98*want || float64(taken) > 1.005*want+float64(batch) {
				t.Errorf("%v a second in batches of %d: %d in ten seconds", rate, batch, taken)
			}
		}
	}
}

func TestABatchGoesWhenFullOrOverdue(t *testing.T) {
	q := newQueue[int](GuessRules{Batch: 3})
	for i, want := range []int{0, 0, 3, 0} {
		if q.Push(i, 1, 0); len(drain(q, time.Millisecond)) != want {
			t.Fatalf("guess %d did not release %d", i, want)
		}
	}
	if got := drain(q, batchPatience); !slices.Equal(got, []int{3}) {
		t.Errorf("an overdue guess: %v", got)
	}
}
