package source

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// link models a source: a round trip, and then a share of one queue.
type link struct {
	mu                  sync.Mutex
	roundTrip, transfer time.Duration
	freeAt              time.Time
	// During one second in five the cache's disk takes so long for each write.
	writing time.Duration
	// This share of the reads, in runs of a few, finds its pages in memory.
	inMemory float64
	left     int
	found    bool
	draw     *rand.Rand
	carried  int
}

func (l *link) fromMemory() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.left--; l.left < 0 {
		l.left, l.found = l.draw.IntN(4), l.draw.Float64() < l.inMemory
	}
	if !l.found {
		l.carried++
	}
	return l.found
}

func (l *link) read() (aside time.Duration, err error) {
	if l.fromMemory() {
		time.Sleep(l.roundTrip / 10)
		return 0, nil
	}
	time.Sleep(l.roundTrip)
	l.mu.Lock()
	if now := time.Now(); l.freeAt.Before(now) {
		l.freeAt = now
	}
	l.freeAt = l.freeAt.Add(l.transfer)
	until := l.freeAt
	l.mu.Unlock()
	time.Sleep(time.Until(until))
	if time.Now().Unix()%5 == 0 {
		aside = l.writing
	}
	time.Sleep(aside)
	return aside, nil
}

func TestYieldingReadsLeaveTheLinkUnsaturated(t *testing.T) {
	const span = time.Minute
	for name, c := range map[string]struct {
		roundTrip, transfer time.Duration
		least, most         float64 // of what the link can carry
		writing             time.Duration
		inMemory            float64
	}{
		"a far, wide link":         {30 * time.Millisecond, 2 * time.Millisecond, 0.6, 0.85, 0, 0},
		"a gigabit":                {4 * time.Millisecond, 5 * time.Millisecond, 0.4, 0.75, 0, 0},
		"one lane saturates it":    {time.Millisecond, 50 * time.Millisecond, 0.05, 0.3, 0, 0},
		"no lanes can saturate it": {100 * time.Millisecond, time.Millisecond, 0.55, 0.65, 0, 0},
		"the cache's disk stalls":  {4 * time.Millisecond, time.Millisecond, 0.45, 0.8, 200 * time.Millisecond, 0},
		"some pages are in memory": {4 * time.Millisecond, time.Millisecond, 0.45, 0.85, 0, 0.3},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), span)
			defer cancel()
			l := link{roundTrip: c.roundTrip, transfer: c.transfer, writing: c.writing, inMemory: c.inMemory, draw: rand.New(rand.NewPCG(1, 2))}
			var y Yield
			var lanes sync.WaitGroup
			for range 2 * mostYieldingLanes {
				lanes.Go(func() {
					for ctx.Err() == nil {
						_ = y.Read(ctx, true, l.read) // it fails only when the time is over
					}
				})
			}
			lanes.Wait()
			if share := float64(l.carried) * float64(c.transfer) / float64(span); share < c.least || share > c.most {
				t.Errorf("%s: %.2f of it was used, want %.2f to %.2f", name, share, c.least, c.most)
			}
		})
	}
}
