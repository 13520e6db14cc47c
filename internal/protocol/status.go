package protocol

import (
	"math"
	"time"
)

// Command is the job's command line.
func (b *Board) Command() string { return text(b.command[:]) }

// CacheDir is the cache directory, if there is one.
func (b *Board) CacheDir() string { return text(b.cacheDir[:]) }

// Started is when the board was made.
func (b *Board) Started() time.Time { return time.Unix(0, b.started) }

// The values of Stopping.
const (
	StopAsked    = 1 + iota // the engine's next TERM is the supervisor's
	StopFinished            // the engine has nothing left to count or write
)

// Responsive reports whether an engine has given a sign of life lately.
func (b *Board) Responsive() bool { return Now()-b.Heartbeat.Load() <= heartbeatLimit }

// SharedState is how the shared store stands.
type SharedState int64

// The states.
const (
	SharedOff SharedState = iota
	SharedUp
	SharedFull // or otherwise refusing writes
	SharedDown
)

const firstBound = 1.0 / (1 << 14) // seconds

// Bound is the longest time that a bucket of Latencies holds, in seconds.
func Bound(bucket int) float64 { return firstBound * math.Exp2(float64(bucket)/BucketsPerDoubling) }

func bucketOf(seconds float64) int {
	bucket := math.Ceil(BucketsPerDoubling * math.Log2(max(seconds, firstBound)/firstBound))
	return min(int(bucket), LatencyBuckets-1)
}

// Fetched counts a fetch that read so many bytes from the source. Only one goroutine may call it at a time.
func (c *MeasureCounters) Fetched(took time.Duration, bytes int64) {
	c.Latencies[bucketOf(took.Seconds())].Add(1)
	c.FetchTime.Add(int64(took))
	c.FetchBytes.Add(bytes)
	if floor := c.FetchFloor.Load(); floor == 0 || int64(took) < floor {
		c.FetchFloor.Store(int64(took))
	}
}
