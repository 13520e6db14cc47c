package scheduler

import "time"

const (
	// The brake engages when failures make up failureLimit of the latest fetches, which three in a row do.
	failureWeight, failureLimit = 1.0 / 8, 0.3
	leastPause, mostPause       = 250 * time.Millisecond, 30 * time.Second
)

// brake keeps requests away from a source that throttles or fails. While it is engaged nothing is
// fetched, and the job reads the source as it would alone. After that, the fetches in flight grow from one.
type brake struct {
	failures float64
	// pause doubles each time, and halves again while all goes well. The latest ends at until.
	pause time.Duration
	until int64
	// allowed is the most fetches in flight since then, or 0 for any.
	allowed int
}

func (b *brake) engaged(now int64) bool { return now < b.until }

// limit is the depth that the brake leaves.
func (b *brake) limit(now int64, depth int) int {
	switch {
	case b.engaged(now):
		return 0
	case b.allowed > 0:
		return min(b.allowed, depth)
	}
	return depth
}

// failed takes in a failed fetch, and reports whether that engaged the brake.
func (b *brake) failed(now int64) bool {
	if b.engaged(now) {
		return false // it was in flight already
	}
	b.failures += (1 - b.failures) * failureWeight
	if b.failures < failureLimit {
		return false
	}
	b.pause = min(max(2*b.pause, leastPause), mostPause)
	b.until, b.allowed = now+int64(b.pause), 1
	return true
}

func (b *brake) worked(now int64) {
	if b.engaged(now) {
		return
	}
	b.failures -= b.failures * failureWeight
	if b.allowed > 0 {
		b.allowed++
	}
	if calm := time.Duration(now - b.until); b.pause > 0 && calm > 4*b.pause {
		b.pause, b.until = b.pause/2, now
		if b.pause < leastPause {
			*b = brake{}
		}
	}
}
