package source

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	mostYieldingLanes = 64
	// A source is saturated once its reads take so many times as long as at best.
	saturatedAt = 1.8
	// Doubling the lanes cannot slow reads by more than this. What does may be a stall of this machine, which passes.
	mostSlowdown = 2 * saturatedAt
	// Reads that yield use this share of what the source can give. Where a single lane saturates it, so do
	// the job's own reads, which leave only narrowShare.
	yieldingShare, narrowShare = 0.75, 0.1
	// More lanes are tried again after a pause, which doubles.
	firstProbePause, longestProbePause = 500 * time.Millisecond, 16 * time.Second
)

// headroom finds how many lanes a source serves with no queue. Its methods are pure.
type headroom struct {
	// lanes is below 1 for a single lane that pauses between its reads.
	lanes   float64
	best    time.Duration // how long a read takes with no queue
	samples []time.Duration
	probeAt time.Time
	pause   time.Duration
}

func (h *headroom) width() int { return max(int(h.lanes), 1) }

// add takes the time of one read that was made at the full width. The lanes double until reads slow down.
func (h *headroom) add(took time.Duration, now time.Time) {
	if h.samples = append(h.samples, took); len(h.samples) < max(2*h.width(), 8) {
		return
	}
	slices.Sort(h.samples)
	// Reads of pages that were in memory say nothing of the source. So the slower reads count, and no few of them set the best.
	slower := h.samples[len(h.samples)*3/4]
	h.samples, h.best = h.samples[:0], cmp.Or(h.best, slower)
	slowdown := float64(slower) / float64(h.best)
	if h.width() == 1 && slowdown > saturatedAt {
		h.best = slower
	} else if slowdown < 1 || now.Before(h.probeAt) && slowdown <= saturatedAt {
		h.best += (slower - h.best) / 8
	}
	switch {
	case slowdown > saturatedAt && h.width() > 1:
		if h.lanes = yieldingShare * float64(h.width()) / min(slowdown, mostSlowdown); h.lanes < 1 {
			h.lanes = narrowShare
		}
		h.pause = min(max(2*h.pause, firstProbePause), longestProbePause)
		h.probeAt = now.Add(h.pause)
	case now.After(h.probeAt):
		h.lanes = float64(min(2*h.width(), mostYieldingLanes))
	}
}

// Yield keeps the reads of one source that nobody waits for from making the job's own wait in a queue.
// Its zero value is ready, and it is safe for concurrent use.
type Yield struct {
	mu sync.Mutex
	headroom
	admitted, reading int
	changed           chan struct{}
}

// await returns with y.mu held, unless it fails.
func (y *Yield) await(ctx context.Context, count *int) error {
	for y.mu.Lock(); *count >= y.width(); y.mu.Lock() {
		if y.changed == nil {
			y.changed = make(chan struct{})
		}
		changed := y.changed
		y.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (y *Yield) leave(count *int, n int) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if *count -= n; y.changed != nil {
		close(y.changed)
		y.changed = nil
	}
}

// Admit waits until there is use for a transfer with so many lanes. Those that have begun thus end soon.
func (y *Yield) Admit(ctx context.Context, lanes int) (done func(), err error) {
	if err := y.await(ctx, &y.admitted); err != nil {
		return nil, err
	}
	defer y.mu.Unlock()
	y.admitted += lanes
	return func() { y.leave(&y.admitted, lanes) }, nil
}

// Read makes one read when it is its turn. Typical says that its time can be compared with the others'.
// The function returns how much of that time was not the source's.
func (y *Yield) Read(ctx context.Context, typical bool, read func() (aside time.Duration, err error)) error {
	if err := y.await(ctx, &y.reading); err != nil {
		return err
	}
	y.reading++
	width, began := y.width(), time.Now()
	typical = typical && y.reading == width
	y.mu.Unlock()
	defer y.leave(&y.reading, 1)
	aside, err := read()
	took := time.Since(began) - aside
	y.mu.Lock()
	if err == nil && typical && width == y.width() {
		y.add(took, time.Now())
	}
	narrow := y.lanes == narrowShare
	y.mu.Unlock()
	if narrow {
		select {
		case <-time.After(time.Duration(float64(took) * (1/narrowShare - 1))):
		case <-ctx.Done():
		}
	}
	return err
}
