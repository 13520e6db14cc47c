package engine

import (
	"context"
	"slices"
	"time"

	"gofetch/internal/diagnose/probe"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
)

// observe takes a fetch's place under --observe. It runs without the lock.
//
// It answers for the file's whole family, so that the job never waits again. A pending family's opens go
// straight to the source, and count as misses.
func (e *Engine) observe(ctx context.Context, f *file) (r outcome, observing bool) {
	if !e.settings.Watching.Observe {
		return r, false
	}
	r.verdict.State = protocol.Source
	seen, err := e.look(ctx, f.path, nil)
	switch {
	case err != nil:
	case !seen.Regular() || seen.Mount.Kind() == host.Virtual || e.settings.Exclude.Match(seen.Real):
		r.verdict.State = protocol.Ignore
	case e.mounts.remote(&seen):
		r.family = protocol.Pending
	default:
		r.verdict.State, r.family = protocol.Local, protocol.Local
	}
	return r, true
}

// onlyCounts keeps plans from the engine under --observe. That they come at all shows that GoFetch could help.
func (m *measures) onlyCounts(message *protocol.Message) bool {
	if m.engine.settings.Watching.Observe {
		m.engine.counters.Planned.Add(int64(len(message.Entries)))
	}
	return m.engine.settings.Watching.Observe
}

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

// considerProbing is called under the engine's lock.
func (m *measures) considerProbing(ctx context.Context) {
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
			reads := min(round.reads, int(m.engine.settings.MaxInflight))
			if rate, err := probe.Burst(ctx, files, reads); err == nil {
				m.counters.SourceRate.Store(max(int64(rate), m.counters.SourceRate.Load()))
			}
		}
		m.engine.mu.Lock()
		defer m.engine.mu.Unlock()
		o.probing = false
	}()
}
