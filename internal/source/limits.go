package source

import (
	"context"
	"io"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

// Bounds are the terms of Limits.
type Bounds struct {
	// Requests is the most in flight at each source, and AllRequests, unless that is less, at all together.
	Requests, AllRequests int
	// BytesPerSecond is for all sources together, and 0 for no limit.
	BytesPerSecond int64
	// SourceOf names the source of a path or URL, with no request. If it is nil, there is one source.
	SourceOf func(name string) string
}

// Limits bound the requests in flight and the bytes a second. They are safe for concurrent use.
type Limits struct {
	bounds    Bounds
	bySource  sync.Map // of *semaphore.Weighted
	all       *semaphore.Weighted
	bandwidth *rate.Limiter
}

// NewLimits returns limits with nothing in flight.
func NewLimits(b Bounds) *Limits {
	l := &Limits{bounds: b, all: semaphore.NewWeighted(int64(max(b.Requests, b.AllRequests)))}
	if b.BytesPerSecond > 0 {
		l.bandwidth = rate.NewLimiter(rate.Limit(b.BytesPerSecond), int(max(1, b.BytesPerSecond/10)))
	}
	return l
}

// Request runs one request for a path or URL, once there is room for it.
func (l *Limits) Request(ctx context.Context, name string, request func() error) error {
	at, err := l.enter(ctx, name)
	if err != nil {
		return err
	}
	defer l.leave(at)
	return request()
}

func (l *Limits) enter(ctx context.Context, name string) (*semaphore.Weighted, error) {
	from := ""
	if l.bounds.SourceOf != nil {
		from = l.bounds.SourceOf(name)
	}
	known, found := l.bySource.Load(from)
	if !found {
		known, _ = l.bySource.LoadOrStore(from, semaphore.NewWeighted(int64(l.bounds.Requests)))
	}
	at := known.(*semaphore.Weighted)
	if err := at.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := l.all.Acquire(ctx, 1); err != nil {
		at.Release(1)
		return nil, err
	}
	return at, nil
}

func (l *Limits) leave(at *semaphore.Weighted) {
	l.all.Release(1)
	at.Release(1)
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

// Limited keeps a backend within limits. An open Reader counts as one request.
func Limited(b Backend, limits *Limits) Backend { return limited{b, limits} }

type limited struct {
	backend Backend
	limits  *Limits
}

func (l limited) Stat(ctx context.Context, name string, fresh func(Place) bool) (file File, err error) {
	err = l.limits.Request(ctx, name, func() error {
		file, err = l.backend.Stat(ctx, name, fresh)
		return err
	})
	return file, err
}

func (l limited) List(ctx context.Context, folder, after string, visit func(Entry) bool) error {
	return l.limits.Request(ctx, folder, func() error { return l.backend.List(ctx, folder, after, visit) })
}

func (l limited) Open(ctx context.Context, file *File) (Reader, error) {
	at, err := l.limits.enter(ctx, file.Real)
	if err != nil {
		return nil, err
	}
	reader, err := l.backend.Open(ctx, file)
	if err != nil {
		l.limits.leave(at)
		return nil, err
	}
	return &limitedReader{reader, l.limits, at}, nil
}

type limitedReader struct {
	Reader
	limits *Limits
	at     *semaphore.Weighted
}

func (r *limitedReader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	stream, err := r.Reader.Range(ctx, offset, length)
	if err != nil {
		return nil, err
	}
	return &limitedStream{stream, ctx, r.limits, length}, nil
}

func (r *limitedReader) Piece(ctx context.Context, into []byte, offset int64) error {
	if err := r.limits.Spend(ctx, int64(len(into))); err != nil {
		return err
	}
	return r.Reader.Piece(ctx, into, offset)
}

func (r *limitedReader) Finish() error {
	defer r.limits.leave(r.at)
	return r.Reader.Finish()
}

type limitedStream struct {
	io.ReadCloser
	ctx    context.Context
	limits *Limits
	left   int64
}

// Read pays before it reads, and so reads all that it has paid for.
func (s *limitedStream) Read(data []byte) (int, error) {
	if s.left == 0 {
		return 0, io.EOF
	}
	data = data[:min(int64(len(data)), s.left)]
	if err := s.limits.Spend(s.ctx, int64(len(data))); err != nil {
		return 0, err
	}
	n, err := io.ReadFull(s.ReadCloser, data)
	s.left -= int64(n)
	return n, err
}
