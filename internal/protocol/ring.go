package protocol

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// EventKind says what an event reports.
type EventKind uint16

// The kinds, and what A and B hold.
const (
	Ask      EventKind = iota + 1 // A: Unknown, if only an existing copy is wanted; B: when the job began to wait
	Damaged                       // A: the copy's serial; B: as for Ask
	Opened                        // A: how; B: the descriptor
	Progress                      // A: the plan; B: batches received
	Drop                          // A: the plan
	Note
	Decoded // the decoded cache's own
	Read    // A: the low half of the path's key; B: the offset; the text: the length, in 8 bytes
	Epoch   // A: how many epochs the loader has begun before
	Used    // the job has finished with one open of a large data file. A: the bytes that it used; B: in how many separate runs; the text: the path
	Ended   // A: a plan whose reader has stopped
)

// How a file was opened.
const (
	FromCopy = 1 << iota
	Waited
	Missed
	Unknown  // the engine has said nothing about the file or its family
	InSample // by a DataLoader's dataset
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

type cell struct {
	sequence atomic.Uint64
	text     [cellText]byte
}

const (
	eventHeader = 48
	textLimit   = 3800
	// stuckAfter is how long a reservation may stay unpublished before its writer is taken for dead.
	stuckAfter = 250 * time.Millisecond
)

// Reader takes events from a board's ring. A ring has one reader at a time.
//
// A writer that was only paused may, once skipped, scribble over a later event. That can garble
// a hint but not a verdict, because the engine derives each key from the path that it received.
type Reader struct {
	board      *Board
	stuckAt    uint64
	stuckSince int64
	rung       uint32
	buffer     []byte
}

// Reader continues where the last one stopped.
func (b *Board) Reader() *Reader { return &Reader{board: b} }

// Read appends the events that are ready.
func (r *Reader) Read(events []Event) []Event {
	b := r.board
	r.rung = b.doorbell.Load()
	at, head := b.tail.Load(), b.head.Load()
	if head-at > cellCount {
		at = head
	}
	for skipping := false; at < head; {
		if b.ring[at%cellCount].sequence.Load() != at+1 {
			if skipping = skipping || r.stuck(at); !skipping {
				break
			}
			at++
			continue
		}
		skipping = false
		event, cells, ok := r.decode(at, head-at)
		if ok {
			events = append(events, event)
		}
		at += cells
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
	length := int(binary.LittleEndian.Uint16(r.board.ring[at%cellCount].text[2:]))
	cells := uint64(eventHeader+length+cellText-1) / cellText
	if length > textLimit || cells > available {
		return Event{}, 1, false
	}
	data := r.buffer[:0]
	for i := range cells {
		data = append(data, r.board.ring[(at+i)%cellCount].text[:]...)
	}
	r.buffer = data
	return Event{
		Kind:   EventKind(binary.LittleEndian.Uint16(data)),
		PID:    int32(binary.LittleEndian.Uint32(data[4:])),
		Time:   int64(binary.LittleEndian.Uint64(data[8:])),
		A:      int64(binary.LittleEndian.Uint64(data[16:])),
		B:      int64(binary.LittleEndian.Uint64(data[24:])),
		Thread: int32(binary.LittleEndian.Uint32(data[32:])),
		Rank:   int32(binary.LittleEndian.Uint32(data[36:])),
		Worker: int32(binary.LittleEndian.Uint32(data[40:])),
		Text:   string(data[eventHeader : eventHeader+length]),
	}, cells, true
}

// Wait sleeps until the job has asked something since the last Read, or for the given time.
func (r *Reader) Wait(limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	futex(&r.board.doorbell, futexWait, uintptr(r.rung), &timeout)
}

// Rouse ends the reader's Wait.
func (b *Board) Rouse() {
	b.doorbell.Add(1)
	futex(&b.doorbell, futexWake, 1, nil)
}
