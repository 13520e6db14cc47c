package scheduler

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

// paced runs a pace against a server with a latency and a top rate.
type paced struct {
	pace
	now int64
}

// run is a job that wants so many files a second. It returns the last rate, and the greatest depth.
func (p *paced) run(seconds int, wanted, topRate float64, latency time.Duration) (rate float64, deepest int) {
	for range seconds * int(time.Second/TickEvery) {
		rate = min(wanted, topRate, float64(p.Depth())/latency.Seconds())
		p.interval.fetches = int(rate * TickEvery.Seconds())
		each := latency
		if rate < wanted {
			p.interval.stalls, p.interval.saturated = 1, true
			each = time.Duration(float64(p.Depth()) / rate * float64(time.Second))
		}
		p.interval.latency = each * time.Duration(p.interval.fetches)
		p.now += int64(TickEvery)
		p.tick(p.now, TickEvery)
		deepest = max(deepest, p.Depth())
	}
	return rate, deepest
}

func TestDepthGrowsUntilTheJobIsFed(t *testing.T) {
	p := paced{pace: newPace(1024)}
	if rate, _ := p.run(2, 3000, 1e9, 100*time.Millisecond); rate < 3000 || p.Depth() > 500 {
		t.Errorf("%.0f files a second at depth %d; 300 is enough for 3000", rate, p.Depth())
	}
}

func TestDepthDoesNotGrowOnAFullLink(t *testing.T) {
	p := paced{pace: newPace(1024)}
	if _, deepest := p.run(60, 1e6, 500, 10*time.Millisecond); deepest > firstDepth*depthStep || p.Depth() > firstDepth {
		t.Errorf("depth reached %d and ended at %d, where 5 fills the link", deepest, p.Depth())
	}
}

func TestDepthShrinksWhenTheSourceSlowsAndReturnsAfter(t *testing.T) {
	p := paced{pace: newPace(256)}
	p.run(2, 1e6, 1e9, 10*time.Millisecond)
	if rate, _ := p.run(2, 1e6, 500, 10*time.Millisecond); p.Depth() > 64 || rate < 500 {
		t.Errorf("%.0f files a second at depth %d from a server that gives 500 at depth 5", rate, p.Depth())
	}
	if p.run(4, 1e6, 1e9, 10*time.Millisecond); p.Depth() != 256 {
		t.Errorf("depth %d after the server recovered", p.Depth())
	}
}

func TestTheWindowGrowsWithStallsAndShrinksUnderPressure(t *testing.T) {
	const room = 1 << 30
	l := newLead()
	distance, window := l.Distance(), l.Window(room)
	stall := func(atEdge, pressure bool) {
		l.stalled, l.atEdge = true, atEdge
		l.tick(0, 16, pressure)
	}
	if stall(false, false); l.Distance() != distance {
		t.Error("it grew though the window was not what held the fetches back")
	}
	if stall(true, false); l.Distance() <= distance || l.Window(room) <= window {
		t.Error("it did not grow")
	}
	if stall(true, true); l.Distance() >= distance || l.Window(room) > window {
		t.Error("it did not shrink")
	}
}

func TestThePacesLimitsAlwaysHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		most, room := rapid.IntRange(1, 4096).Draw(t, "most"), rapid.Int64Range(0, 1<<40).Draw(t, "room")
		p, l, now := newPace(most), newLead(), int64(0)
		for range rapid.IntRange(1, 50).Draw(t, "ticks") {
			p.interval = interval{stalls: rapid.IntRange(0, 3).Draw(t, "stalls"), saturated: rapid.Bool().Draw(t, "saturated")}
			l.stalled, l.atEdge = p.interval.stalls > 0, rapid.Bool().Draw(t, "atEdge")
			for range rapid.IntRange(0, 8).Draw(t, "fetches") {
				bytes := rapid.Int64Range(1, 1<<32).Draw(t, "bytes")
				p.fetched(bytes, bytes, time.Duration(rapid.Int64Range(0, 1e10).Draw(t, "took")))
			}
			elapsed := rapid.Int64Range(0, 1e10).Draw(t, "elapsed")
			now += elapsed
			p.tick(now, time.Duration(elapsed))
			l.tick(time.Duration(elapsed), p.Depth(), rapid.Bool().Draw(t, "pressure"))
			if p.Depth() < 1 || p.Depth() > most || l.Distance() < leastDistance || l.Distance() > mostDistance || l.Window(room) > room/2 {
				t.Fatalf("depth %d, distance %d, window %d", p.Depth(), l.Distance(), l.Window(room))
			}
		}
	})
}
