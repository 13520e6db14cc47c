package scheduler

import (
	"container/heap"
	"time"
)

// batchPatience is how long a guess waits for its batch to fill.
const batchPatience = 50 * time.Millisecond

// GuessRules say when guesses are fetched.
type GuessRules struct {
	// ByConfidence takes the surest guess first, and otherwise the order is strictly that of arrival.
	ByConfidence bool
	// Rate is the most guesses a second, or 0 for any.
	Rate  float64
	Batch int
}

// ticket is a guess's place in a queue.
type ticket[T any] struct {
	Value      T
	confidence float32
	serial     int64
	index      int // -1 once it has left
}

// queue holds the guesses that are waiting to be fetched. Times are in nanoseconds.
type queue[T any] struct {
	rules   GuessRules
	tickets tickets[T]
	serial  int64
	since   int64 // when the next batch began to gather
	open    int   // what is left of the batch that is being dispatched
	credit  float64
	paidAt  int64
}

// newQueue returns an empty queue.
func newQueue[T any](rules GuessRules) *queue[T] {
	rules.Batch = max(rules.Batch, 1)
	return &queue[T]{rules: rules}
}

// Len is the number of waiting guesses.
func (q *queue[T]) Len() int { return len(q.tickets) }

// Push adds a guess.
func (q *queue[T]) Push(value T, confidence float32, now int64) *ticket[T] {
	if !q.rules.ByConfidence {
		confidence = 0
	}
	if q.serial++; q.Len() == 0 {
		q.since = now
	}
	t := &ticket[T]{Value: value, confidence: confidence, serial: q.serial}
	heap.Push(&q.tickets, t)
	return t
}

// Remove withdraws a guess, if it is still waiting.
func (q *queue[T]) Remove(t *ticket[T]) {
	if t.index >= 0 {
		heap.Remove(&q.tickets, t.index)
	}
}

// Due reports whether the rules let a guess be taken now.
func (q *queue[T]) Due(now int64) bool {
	if q.Len() == 0 {
		q.open = 0
		return false
	}
	if q.open > 0 {
		return true
	}
	size := min(q.Len(), q.rules.Batch)
	if size < q.rules.Batch && now-q.since < int64(batchPatience) {
		return false
	}
	if rate := q.rules.Rate; rate > 0 {
		// A batch is paid for afterwards, and a caller that looks only now and then may catch up a little.
		q.credit, q.paidAt = min(q.credit+rate*time.Duration(now-q.paidAt).Seconds(), rate*batchPatience.Seconds()/2), now
		if q.credit < 0 {
			return false
		}
	}
	q.open, q.since = size, now
	return true
}

// Peek returns the guess that Pop would take, or the zero value.
func (q *queue[T]) Peek() (next T) {
	if q.Len() > 0 {
		next = q.tickets[0].Value
	}
	return next
}

// Pop takes the next guess. Due must have allowed it.
func (q *queue[T]) Pop() T {
	q.open--
	q.credit--
	return heap.Pop(&q.tickets).(*ticket[T]).Value
}

type tickets[T any] []*ticket[T]

func (h tickets[T]) Len() int { return len(h) }

func (h tickets[T]) Less(i, j int) bool {
	if h[i].confidence != h[j].confidence {
		return h[i].confidence > h[j].confidence
	}
	return h[i].serial < h[j].serial
}

func (h tickets[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *tickets[T]) Push(x any) {
	t := x.(*ticket[T])
	t.index, *h = len(*h), append(*h, t)
}

func (h *tickets[T]) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.index = nil, (*h)[:last], -1
	return t
}
