package shared

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"gofetch/internal/source"
)

// leaseWait bounds the wait for a node that is alive but stuck. It is below the job's own wait for a file.
const leaseWait = 2 * leaseTime

// Wrap returns a backend whose files are read by way of the store, if they have a name that holds across machines.
// An object in a bucket must have been described by Stat, since a listing does not show that it may be read.
func (t *Tier) Wrap(b source.Backend) source.Backend {
	if t == nil {
		return b
	}
	return backend{b, t}
}

type backend struct {
	source.Backend
	tier *Tier
}

// Open opens the source even if the store has every chunk, so that an entry is only for those who may read its file.
func (b backend) Open(ctx context.Context, f *source.File) (source.Reader, error) {
	origin, err := b.Backend.Open(ctx, f)
	if err != nil {
		return nil, err
	}
	name := b.tier.names.of(f)
	if name == "" || f.Stat.Size == 0 {
		return origin, nil
	}
	return &reader{Reader: origin, tier: b.tier, name: name, size: f.Stat.Size}, nil
}

// reader takes each chunk from the store, or else from the source on behalf of all nodes. Leases are
// for chunks, so nodes that want one large file at once each read a part of it.
type reader struct {
	source.Reader
	tier    *Tier
	name    string
	size    int64
	relayed int64
}

func (r *reader) Relayed() int64 { return r.relayed }

func (r *reader) Lanes() source.Lanes {
	lanes := r.Reader.Lanes()
	lanes.Stripe = r.tier.chunk
	return lanes
}

func (r *reader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	return &stream{reader: r, ctx: ctx, at: offset, end: offset + length, release: func() {}}, nil
}

type stream struct {
	*reader
	ctx     context.Context
	at, end int64
	rest    bytes.Reader // of the chunk in hand
	release func()
}

func (s *stream) Read(data []byte) (int, error) {
	if s.at == s.end {
		return 0, io.EOF
	}
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	if s.rest.Len() == 0 {
		_ = s.Close()
		start := s.at - s.at%s.tier.chunk
		size := min(s.tier.chunk, s.size-start)
		if err := s.tier.memory.Acquire(s.ctx, size); err != nil {
			return 0, err
		}
		// The chunk's memory is in use until it has been both read here and written to the store.
		var writing sync.WaitGroup
		s.release = func() {
			go func() {
				writing.Wait()
				s.tier.memory.Release(size)
			}()
		}
		chunk, err := s.chunk(s.ctx, start, size, &writing)
		if err != nil {
			return 0, err
		}
		s.rest.Reset(chunk[s.at-start : min(size, s.end-start)])
	}
	n, err := s.rest.Read(data)
	s.at += int64(n)
	return n, err
}

func (s *stream) Close() error {
	s.release()
	s.release = func() {}
	return nil
}

func chunkKey(name string, fileSize, start, size int64) key {
	return keyOf(fmt.Sprintf("%s\x00%d\x00%d\x00%d", name, fileSize, start, size))
}

func (r *reader) chunk(ctx context.Context, start, size int64, writing *sync.WaitGroup) ([]byte, error) {
	t, k := r.tier, chunkKey(r.name, r.size, start, size)
	l := t.current(ctx)
	found, next := t.seek(ctx, l, k, size)
	if found != nil {
		r.relayed += size
		return found, nil
	}
	stopRenewing := func() {}
	if next == leased {
		stopRenewing = t.keepLease(l, k)
	}
	entry, payload := blank(size)
	err := r.Piece(ctx, payload, start)
	if next != readOnly {
		writing.Go(func() {
			stopRenewing()
			if (err != nil || !t.put(l, k, entry)) && next == leased {
				t.do(l, k, func(ctx context.Context) error { return l.remove(ctx, k) })
			}
		})
	}
	return payload, err
}

// followUp is what a node does in the store after it has read a chunk from the source.
type followUp int

const (
	readOnly followUp = iota
	overwrite
	leased
)

// seek returns a chunk, waiting for it while another node has the lease.
func (t *Tier) seek(ctx context.Context, l *link, k key, size int64) ([]byte, followUp) {
	began, waited := time.Now(), false
	for l != nil && ctx.Err() == nil {
		var value []byte
		if !t.do(l, k, func(ctx context.Context) (err error) { value, err = l.get(ctx, k); return err }) {
			break
		}
		if payload, sound := unseal(k, value); sound && int64(len(payload)) == size {
			t.counters.Hits.Add(1)
			t.counters.BytesRead.Add(size)
			return payload, readOnly
		}
		if next, decided := t.missed(l, k, value, time.Since(began)); decided {
			t.counters.Misses.Add(1)
			return nil, next
		}
		if !waited {
			waited = true
			t.counters.Waits.Add(1)
		}
		pause(ctx, min(max(time.Since(began)/2, 5*time.Millisecond), 200*time.Millisecond))
	}
	if ctx.Err() == nil {
		t.counters.Bypassed.Add(1)
	}
	return nil, readOnly
}

// missed decides what to do about a key that holds no entry, or else that it is worth waiting for.
func (t *Tier) missed(l *link, k key, value []byte, waited time.Duration) (next followUp, decided bool) {
	switch {
	case value != nil && string(value) != lease:
		t.counters.Corrupt.Add(1)
		return overwrite, true
	case waited > leaseWait:
		return overwrite, true
	case value != nil:
		return readOnly, false
	case !t.mayWrite():
		return readOnly, true
	}
	var won bool
	if !t.do(l, k, func(ctx context.Context) (err error) { won, err = l.claim(ctx, k); return err }) {
		return readOnly, true
	}
	return leased, won
}

// keepLease renews a lease until stop is called. No renewal is under way once stop has returned, since it would shorten the entry's life.
func (t *Tier) keepLease(l *link, k key) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	until := time.Now().Add(leaseWait)
	timer = time.AfterFunc(leaseTime/3, func() {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(until) && t.do(l, k, func(ctx context.Context) error { return l.renew(ctx, k) }) {
			timer.Reset(leaseTime / 3)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		until = time.Time{}
		timer.Stop()
	}
}
