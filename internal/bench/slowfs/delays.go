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

// transfer queues size bytes behind those already on their way, and returns how long until they arrive.
func (l *link) transfer(size int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.delays.MBps <= 0 {
		return l.delays.Read
	}
	now := time.Now()
	if l.freeAt.Before(now) {
		l.freeAt = now
	}
	l.freeAt = l.freeAt.Add(time.Duration(float64(size) / l.delays.MBps * float64(time.Microsecond)))
	return l.freeAt.Sub(now) + l.delays.Read
}
