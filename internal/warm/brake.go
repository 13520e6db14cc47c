package warm

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"gofetch/internal/fetch"
	"gofetch/internal/source"
)

// brake gives a mount that fails fewer files at a time, since that is how a mount shows that its
// server throttles or times out. Each failure takes one place away, and one comes back for each round of successes.
type brake struct {
	places *semaphore.Weighted

	mu            sync.Mutex
	most, allowed int
	successes     int // since a place last went or came back
}

func newBrake(most int) *brake {
	return &brake{places: semaphore.NewWeighted(int64(most)), most: most, allowed: most}
}

// do runs work once there is a place for it.
func (b *brake) do(ctx context.Context, work func() (failed bool)) error {
	if err := b.places.Acquire(ctx, 1); err != nil {
		return err
	}
	failed := work()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.successes++; failed {
		b.successes = 0
	}
	switch {
	case failed && b.allowed > 1:
		b.allowed--
	case b.successes >= b.allowed && b.allowed < b.most:
		b.allowed, b.successes = b.allowed+1, 0
		b.places.Release(2)
	default:
		b.places.Release(1)
	}
	return nil
}

// fetch is Fetch behind the brake. An object store that is busy has been slowed down by source.Retrying already.
func (w *warming) fetch(ctx context.Context, request fetch.Request, progress func(int64)) (result fetch.Result) {
	err := w.brake.do(ctx, func() bool {
		result = w.fetcher.Fetch(ctx, request, progress)
		return result.Outcome == fetch.Failed && !errors.Is(result.Err, source.ErrBusy)
	})
	if err != nil {
		return fetch.Result{Outcome: fetch.Canceled, Err: err}
	}
	return result
}
