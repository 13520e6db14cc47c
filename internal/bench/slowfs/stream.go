package slowfs

import (
	"sync"
	"time"
)

// Streaming makes a mount read as bucket mounts do. Each handle has one stream, which runs from the offset that
// was asked for to the end of the file. A read that continues it costs only its bytes. Any other read abandons
// it and starts another, which costs Delays.Read. The bytes that an abandoned stream had in flight are paid for.
type Streaming struct {
	// MBps is the speed of one stream, in millions of bytes a second. Zero is no limit.
	MBps float64
	// InFlight is how many bytes the server has sent beyond the last that was read.
	InFlight int64
}

// UsualInFlight is about what one connection has in its buffers and on the wire.
const UsualInFlight = 2 << 20

// stream is one handle's request to the server.
type stream struct {
	Streaming
	mu sync.Mutex // held for the whole of a read, since a stream serves one at a time
	// next is the offset that continues the stream, and end the file's size. They are equal while there is no stream.
	next, end int64
}

// abandon ends the stream, and returns the bytes that were sent for nothing. The caller holds mu.
func (s *stream) abandon() int64 {
	lost := min(s.InFlight, s.end-s.next)
	s.next = s.end
	return lost
}

// readStream counts and waits for size bytes at an offset of a file that ends at end.
func (f *file) readStream(offset, size, end int64) {
	s := f.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if size == 0 {
		return
	}
	var firstByte time.Duration
	var lost int64
	if offset != s.next || s.next == s.end {
		firstByte, lost = f.fs.link.current().Read, s.abandon()
		f.fs.ledger.count(f.path, func(c *Counts) { c.Streams++ })
		f.countLost(lost)
	}
	s.next, s.end = offset+size, max(end, offset+size)
	time.Sleep(firstByte + max(f.fs.link.transfer(lost+size), atSpeed(lost+size, s.MBps)))
}

// closeStream abandons the stream of a handle that is closed. Nobody waits for its bytes, but they fill the link.
func (f *file) closeStream() {
	f.stream.mu.Lock()
	defer f.stream.mu.Unlock()
	lost := f.stream.abandon()
	f.fs.link.transfer(lost)
	f.countLost(lost)
}

func (f *file) countLost(lost int64) {
	if lost == 0 {
		return
	}
	f.countBytes(lost)
	f.fs.ledger.count(f.path, func(c *Counts) { c.AbandonedBytes += lost })
}
