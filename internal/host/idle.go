package host

import (
	"math"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// The kernel counts in hundredths of a second, so idle time is measured over at least shortestIdle. A measure over more than longestIdle is too old.
const shortestIdle, longestIdle = 200 * time.Millisecond, 2 * time.Second

// IdleCores shares out the processor time that this machine has lately left unused. Its zero value is ready, and it is safe for concurrent use.
type IdleCores struct {
	mu      sync.Mutex
	at      time.Time
	seconds float64 // that the cores had been idle by then
	left    float64
}

// Take reports whether so many cores are idle that nobody has taken since they were last counted. Ask again soon if not.
func (c *IdleCores) Take(cores float64) bool { return c.take(cores, time.Now(), idleSeconds) }

func (c *IdleCores) take(cores float64, now time.Time, read func() (float64, error)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if elapsed := now.Sub(c.at); elapsed >= shortestIdle {
		seconds, err := read()
		switch {
		case err != nil, seconds == 0: // some sandboxes count nothing
			c.left = math.Inf(1)
		case elapsed > longestIdle:
			c.left = 0
		default:
			c.left = (seconds - c.seconds) / elapsed.Seconds()
		}
		c.at, c.seconds = now, seconds
	}
	if c.left < cores {
		return false
	}
	c.left -= cores
	return true
}

func idleSeconds() (float64, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	stat, err := fs.Stat()
	return stat.CPUTotal.Idle + stat.CPUTotal.Iowait, err
}
