package engine

import (
	"encoding/binary"
	"fmt"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/trace"
)

// pathsKept is how many opens later a descriptor's reads can still be given their path.
const pathsKept = 1 << 16

// tracer turns the job's events into accesses, and records them if there is a trace. Engine.mu guards it.
type tracer struct {
	writer       *trace.Writer // or nil
	wallClock    int64         // minus the board's
	epochs       map[int32]int32
	paths, older map[uint64]opening // by the low half of the key
}

type opening struct {
	path     string
	inSample bool
}

func newTracer(e *Engine) *tracer {
	t := &tracer{wallClock: time.Now().UnixNano() - protocol.Now(), epochs: map[int32]int32{}, paths: map[uint64]opening{}}
	if l := &e.settings.Learning; l.Records() {
		t.writer = trace.NewWriter(trace.Options{
			Path: l.Traces, Command: e.board.Status().Command, Size: int64(l.TracesSize), Keep: time.Duration(l.TracesKeep),
			Done: func(written, discarded int) {
				e.board.Guesses.Traced.Add(int64(written))
				e.board.Guesses.TracesDiscarded.Add(int64(discarded))
			},
		})
	}
	return t
}

// tendTraces writes until the last event has been handled.
func (e *Engine) tendTraces(handled <-chan struct{}) {
	if e.tracer.writer == nil {
		return
	}
	if err := e.tracer.writer.Run(handled); err != nil {
		e.note(fmt.Sprintf("the trace was not recorded in full: %v", err))
	}
}

func (t *tracer) access(event *protocol.Event, kind, path string, offset, length int64) trace.Access {
	epoch, known := t.epochs[event.Rank]
	if !known {
		epoch = trace.None
	}
	a := trace.Access{
		Time: event.Time + t.wallClock, PID: event.PID, Thread: event.Thread, Rank: event.Rank, Worker: event.Worker, Epoch: epoch,
		Kind: kind, Path: path, Offset: offset, Length: length,
	}
	if t.writer != nil {
		t.writer.Add(a)
	}
	return a
}

func (t *tracer) remember(key uint64, o opening) {
	if len(t.paths) >= pathsKept {
		t.paths, t.older = map[uint64]opening{}, t.paths
	}
	t.paths[key] = o
}

// sawOpen takes an open to the trace, to its plan, or failing that to the predictors.
func (e *Engine) sawOpen(event *protocol.Event) {
	unknown := event.A&protocol.Unknown != 0
	if unknown && (e.ignored(event.Text) || ofTheSystem(event.Text)) {
		return
	}
	access := e.tracer.access(event, trace.Open, event.Text, trace.None, trace.None)
	inSample := event.A&protocol.InSample != 0
	if e.tracer.writer != nil || !inSample {
		e.tracer.remember(e.board.KeyOf(event.Text).Low, opening{event.Text, inSample})
	}
	var planned bool
	switch {
	case unknown:
		planned = e.files[event.Text] != nil && e.files[event.Text].coming > 0
		e.watch(event.Text)
	case e.board.Resting.Load() != 0 && event.A&protocol.FromCopy == 0:
		return
	default:
		planned = e.opened(event)
		e.measures.opened(event, planned)
	}
	if event.A&(protocol.Waited|protocol.Missed) != 0 && e.guesses.Len()+e.guesses.held > 0 {
		e.interval.Stalls++
	}
	// A dataset's first opens come before their plan, so they count only once a plan has failed.
	if !planned && (!inSample || len(e.strays) > 0 || !e.settings.Learning.Plans()) {
		e.learner.offer(&access)
	}
}

func (e *Engine) sawRead(event *protocol.Event) {
	t, key := e.tracer, uint64(event.A)
	o, known := t.paths[key]
	if !known {
		if o, known = t.older[key]; known {
			t.remember(key, o)
		}
	}
	if !known || len(event.Text) != 8 {
		return
	}
	access := t.access(event, trace.Read, o.path, event.B, int64(binary.LittleEndian.Uint64([]byte(event.Text))))
	if !o.inSample {
		e.watched.read(o.path, access.Length)
	}
	if access.Jump() && access.Length > 0 && e.planned == 0 {
		e.learner.offer(&access)
	}
}
