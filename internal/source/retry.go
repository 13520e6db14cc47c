package source

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Retrying makes each request that ends in ErrBusy up to so many times, and resumes a broken listing or range.
//
// A busy source gets fewer requests, not more. Each ErrBusy takes one from the requests that may be
// made at once, and answers win them back slowly. While nothing is answered, all requests share one
// growing pause and one count of attempts, so a source that is down is not asked again by each.
func Retrying(b Backend, attempts int) Backend {
	return &retrying{backend: b, attempts: attempts, allowed: math.MaxInt32, turn: make(chan struct{}, 1), ended: make(chan struct{}, 1)}
}

type retrying struct {
	backend  Backend
	attempts int
	turn     chan struct{} // held by the request that is next
	ended    chan struct{} // wakes that request

	mu        sync.Mutex
	running   int
	allowed   float64
	notBefore time.Time
	round     int   // requests that began in one round count as one failure
	failed    int   // rounds since the last answer
	outages   int   // times that failed has reached attempts
	cause     error // of the last outage
}

// backoff is the pause after so many failures in a row: up to 100 ms at first, and at most 3.2 s.
func backoff(failures int) time.Duration {
	half := 50 * time.Millisecond << min(failures-1, 5)
	return half + rand.N(half)
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// do calls request until it gives anything but ErrBusy, or the attempts are spent.
func (r *retrying) do(ctx context.Context, request func() error) error {
	r.mu.Lock()
	outages := r.outages
	r.mu.Unlock()
	for attempt := 1; ; attempt++ {
		round, err := r.enter(ctx, outages)
		if err != nil {
			return err
		}
		err = request()
		r.leave(round, err)
		if !errors.Is(err, ErrBusy) || attempt >= r.attempts {
			return err
		}
		if err := sleep(ctx, backoff(attempt)); err != nil {
			return err
		}
	}
}

// enter waits until a request may be made. It fails if there have been more outages than the caller knows of.
func (r *retrying) enter(ctx context.Context, outages int) (round int, err error) {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for ctx.Err() == nil {
		if r.outages != outages {
			return 0, r.cause
		}
		var pauseOver <-chan time.Time
		if left := time.Until(r.notBefore); left > 0 {
			pauseOver = time.After(left)
		} else if r.running < int(r.allowed) {
			r.running++
			return r.round, nil
		}
		r.mu.Unlock()
		select {
		case <-r.ended:
		case <-pauseOver:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	return 0, ctx.Err()
}

func (r *retrying) leave(round int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case errors.Is(err, ErrBusy):
		r.allowed = max(1, min(r.allowed, float64(r.running))-1)
		if round == r.round {
			r.roundFailed(err)
		}
	case !errors.Is(err, context.Canceled):
		r.allowed += 1 / r.allowed
		r.failed = 0
	}
	r.running--
	select {
	case r.ended <- struct{}{}:
	default:
	}
}

func (r *retrying) roundFailed(cause error) {
	r.round++
	r.failed++
	if r.failed > 1 {
		r.notBefore = time.Now().Add(backoff(r.failed))
	}
	if r.failed >= r.attempts {
		r.failed, r.cause = 0, cause
		r.outages++
	}
}

func (r *retrying) Stat(ctx context.Context, name string, fresh func(Place) bool) (file File, err error) {
	err = r.do(ctx, func() error {
		file, err = r.backend.Stat(ctx, name, fresh)
		return err
	})
	return file, err
}

// List counts attempts afresh whenever it has got further.
func (r *retrying) List(ctx context.Context, folder, after string, visit func(Entry) bool) error {
	for {
		var brokeOff bool
		err := r.do(ctx, func() error {
			from := after
			err := r.backend.List(ctx, folder, from, func(e Entry) bool {
				after = e.Name
				return visit(e)
			})
			if brokeOff = errors.Is(err, ErrBusy) && after != from; brokeOff {
				return nil
			}
			return err
		})
		if !brokeOff {
			return err
		}
		if err := sleep(ctx, backoff(1)); err != nil {
			return err
		}
	}
}

// Open is not retried: a backend that can be busy makes its requests when it is read.
func (r *retrying) Open(ctx context.Context, file *File) (Reader, error) {
	reader, err := r.backend.Open(ctx, file)
	if err != nil {
		return nil, err
	}
	return &retryingReader{reader, r}, nil
}

type retryingReader struct {
	Reader
	retries *retrying
}

func (r *retryingReader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	return &resumingStream{reader: r, ctx: ctx, at: offset, end: offset + length}, nil
}

func (r *retryingReader) Piece(ctx context.Context, into []byte, offset int64) error {
	return r.retries.do(ctx, func() error { return r.Reader.Piece(ctx, into, offset) })
}

// resumingStream goes on from where it was when a range breaks off. An attempt has worked once it has brought a byte.
type resumingStream struct {
	reader  *retryingReader
	ctx     context.Context
	at, end int64
	body    io.ReadCloser // nil until connected
}

func (s *resumingStream) Read(data []byte) (n int, err error) {
	if s.at == s.end {
		return 0, io.EOF
	}
	if s.body != nil {
		if n, err = s.read(data); !errors.Is(err, ErrBusy) {
			return n, err
		}
		if err := sleep(s.ctx, backoff(1)); err != nil {
			return 0, err
		}
	}
	err = s.reader.retries.do(s.ctx, func() error {
		body, err := s.reader.Reader.Range(s.ctx, s.at, s.end-s.at)
		if err == nil {
			s.body = body
			n, err = s.read(data)
		}
		return err
	})
	return n, err
}

// read gives bytes or an error, never both.
func (s *resumingStream) read(data []byte) (int, error) {
	n, err := s.body.Read(data)
	if s.at += int64(n); n > 0 || err == nil {
		return n, nil
	}
	_ = s.Close()
	return 0, err
}

func (s *resumingStream) Close() error {
	body := s.body
	if s.body = nil; body == nil {
		return nil
	}
	return body.Close()
}
