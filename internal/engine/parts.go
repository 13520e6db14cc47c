package engine

import (
	"context"
	"time"

	"gofetch/internal/cache/samples"
	"gofetch/internal/diagnose/measure"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/readahead"
	"gofetch/internal/source"
	"gofetch/internal/source/openfiles"
	"gofetch/internal/trace"
)

const heldSize = readahead.MinSize

// newParts builds the parts that know nothing of the engine.
func (e *Engine) newParts() {
	s, l := &e.settings, &e.settings.Learning
	e.decoded = samples.New(e.board, samples.Options{
		Disabled: s.CacheSize == 0, DecodedSize: int64(s.Decoding.Size),
		Store: e.cache.current, DatasetName: e.cache.datasetName, Peers: e.objects.samples(), Note: e.note,
	})
	e.measures = measure.New(e.board, measure.Options{MaxInflight: int(s.MaxInflight), MaxBandwidth: int64(s.MaxBandwidth), Observe: s.Watching.Observe})
	if s.Watching.Observe {
		e.board.Sweep.Store(protocol.SweepFull)
	}
	recording := trace.RecorderOptions{Size: int64(l.TracesSize), Keep: time.Duration(l.TracesKeep), Note: e.note}
	if l.Records() {
		recording.Path = l.Traces
	}
	e.tracer = trace.NewRecorder(e.board, recording)
	model, required := l.ModelPath()
	e.learner = predict.NewRunner(e.board, predict.RunnerOptions{
		Markov: l.UsesMarkov(), Confidence: l.Confidence, TopK: int(l.TopK), ModelPath: model, LoadAtOnce: required,
		Traces: l.Traces, TraceFailed: e.tracer.ReadFailed, List: storage{e}.List, News: e.takeNews, Note: e.note,
	})
	e.open = openfiles.New(e.board)
	e.held = readahead.New(e.board, readahead.Options{Source: storage{e}, Note: e.note, Quiet: e.deserted})
}

// deserted reports whether this is a daemon whose jobs have gone quiet.
func (e *Engine) deserted() bool {
	return e.board.JobPID.Load() == 0 && protocol.Now()-e.heardAt.Load() > int64(idleAfter)
}

// onlyCounts keeps plans from the engine under --observe. That they come at all shows that GoFetch could help.
func (e *Engine) onlyCounts(message *protocol.Message) bool {
	if e.settings.Watching.Observe {
		e.counters.Planned.Add(int64(len(message.Entries)))
	}
	return e.settings.Watching.Observe
}

// storage gives the parts their view of the sources.
type storage struct{ e *Engine }

func (s storage) Remote(f *source.File) bool { return s.e.mounts.remote(f) }
func (s storage) Failed(err error)           { s.e.failed(err) }
func (s storage) Limits() *source.Limits     { return s.e.limits }

func (s storage) OpenFiles() *openfiles.Registry { return s.e.open }

func (s storage) Stat(ctx context.Context, path string) (source.File, error) {
	return s.e.look(ctx, path, nil)
}

func (s storage) KeepsPages(ctx context.Context, f *source.File) bool {
	return s.e.mounts.keepsPages(f, func() error { return s.e.loadStart(ctx, f) })
}

func (s storage) List(ctx context.Context, folder string) (names []string, err error) {
	err = s.e.limits.Request(ctx, func() error {
		names = source.List(folder)
		return nil
	})
	return names, err
}
