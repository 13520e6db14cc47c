package scheduler

import (
	"testing"
	"time"
)

func TestRareFailuresDoNotEngageTheBrake(t *testing.T) {
	var b brake
	for i := range int64(1000) {
		if i%20 != 0 {
			b.worked(i)
		} else if b.failed(i) {
			t.Fatalf("engaged by one failure in twenty, at fetch %d", i)
		}
	}
}

func TestAFailingSourceGetsFewRequestsAndAllOfThemOnceItRecovers(t *testing.T) {
	const depth, step = 64, int64(10 * time.Millisecond)
	var b brake
	now, requests := step, 0
	for ; now < int64(2*time.Minute); now += step {
		for range b.limit(now, depth) {
			requests++
			b.failed(now)
		}
	}
	if requests > depth+12 {
		t.Errorf("%d requests in two minutes of failures", requests)
	}
	for end := now + int64(mostPause+time.Second); now < end; now += step {
		for range b.limit(now, depth) {
			b.worked(now)
		}
	}
	if got := b.limit(now, depth); got != depth {
		t.Errorf("%d fetches are allowed after the source has recovered", got)
	}
}
