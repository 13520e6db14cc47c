package protocol

import (
	"context"
	"log/slog"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Event is one record of the ring.
type Event struct {
	Kind       EventKind
	PID        int32
	Time, A, B int64
	Text       string
	// Rank and Worker are -1 where the process has none.
	Thread, Rank, Worker int32
}

const (
	eventSize = int(unsafe.Sizeof(event{}))
	// stuckAfter is how long a reservation may stay unpublished before its writer is taken for dead.
	stuckAfter = 250 * time.Millisecond
)

// Reader takes events from a board's ring. A ring has one reader at a time.
//
// A writer that was only paused may, once skipped, scribble over a later event. That can garble
// a hint but not a slot, because the engine derives each key from the path that it received.
type Reader struct {
	board      *Board
	stuckAt    uint64
	stuckSince int64
	wakeSeen   uint32
	buffer     []byte
}

// Reader continues where the last one stopped.
func (b *Board) Reader() *Reader { return &Reader{board: b} }

// Read appends the events that are ready. Those of kind Log go to the log instead.
func (r *Reader) Read(events []Event) []Event {
	b := r.board
	r.wakeSeen = b.engineWake.Load()
	at, head := b.tail.Load(), b.head.Load()
	if head-at > cells {
		at = head
	}
	for skipping := false; at < head; {
		if b.ring[at%cells].sequence.Load() != at+1 {
			if skipping = skipping || r.stuck(at); !skipping {
				break
			}
			at++
			continue
		}
		skipping = false
		e, used, ok := r.decode(at, head-at)
		if ok && e.Kind == Log {
			slog.Log(context.Background(), slog.Level(e.A), e.Text, "job_pid", e.PID)
		} else if ok {
			events = append(events, e)
		}
		at += used
	}
	b.tail.Store(at)
	return events
}

func (r *Reader) stuck(at uint64) bool {
	if r.stuckSince == 0 || r.stuckAt != at {
		r.stuckAt, r.stuckSince = at, Now()
	}
	return Now()-r.stuckSince > int64(stuckAfter)
}

func (r *Reader) decode(at, available uint64) (Event, uint64, bool) {
	e := *(*event)(unsafe.Pointer(&r.board.ring[at%cells].text))
	end := eventSize + int(e.length)
	used := uint64(end+cellText-1) / cellText
	if e.length > nameLimit || used > available {
		return Event{}, 1, false
	}
	data := r.buffer[:0]
	for i := range used {
		data = append(data, r.board.ring[(at+i)%cells].text[:]...)
	}
	r.buffer = data
	return Event{
		Kind: e.kind, PID: e.pid, Time: e.time, A: e.a, B: e.b,
		Thread: e.thread, Rank: e.rank, Worker: e.worker, Text: string(data[eventSize:end]),
	}, used, true
}

// Wait sleeps until the job has asked something since the last Read, or for the given time.
func (r *Reader) Wait(limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	futex(&r.board.engineWake, futexWait, uintptr(r.wakeSeen), &timeout)
}

// Rouse ends the reader's Wait.
func (b *Board) Rouse() {
	b.engineWake.Add(1)
	futex(&b.engineWake, futexWake, 1, nil)
}
