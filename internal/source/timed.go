package source

import (
	"context"
	"io"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source/cost"
)

// onwardBytes is how much of a stream is timed at once. Buffers along the way make single reads uneven.
const onwardBytes = FileStripe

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
	return &timedReader{Reader: reader, timer: t.timer, meter: meter, name: name, object: file.IsObject(), streams: file.IsObject() || Streams(file.Mount), next: -1}, nil
}

type timedReader struct {
	Reader
	timer           Timer
	meter           *cost.Meter
	name            string
	object, streams bool
	// next is where the last read ended.
	next int64
}

func (r *timedReader) Piece(ctx context.Context, into []byte, offset int64) error {
	request := r.meter.Begin(cost.Read, now())
	err := r.Reader.Piece(ctx, into, offset)
	if r.meter.End(request, now(), int64(len(into)), err != nil); err == nil {
		r.timer.Brought(r.name, int64(len(into)))
	}
	return err
}

func (r *timedReader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	s := &timedStream{reader: r, first: r.object || offset != r.next}
	r.next = offset + length
	began := now()
	stream, err := r.Reader.Range(ctx, offset, length)
	if err != nil {
		return nil, err
	}
	s.ReadCloser, s.took = stream, now()-began
	return s, nil
}

// timedStream leaves out the time between reads, in which the caller waits for the limits or writes.
type timedStream struct {
	io.ReadCloser
	reader *timedReader
	first  bool
	// What has been read and not yet recorded.
	bytes int64
	took  time.Duration
}

func (s *timedStream) Read(data []byte) (int, error) {
	r, kind := s.reader, cost.ReadOn
	if s.first {
		kind = cost.Read
	}
	request := r.meter.Begin(kind, now())
	began := now()
	n, err := s.ReadCloser.Read(data)
	s.bytes += int64(n)
	due := s.first || s.bytes >= onwardBytes || !r.streams
	r.meter.End(request.Earlier(s.took), now(), s.bytes, !due)
	if s.took += now() - began; due && s.bytes > 0 {
		s.first, s.bytes, s.took = false, 0, 0
	}
	r.timer.Brought(r.name, int64(n))
	return n, err
}
