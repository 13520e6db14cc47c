package source

import (
	"context"
	"io"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source/cost"
)

// Timer is told of the requests that a Timed backend makes. It must be safe for concurrent use.
type Timer interface {
	// Meter returns that of a file's source, and the name by which the job knows the file.
	Meter(ctx context.Context, file *File) (meter *cost.Meter, name string)
	// LookedUp follows a Stat that took so long.
	LookedUp(ctx context.Context, file *File, took time.Duration)
	// Brought follows each read.
	Brought(name string, bytes int64)
}

// Timed measures a backend's requests. It belongs inside Limited, whose waits are not the source's.
func Timed(b Backend, timer Timer) Backend { return timed{b, timer} }

type timed struct {
	Backend
	timer Timer
}

func now() time.Duration { return time.Duration(protocol.Now()) }

func (t timed) Stat(ctx context.Context, name string, fresh func(Place) bool) (File, error) {
	began := now()
	file, err := t.Backend.Stat(ctx, name, fresh)
	if err == nil {
		t.timer.LookedUp(ctx, &file, now()-began)
	}
	return file, err
}

func (t timed) Open(ctx context.Context, file *File) (Reader, error) {
	meter, name := t.timer.Meter(ctx, file)
	request := meter.Begin(cost.Open, now())
	reader, err := t.Backend.Open(ctx, file)
	if meter.End(request, now(), 0, err != nil); err != nil {
		return nil, err
	}
	first := cost.Read
	if file.Body != nil {
		first = cost.ReadOn // it began with the Stat
	} else if file.Stat.Size <= FileStripe {
		first = cost.ReadSmall
	}
	return &timedReader{
		Reader: reader, timer: t.timer, meter: meter, name: name, first: first, next: -1,
		object: file.IsObject(), paged: !IsURL(file.Real) && !Streams(file.Mount),
	}, nil
}

type timedReader struct {
	Reader
	timer  Timer
	meter  *cost.Meter
	name   string
	object bool
	// paged says that each read is a request, wherever it begins.
	paged bool
	first cost.Kind
	// next is where the last read ended.
	next int64
}

func (r *timedReader) Piece(ctx context.Context, into []byte, offset int64) error {
	request := r.meter.Begin(r.first, now())
	err := r.Reader.Piece(ctx, into, offset)
	if r.meter.End(request, now(), int64(len(into)), err != nil); err == nil {
		r.timer.Brought(r.name, int64(len(into)))
	}
	return err
}

func (r *timedReader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	s := &timedStream{reader: r, kind: cost.ReadOn, length: length}
	if r.object || offset != r.next {
		s.kind = r.first
	}
	r.next = offset + length
	began := now()
	stream, err := r.Reader.Range(ctx, offset, length)
	if err != nil {
		return nil, err
	}
	s.ReadCloser, s.opening = stream, now()-began
	return s, nil
}

type timedStream struct {
	io.ReadCloser
	reader *timedReader
	// kind is that of the next read, to whose time opening is added.
	kind    cost.Kind
	opening time.Duration
	length  int64
	run     cost.Run
	// sampled says that its first read was cut short, to be timed.
	sampled bool
}

func (s *timedStream) Read(data []byte) (int, error) {
	r, next := s.reader, cost.ReadOn
	if s.kind == cost.Read && r.paged && !s.sampled && len(data) > cost.SmallRead && r.meter.WantsSmallRead() {
		data, next, s.sampled = data[:cost.SmallRead], cost.Read, true
	}
	began := now()
	request := r.meter.Begin(s.kind, began)
	n, err := s.ReadCloser.Read(data)
	ended := now()
	r.meter.End(request.Earlier(s.opening), ended, int64(n), false)
	s.length -= int64(n)
	s.run.Read(r.meter, began, ended, int64(n), s.length == 0)
	s.kind, s.opening = next, 0
	r.timer.Brought(r.name, int64(n))
	return n, err
}
