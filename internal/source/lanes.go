package source

import (
	"context"
	"iter"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// mostLanes is the most lanes that read one file at once.
const mostLanes = 32

// Lanes says how a file is read in parallel. A lane is a run of the file that is read in order
// through a handle of its own, which is what servers, bucket mounts and the kernel read ahead for.
type Lanes struct {
	// Stripe is the least that is worth a request of its own. It is a multiple of the cache's block size.
	Stripe int64
	// Meter decides when a lane is split. With none, a lane costs nothing, and the file is split at once into as many as it has stripes for.
	Meter *Meter
	// Most, unless 0, bounds that number.
	Most int64
}

// Lane is a run of whole stripes, or one that ends the file. Its End comes nearer if it is split.
type Lane struct {
	Offset, End int64

	reading *reading
}

// reading is one call of Lanes.Read.
type reading struct {
	Lanes
	group *errgroup.Group // nil if there can be only one lane
	work  func(*Lane) error
	lanes atomic.Int32
}

// Read calls read with each lane of the first length bytes, at once, and returns the first error when all have returned.
// The lane at offset 0 is always read, also if ctx has ended.
func (l Lanes) Read(ctx context.Context, length int64, read func(context.Context, *Lane) error) error {
	if length <= l.Stripe {
		return read(ctx, &Lane{End: length, reading: &reading{Lanes: Lanes{Stripe: l.Stripe}}})
	}
	r := &reading{Lanes: l}
	r.group, ctx = errgroup.WithContext(ctx)
	r.work = func(lane *Lane) error {
		defer r.lanes.Add(-1)
		defer l.Meter.leave()
		return read(ctx, lane)
	}
	r.lanes.Store(1)
	l.Meter.enter()
	first := &Lane{End: length, reading: r}
	first.split()
	r.group.Go(func() error { return r.work(first) })
	return r.group.Wait()
}

// Stripes yields the offset and length of each stripe in order. The loop's body reads it, and is timed.
func (l *Lane) Stripes() iter.Seq2[int64, int64] {
	return func(yield func(offset, length int64) bool) {
		r := l.reading
		for first := true; l.Offset < l.End; first = false {
			length, began := min(r.Stripe, l.End-l.Offset), time.Now()
			if !yield(l.Offset, length) {
				return
			}
			l.Offset += length
			if r.Meter != nil {
				r.Meter.read(length, length == r.Stripe, first, time.Since(began))
				l.split()
			}
		}
	}
}

// split hands the later parts of what is left to new lanes, as far as they pay.
func (l *Lane) split() {
	r := l.reading
	stripes := (l.End - l.Offset + r.Stripe - 1) / r.Stripe
	parts := r.Meter.split(stripes, r.Stripe, &r.lanes)
	if r.Meter == nil && r.Most > 0 {
		parts = min(parts, r.Most)
	}
	for part := parts - 1; part > 0; part-- {
		later := &Lane{Offset: l.Offset + stripes*part/parts*r.Stripe, End: l.End, reading: r}
		l.End = later.Offset
		r.group.Go(func() error { return r.work(later) })
	}
}
