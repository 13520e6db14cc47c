package trace

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"gofetch/internal/protocol"
)

// pathsKept is how many opens later a descriptor's reads can still be given their path.
const pathsKept = 1 << 16

// RecorderOptions configure a Recorder.
type RecorderOptions struct {
	// Path is the database to write. If it is empty, nothing is written.
	Path string
	// Size and Keep are as in Options.
	Size int64
	Keep time.Duration
	// Note adds a sentence to the run's summary.
	Note func(sentence string)
}

// Recorder turns a job's events into accesses, and writes them to the trace if there is one.
// Opened, Read and Epoch never wait, and are for one goroutine at a time.
type Recorder struct {
	board        *protocol.Board
	note         func(string)
	writer       *Writer // or nil
	wallClock    int64   // minus the board's
	epochs       map[int32]int32
	paths, older map[uint64]opening // by the low half of the key
}

type opening struct {
	path     string
	inSample bool
}

// NewRecorder returns a Recorder that has yet to touch its file.
func NewRecorder(board *protocol.Board, options RecorderOptions) *Recorder {
	r := &Recorder{
		board: board, note: options.Note, wallClock: time.Now().UnixNano() - protocol.Now(),
		epochs: map[int32]int32{}, paths: map[uint64]opening{},
	}
	if options.Path != "" {
		r.writer = NewWriter(Options{
			Path: options.Path, Command: board.Command(), Size: options.Size, Keep: options.Keep,
			Done: func(written, discarded int) {
				board.Guesses.Traced.Add(int64(written))
				board.Guesses.TracesDiscarded.Add(int64(discarded))
			},
		})
	}
	return r
}

// Run writes the trace until the context ends, and then writes what is left.
func (r *Recorder) Run(ctx context.Context) {
	if r.writer == nil {
		return
	}
	if err := r.writer.Run(ctx.Done()); err != nil {
		r.note(fmt.Sprintf("the trace was not recorded in full: %v", err))
	}
}

// ReadFailed reports that the earlier runs in the trace could not be read. It is safe for concurrent use.
func (r *Recorder) ReadFailed(err error) {
	switch {
	case r.writer == nil:
		r.note(fmt.Sprintf("earlier runs were not learned from: %v", err))
	case errors.Is(err, ErrDamaged): // the writer meets any other failure itself, and reports it
		r.writer.Damaged()
	}
}

// Epoch records an event of kind Epoch.
func (r *Recorder) Epoch(event *protocol.Event) { r.epochs[event.Rank] = int32(event.A) }

// Opened records an event of kind Opened.
func (r *Recorder) Opened(event *protocol.Event) Access {
	inSample := event.A&protocol.InSample != 0
	if r.writer != nil || !inSample {
		r.remember(r.board.KeyOf(event.Text).Low, opening{event.Text, inSample})
	}
	return r.record(event, Open, event.Text, None, None)
}

// Read records an event of kind Read, and says whether the file was opened within a DataLoader's sample.
// If the open is not known, it records nothing.
func (r *Recorder) Read(event *protocol.Event) (access Access, inSample, known bool) {
	key := uint64(event.A)
	o, known := r.paths[key]
	if !known {
		if o, known = r.older[key]; known {
			r.remember(key, o)
		}
	}
	if !known || len(event.Text) != 8 {
		return Access{}, false, false
	}
	return r.record(event, Read, o.path, event.B, int64(binary.LittleEndian.Uint64([]byte(event.Text)))), o.inSample, true
}

func (r *Recorder) record(event *protocol.Event, kind, path string, offset, length int64) Access {
	epoch, known := r.epochs[event.Rank]
	if !known {
		epoch = None
	}
	a := Access{
		Time: event.Time + r.wallClock, PID: event.PID, Thread: event.Thread, Rank: event.Rank, Worker: event.Worker, Epoch: epoch,
		Kind: kind, Path: path, Offset: offset, Length: length,
	}
	if r.writer != nil {
		r.writer.Add(a)
	}
	return a
}

func (r *Recorder) remember(key uint64, o opening) {
	if len(r.paths) >= pathsKept {
		r.paths, r.older = map[uint64]opening{}, r.paths
	}
	r.paths[key] = o
}
