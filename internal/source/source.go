// Package source reads the data where it lives, within limits that protect a shared server.
package source

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// ErrChanging means that the source changed during a read, or so recently that it may still be changing.
var ErrChanging = errors.New("the file is still being written")

// Object is one version of a file, as it has just been seen.
type Object struct {
	// Name identifies the file in the cache, for every job and every spelling of its path.
	Name    string
	Version uint64
	// Untagged, unless 0, is the version without the mount's origin, as earlier releases stored it.
	// It is set only where a copy that has it cannot be another origin's.
	Untagged uint64
	Size     int64
	// Stripe is the least that is worth a request of its own when the file is read in parallel.
	// It is a multiple of the cache's block size.
	Stripe int64
	Open   func(ctx context.Context) (Reader, error)
	// Fallback, if set, is told why reading failed, and returns another way to the same file.
	Fallback func(cause error) Object
}

// Reader reads an Object. Ranges may be read at once.
type Reader interface {
	Range(ctx context.Context, offset, length int64) (io.ReadCloser, error)
	// Piece reads a part and nothing beyond it, and fails if the bytes may not be of the Object's version.
	Piece(ctx context.Context, into []byte, offset int64) error
	// Finish ends the reading, and fails if the bytes may not all be of the Object's version.
	Finish() error
}

// Relay is a Reader that takes what it can from a nearer tier. It spends the source's bandwidth itself, on the rest.
type Relay interface {
	// Relayed returns how many bytes have come from that tier.
	Relayed() int64
}

// Limits bound the requests in flight and the bytes a second. They are safe for concurrent use.
type Limits struct {
	requests  *semaphore.Weighted
	bandwidth *rate.Limiter
}

// NewLimits returns limits of so many requests and bytes a second, where 0 bytes means no limit.
func NewLimits(requests int, bytesPerSecond int64) *Limits {
	l := &Limits{requests: semaphore.NewWeighted(int64(requests))}
	if bytesPerSecond > 0 {
		l.bandwidth = rate.NewLimiter(rate.Limit(bytesPerSecond), int(max(1, bytesPerSecond/10)))
	}
	return l
}

// Request runs one request once there is room for it.
func (l *Limits) Request(ctx context.Context, request func() error) error {
	if err := l.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.requests.Release(1)
	return request()
}

// Spend waits until so many bytes may be read.
func (l *Limits) Spend(ctx context.Context, bytes int64) error {
	for l.bandwidth != nil && bytes > 0 {
		n := min(bytes, int64(l.bandwidth.Burst()))
		if err := l.bandwidth.WaitN(ctx, int(n)); err != nil {
			return err
		}
		bytes -= n
	}
	return ctx.Err()
}

// InLanes cuts a length into up to 32 runs of whole stripes, and reads each as a request of its
// own. Each lane is one sequential stream, which is what servers and the kernel read ahead for.
func (l *Limits) InLanes(ctx context.Context, length, stripe int64, read func(ctx context.Context, offset, length int64) error) error {
	const mostLanes = 32
	if length <= stripe {
		return l.Request(ctx, func() error { return read(ctx, 0, length) })
	}
	run := (length + mostLanes*stripe - 1) / (mostLanes * stripe) * stripe
	lanes, ctx := errgroup.WithContext(ctx)
	for offset := int64(0); offset < length; offset += run {
		lanes.Go(func() error {
			return l.Request(ctx, func() error { return read(ctx, offset, min(run, length-offset)) })
		})
	}
	return lanes.Wait()
}
