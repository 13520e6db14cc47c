package source

import (
	"context"
	"sync"
	"sync/atomic"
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
}

func (l *link) read() (aside time.Duration, err error) {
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
	}{
		"a far, wide link":         {30 * time.Millisecond, 2 * time.Millisecond, 0.6, 0.85, 0},
		"a gigabit":                {4 * time.Millisecond, 5 * time.Millisecond, 0.4, 0.75, 0},
		"one lane saturates it":    {time.Millisecond, 50 * time.Millisecond, 0.05, 0.3, 0},
		"no lanes can saturate it": {100 * time.Millisecond, time.Millisecond, 0.55, 0.65, 0},
		"the cache's disk stalls":  {4 * time.Millisecond, time.Millisecond, 0.45, 0.8, 200 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), span)
			defer cancel()
			l := link{roundTrip: c.roundTrip, transfer: c.transfer, writing: c.writing}
			var y Yield
			var reads atomic.Int64
			var lanes sync.WaitGroup
			for range 2 * mostYieldingLanes {
				lanes.Go(func() {
					for ctx.Err() == nil && y.Read(ctx, true, l.read) == nil {
						reads.Add(1)
					}
				})
			}
			lanes.Wait()
			if share := float64(reads.Load()) * float64(c.transfer) / float64(span); share < c.least || share > c.most {
				t.Errorf("%s: %.2f of it was used, want %.2f to %.2f", name, share, c.least, c.most)
			}
		})
	}
}
