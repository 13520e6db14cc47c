package engine

import (
	"context"
	"sync"
	"time"

	"gofetch/internal/cache/samples"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/measure"
	"gofetch/internal/fetch"
	"gofetch/internal/folders"
	"gofetch/internal/host"
	"gofetch/internal/predict"
	"gofetch/internal/profile"
	"gofetch/internal/protocol"
	"gofetch/internal/readahead"
	"gofetch/internal/scheduler"
	"gofetch/internal/source"
	"gofetch/internal/trace"
)

// parts do the engine's I/O. Each guards its own state.
type parts struct {
	fetcher    *fetch.Fetcher
	readahead  *readahead.Reader
	folders    *folders.Lister
	profile    *profile.Keeper
	samples    *samples.Keeper
	predictors *predict.Runner
	recorder   *trace.Recorder
	meter      *measure.Meter
	account    *measure.Account
	note       func(string)
	// measureMemory divides the memory that is left among them, and puts the budget on the board.
	measureMemory func()
	observing     bool
	// throttled says that the job reads faster than the engine may.
	throttled bool
}

// callbacks are how the parts reach the rest of the engine.
type callbacks struct {
	note    func(string)
	news    func([]predict.Guess)
	quiet   func() bool
	publish func(protocol.Key, protocol.Slot)
}

func newParts(ctx context.Context, board *protocol.Board, options fetch.Options, to callbacks) parts {
	s, l := &options.Settings, &options.Settings.Learning
	options.Board, options.Note = board, to.note
	account := measure.NewAccount(board, s.Exclude.Match)
	options.Witness = account
	var p parts
	options.InUse = func(path string) bool { return p.readahead.Holds(path) }
	p = parts{fetcher: fetch.New(options), account: account, note: to.note, observing: s.Metrics.Observe, throttled: s.MaxBandwidth > 0}
	p.readahead = readahead.New(board, readahead.Options{
		Source: p.fetcher, Cache: p.fetcher, Note: to.note, Quiet: to.quiet, TakeCores: new(host.IdleCores).Take,
		Ignored: func(path string) bool { return s.Metrics.Observe || protocol.NotData(path) || s.Exclude.Match(path) },
	})
	ignored := func(path string) bool { return s.Metrics.Observe || s.Exclude.Match(path) }
	p.folders = folders.New(ctx, board, folders.Options{
		Source: p.fetcher, Publish: to.publish, Ignored: ignored, Declared: s.Data.Covers,
		Listing: func(folder *source.File) func(error) {
			return account.Listing(folder.Path, p.fetcher.SourceAt(&folder.Place))
		},
	})
	p.profile = profile.New(board, profile.Options{
		Fetcher: p.fetcher, Look: p.folders.Look, List: p.folders.Prepare, Learn: func(reads []predict.Access) { p.predictors.Recall(reads) },
		Publish: to.publish, Ignored: ignored, Declared: s.Data.Covers, Note: to.note, Loaded: account.Loaded,
	})
	p.meter = measure.New(board, measure.Options{MaxInflight: int(s.MaxInflight), MaxBandwidth: int64(s.MaxBandwidth), Observe: s.Metrics.Observe})

	keeping := samples.Options{
		Disabled: s.CacheSize == 0, DecodedSize: int64(s.Decoding.Size), Store: p.fetcher.Store, DatasetName: p.fetcher.DatasetName, Note: to.note,
	}
	if shared := p.fetcher.SharedSamples(); shared != nil {
		keeping.Peers = shared
	}
	p.samples = samples.New(board, keeping)

	recording := trace.RecorderOptions{Size: int64(l.TracesSize), Keep: time.Duration(l.TracesKeep), Note: to.note}
	if l.Records() {
		recording.Path = l.Traces
	}
	p.recorder = trace.NewRecorder(board, recording)
	model, required := l.ModelPath()
	p.predictors = predict.NewRunner(board, predict.RunnerOptions{
		Markov: l.UsesMarkov(), Confidence: l.Confidence, TopK: int(l.TopK), ModelPath: model, LoadAtOnce: required,
		Traces: l.Traces, TraceFailed: p.recorder.ReadFailed, List: p.folders.Names, Text: p.fetcher.Text, News: to.news, Note: to.note,
	})

	gauge := host.NewGauge()
	p.measureMemory = func() {
		budget := gauge.Spare()
		if s.MemorySize != config.Auto {
			budget = min(budget, int64(s.MemorySize))
		}
		board.MemoryBudget.Store(budget)
		p.fetcher.SetMemoryBudget(budget - p.readahead.Bytes() - p.samples.Memory())
	}
	return p
}

func newScheduler(board *protocol.Board, fetcher *fetch.Fetcher, s *config.Settings) *scheduler.Scheduler {
	l := &s.Learning
	return scheduler.New(scheduler.Options{
		KeyOf: board.KeyOf, FamilyOf: board.FamilyOf, Excluded: s.Exclude.Match, Declared: s.Data.Covers,
		SourceOf: fetcher.SourceOf, MaxInflight: int(s.MaxInflight), Revalidate: board.Revalidate(),
		Plans: l.Plans(), Guessing: board.Guesses.Mode.Load()&protocol.Guessing != 0, Observe: s.Metrics.Observe,
		Guesses:        scheduler.GuessRules{ByConfidence: l.Policy == "heap", Rate: l.RateLimit, Batch: int(l.BatchSize)},
		GuessSizeLimit: int64(l.SizeMB * (1 << 20)),
	})
}

// start runs the parts until ctx ends, or for those that must see the last event, until afterEvents does.
// The function that it returns waits for them.
func (p *parts) start(ctx, afterEvents context.Context) (wait func()) {
	var running sync.WaitGroup
	samplesDone := make(chan struct{})
	running.Go(func() { p.fetcher.Run(ctx, samplesDone) })
	running.Go(func() { p.readahead.Run(ctx) })
	go p.folders.Run() // it may be waiting for a mount that hangs
	running.Go(func() { p.profile.Run(ctx, afterEvents) })
	running.Go(func() { p.meter.Run(ctx) })
	running.Go(func() { p.account.Run(afterEvents, p.fetcher) })
	running.Go(func() { p.recorder.Run(afterEvents) })
	running.Go(func() { p.predictors.Run(afterEvents) })
	running.Go(func() {
		defer close(samplesDone)
		p.fetcher.Await(ctx)
		p.samples.Run(afterEvents)
	})
	go func() {
		for ticks := time.Tick(2 * scheduler.TickEvery); ctx.Err() == nil; <-ticks {
			p.measureMemory()
		}
	}()
	go func() {
		for ticks := time.Tick(scheduler.TickEvery / 2); ctx.Err() == nil; <-ticks {
			p.fetcher.CheckMounts()
		}
	}()
	return running.Wait
}
