package engine

import (
	"context"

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
