package measure

import (
	"context"
	"slices"
	"time"

	"gofetch/internal/diagnose/probe"
)

// A job that waits for its reads cannot tell a distant server from a narrow link, and GoFetch cures only
// the first. So a few files that the job has read are read again side by side, more as it reads more.
var probeRounds = []struct{ after, reads int }{{64, 16}, {1024, 64}, {16384, 256}}

const (
	// Files below probeSize cost requests rather than bytes, and are not read again.
	probeSize = 8 << 10
	// A job with a few large files gets its first round after probeAfter.
	probeAfter = 2 * time.Second
)

// observed is the files that the job has read cold under --observe.
type observed struct {
	latest  []string
	count   int
	since   time.Time
	round   int
	probing bool
}

func (o *observed) add(path string) {
	if o.count++; o.count == 1 {
		o.since = time.Now()
	}
	if o.round < len(probeRounds) {
		o.latest = append(o.latest[max(len(o.latest)-512, 0):], path)
	}
}

// probeIfDue starts the next round if the job has read enough for it.
func (m *Meter) probeIfDue(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	o := &m.observed
	if o.probing || o.count == 0 || o.round == len(probeRounds) {
		return
	}
	round := probeRounds[o.round]
	if o.count < round.after && (o.round > 0 || time.Since(o.since) < probeAfter) {
		return
	}
	o.probing = true
	o.round++
	paths := slices.Clone(o.latest[:min(len(o.latest), round.reads)])
	go func() {
		files := probe.Describe(paths)
		size := probe.MeanSize(files)
		m.counters.FileBytes.Store(size)
		if size >= probeSize {
			reads := min(round.reads, m.options.MaxInflight)
			if rate, err := probe.Burst(ctx, files, reads); err == nil {
				m.counters.SourceRate.Store(max(int64(rate), m.counters.SourceRate.Load()))
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		o.probing = false
	}()
}
