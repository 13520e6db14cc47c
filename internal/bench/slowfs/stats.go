package slowfs

import (
	"maps"
	"sync"
)

// Counts are the requests that reached the mount, which excludes those that the kernel answered from its caches.
// Reads that fail or hang are counted, but bring no bytes.
type Counts struct {
	Lookups int64 `json:"lookups"`
	Opens   int64 `json:"opens"`
	Reads   int64 `json:"reads"`
	Bytes   int64 `json:"bytes"`
	// Streams are the requests of a mount that streams. AbandonedBytes, a part of Bytes, were sent and never read.
	Streams        int64 `json:"streams"`
	AbandonedBytes int64 `json:"abandoned_bytes"`
	// OpensBy and BytesBy are keyed by the name of the process that opened the file.
	OpensBy map[string]int64 `json:"opens_by"`
	BytesBy map[string]int64 `json:"bytes_by"`
}

func newCounts() *Counts {
	return &Counts{OpensBy: map[string]int64{}, BytesBy: map[string]int64{}}
}

func (c *Counts) clone() Counts {
	clone := *c
	clone.OpensBy, clone.BytesBy = maps.Clone(c.OpensBy), maps.Clone(c.BytesBy)
	return clone
}

// Stats is what happened since the mount was made or last reset.
type Stats struct {
	Total Counts `json:"total"`
	// Paths is keyed by the path below the mount point.
	Paths map[string]Counts `json:"paths"`
	// Peak is the most files that were being opened or read at once, and PeakBy the same for each process name.
	Peak   int            `json:"peak"`
	PeakBy map[string]int `json:"peak_by"`
}

// Stats returns a snapshot of the counts.
func (f *FS) Stats() Stats {
	l := &f.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := Stats{Total: l.total.clone(), Paths: map[string]Counts{}, Peak: l.all.peak, PeakBy: map[string]int{}}
	for path, counts := range l.paths {
		stats.Paths[path] = counts.clone()
	}
	for process, gauge := range l.byProcess {
		if gauge.peak > 0 {
			stats.PeakBy[process] = gauge.peak
		}
	}
	return stats
}

// Reset zeroes the counts, and lowers the peaks to what is in flight now.
func (f *FS) Reset() {
	l := &f.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total, l.paths = newCounts(), map[string]*Counts{}
	l.all.peak = len(l.all.requests)
	for _, gauge := range l.byProcess {
		gauge.peak = len(gauge.requests)
	}
}

type ledger struct {
	mu        sync.Mutex
	total     *Counts
	paths     map[string]*Counts
	all       gauge
	byProcess map[string]*gauge
}

// count applies one change to the total and to the path's own counts.
func (l *ledger) count(path string, change func(*Counts)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.paths[path] == nil {
		l.paths[path] = newCounts()
	}
	change(l.total)
	change(l.paths[path])
}

// busy marks a file as being opened or read until the returned function is called.
func (l *ledger) busy(path, process string) (done func()) {
	l.shift(path, process, +1)
	return func() { l.shift(path, process, -1) }
}

func (l *ledger) shift(path, process string, by int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byProcess == nil {
		l.byProcess = map[string]*gauge{}
	}
	if l.byProcess[process] == nil {
		l.byProcess[process] = &gauge{}
	}
	l.all.shift(path, by)
	l.byProcess[process].shift(path, by)
}

// gauge tracks how many distinct files have requests in flight.
type gauge struct {
	requests map[string]int
	peak     int
}

func (g *gauge) shift(path string, by int) {
	if g.requests == nil {
		g.requests = map[string]int{}
	}
	g.requests[path] += by
	if g.requests[path] == 0 {
		delete(g.requests, path)
	}
	g.peak = max(g.peak, len(g.requests))
}
