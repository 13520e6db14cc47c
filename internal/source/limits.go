package source

import (
	"context"
	"io"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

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

// Limited keeps a backend within limits. An open Reader counts as one request.
func Limited(b Backend, limits *Limits) Backend { return limited{b, limits} }

type limited struct {
	backend Backend
	limits  *Limits
}

func (l limited) Stat(ctx context.Context, name string, fresh func(Place) bool) (file File, err error) {
	err = l.limits.Request(ctx, func() error {
		file, err = l.backend.Stat(ctx, name, fresh)
		return err
	})
	return file, err
}

func (l limited) List(ctx context.Context, folder, after string, visit func(Entry) bool) error {
	return l.limits.Request(ctx, func() error { return l.backend.List(ctx, folder, after, visit) })
}

func (l limited) Open(ctx context.Context, file *File) (Reader, error) {
	if err := l.limits.requests.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	reader, err := l.backend.Open(ctx, file)
	if err != nil {
		l.limits.requests.Release(1)
		return nil, err
	}
	return &limitedReader{reader, l.limits}, nil
}

type limitedReader struct {
	Reader
	limits *Limits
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
	defer r.limits.requests.Release(1)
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
