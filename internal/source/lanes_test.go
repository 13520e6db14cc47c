package source_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"gofetch/internal/source"
)

func TestLanesCoverALengthOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		length, stripe := rapid.Int64Range(0, 1<<40).Draw(t, "length"), rapid.Int64Range(1, 1<<24).Draw(t, "stripe")
		var mu sync.Mutex
		lanes := map[int64]int64{}
		_ = source.Lanes{Stripe: stripe}.Read(context.Background(), length, func(_ context.Context, lane *source.Lane) error {
			mu.Lock()
			defer mu.Unlock()
			lanes[lane.Offset] += lane.End - lane.Offset
			return nil
		})
		var at int64
		for range len(lanes) {
			if at%stripe != 0 {
				t.Fatalf("a lane starts at %d", at)
			}
			at += lanes[at]
		}
		if at != length || len(lanes) > 32 {
			t.Fatalf("%d lanes reach %d", len(lanes), at)
		}
	})
}

// link models a mount on the simulated clock. A stripe takes each lane perLane, and the link that they share perLink.
type link struct {
	start, perLane, perLink time.Duration

	mu     sync.Mutex
	freeAt time.Time
}

// read returns how many lanes a file of so many stripes was read in, and how long that took.
func (l *link) read(t *testing.T, meter *source.Meter, stripes int64) (int64, time.Duration) {
	var lanes, read atomic.Int64
	began := time.Now()
	_ = source.Lanes{Stripe: source.FileStripe, Meter: meter}.Read(t.Context(), stripes*source.FileStripe, func(_ context.Context, lane *source.Lane) error {
		lanes.Add(1)
		start := l.start
		for range lane.Stripes() {
			time.Sleep(start)
			l.mu.Lock()
			l.freeAt = time.Now().Add(max(time.Until(l.freeAt), 0) + l.perLink)
			wait := max(time.Until(l.freeAt), l.perLane)
			l.mu.Unlock()
			time.Sleep(wait)
			start = 0
			read.Add(1)
		}
		return nil
	})
	if read.Load() != stripes {
		t.Errorf("%d stripes of %d were read", read.Load(), stripes)
	}
	return lanes.Load(), time.Since(began)
}

func TestAFileIsSplitOnlyWhileMoreLanesRaiseThroughput(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		link           *link
		stripes, files int64
		mostLanes      int64
		mostTime       time.Duration
	}{
		"one lane fills the link":    {&link{perLane: 5 * ms, perLink: 5 * ms}, 200, 4, 1, 1000 * ms},
		"each read waits":            {&link{perLane: 20 * ms, perLink: ms / 10}, 200, 4, 200, 400 * ms},
		"streams that are slow":      {&link{start: 50 * ms, perLane: 10 * ms, perLink: ms / 2}, 2000, 3, 100, 2500 * ms},
		"a file as short as a start": {&link{start: 50 * ms, perLane: 5 * ms, perLink: ms / 2}, 8, 50, 1, 90 * ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			meter := new(source.Meter)
			for range c.files {
				c.link.read(t, meter, c.stripes)
			}
			if lanes, took := c.link.read(t, meter, c.stripes); lanes > c.mostLanes || took > c.mostTime {
				t.Errorf("%s: %d lanes took %v of the simulated clock", name, lanes, took)
			}
		})
	}
}
