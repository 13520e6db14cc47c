package slowfs

import (
	"sync"
	"time"
)

// Delays are what each request costs. Requests wait side by side, and share only the bandwidth.
type Delays struct {
	Lookup time.Duration `json:"lookup_ns"`
	Open   time.Duration `json:"open_ns"`
	Read   time.Duration `json:"read_ns"`
	// MBps limits all reads together, in millions of bytes a second. Zero is no limit.
	MBps float64 `json:"mbps"`
}

// SetDelays changes the cost of the requests that arrive from now on.
func (f *FS) SetDelays(delays Delays) {
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	f.link.delays = delays
}

// link is the imagined network between the mount and its server.
type link struct {
	mu     sync.Mutex
	delays Delays
	freeAt time.Time
}

func (l *link) current() Delays {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.delays
}

// transfer queues size bytes behind those already on their way, and returns how long until the last is sent.
func (l *link) transfer(size int64) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.delays.MBps <= 0 {
		return 0
	}
	now := time.Now()
	if l.freeAt.Before(now) {
		l.freeAt = now
	}
	l.freeAt = l.freeAt.Add(atSpeed(size, l.delays.MBps))
	return l.freeAt.Sub(now)
}

// atSpeed is the time that size bytes take at a speed in millions of bytes a second, where zero is no limit.
func atSpeed(size int64, mbps float64) time.Duration {
	if mbps <= 0 {
		return 0
	}
	return time.Duration(float64(size) / mbps * float64(time.Microsecond))
}
