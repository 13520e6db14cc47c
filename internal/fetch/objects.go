package fetch

import (
	"context"
	"fmt"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/s3"
)

// Lend takes one of the job's S3 clients, through which the objects below its root are then read. It returns the job's answer.
func (f *Fetcher) Lend(c *protocol.Client) byte {
	// An object can only be copied, so without a cache the engine's requests would all be in vain.
	c.Unusable = c.Unusable || f.settings.CacheSize == 0 || f.settings.Metrics.Observe
	done, err := f.clients.Register(c)
	if err != nil {
		f.note(fmt.Sprintf("some objects were read by the job's own client, since %v", err))
	}
	// An earlier engine may have given the root to another owner, and its slots are still on the board.
	if done.Stale || done.First && f.board.Incarnation.Load() > 1 {
		f.board.Generation.Add(1)
	}
	if done.Stale {
		f.board.Replans.Add(1)
	}
	return done.Answer
}

// beforeObject waits for an object's client, outside the limits, and returns the context for its check.
// With a shared store a check fetches no bytes, since another machine may have them.
func (t *task) beforeObject(ctx context.Context) context.Context {
	t.clients.Await(ctx, t.Path)
	if t.ReadFollows && t.store != nil && t.shared == nil {
		return s3.BeforeReading(ctx)
	}
	return ctx
}

// leftToClient knows what the job would not take from the cache: an object that it has written, and an extent.
func (t *task) leftToClient(file *source.File) (Outcome, bool) {
	if t.board.Changed(t.board.KeyOf(file.Real), &file.Stat) {
		return Changing, true
	}
	return Checked, t.Length > 0
}
