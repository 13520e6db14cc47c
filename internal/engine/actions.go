package engine

import (
	"context"
	"log/slog"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"gofetch/internal/cache/samples"
	"gofetch/internal/fetch"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
)

// renewedAtOnce keeps the turns at the engine's lock and at the cache's index short.
const renewedAtOnce = 256

// step gives the scheduler one input, and carries out what it asks for. It needs the lock.
func (e *Engine) step(input scheduler.Input) scheduler.OpenReport {
	a := &e.mu.actions
	a.Reset()
	e.mu.scheduler.Step(scheduler.Moment{Now: protocol.Now(), Generation: e.board.Generation.Load()}, input, a)
	e.updateBoard(a)
	for i := range a.Tiers {
		e.updateTiers(&a.Tiers[i])
	}
	e.count(a)
	for _, task := range a.Cancel {
		if cancel, started := e.mu.cancels[task]; started { // none is, once the engine is stopping
			cancel()
		}
	}
	if e.ctx.Err() == nil {
		e.startWork(a)
	}
	return a.Open
}

func (e *Engine) updateBoard(a *scheduler.Actions) {
	if a.Invalidate {
		e.board.Generation.Add(1)
	}
	for i := range a.Publish {
		p := &a.Publish[i]
		if e.board.Publish(p.Key, p.Slot); p.Wake {
			e.board.Wake(p.Key)
		}
	}
	status := e.mu.scheduler.Status()
	setFlag(&e.board.Resting, status.Resting)
	setWord(&e.board.BackgroundState, status.Background)
	if a.Replan {
		e.board.Replans.Add(1)
	}
	for _, sentence := range a.Notes {
		e.note(sentence)
	}
}

// publish is for the parts whose slots are no business of the scheduler's.
func (e *Engine) publish(key protocol.Key, slot protocol.Slot) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.board.Publish(key, slot)
	e.board.Wake(key)
}

// setWord writes only a change, since the job reads the word's cache line at every open.
func setWord(word *atomic.Uint32, value uint32) {
	if word.Load() != value {
		word.Store(value)
	}
}

func setFlag(word *atomic.Uint32, on bool) {
	if on {
		setWord(word, 1)
	} else {
		setWord(word, 0)
	}
}

func (e *Engine) updateTiers(u *scheduler.TierUpdate) {
	switch u.Kind {
	case scheduler.Expect:
		e.fetcher.Expect(u.Lease.ID, u.NextUse)
	case scheduler.Done:
		e.fetcher.Done(u.Lease.ID, u.NextUse)
	case scheduler.Release:
		e.fetcher.Release(u.Lease, u.NextUse)
	case scheduler.Offer:
		e.fetcher.Offer(u.Lease, u.NextUse)
	case scheduler.NewEpoch:
		e.fetcher.NewEpoch()
	case scheduler.EpochDone:
		e.fetcher.EpochDone()
	}
}

func (e *Engine) count(a *scheduler.Actions) {
	counters, guesses := &e.board.Counters, &e.board.Guesses
	if c := a.Counts; c != (scheduler.Counts{}) {
		counters.Planned.Add(c.Planned)
		counters.Unread.Add(c.Unread)
		counters.Misses.Add(c.Misses)
		guesses.Watched.Add(c.Watched)
		setWord(&e.board.Unplanned, e.board.Unplanned.Load()+c.Unplanned)
	}
	for _, score := range a.Scores {
		predictor := &guesses.Markov
		if predict.Source(score.Predictor) == predict.GRU {
			predictor = &guesses.GRU
		}
		if score.Right {
			predictor.Right.Add(1)
		} else {
			predictor.Wrong.Add(1)
			guesses.WastedBytes.Add(score.Bytes)
		}
	}
}

func (e *Engine) startWork(a *scheduler.Actions) {
	for _, task := range a.Start {
		ctx := e.ctx
		if task.Large {
			ctx, e.mu.cancels[task] = context.WithCancel(ctx)
		}
		e.workers.run(func() { e.fetch(ctx, task) })
	}
	if e.mu.renewals = append(e.mu.renewals, a.Renew...); len(e.mu.renewals) > 0 && !e.mu.renewing {
		e.mu.renewing = true
		e.workers.run(e.renew)
	}
	for _, name := range a.List {
		go e.list(name)
	}
	for _, open := range a.ReadAhead {
		e.readahead.Hold(open.Path, int(open.PID), int(open.FD))
	}
}

// report is step for a goroutine that does not have the lock.
func (e *Engine) report(input scheduler.Input) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.step(input)
}

func (e *Engine) fetch(ctx context.Context, task *scheduler.Task) {
	var result fetch.Result
	if task.Length > 0 {
		result = e.loadRange(ctx, task)
	} else {
		var progress func(int64)
		if task.Reports {
			progress = func(bytes int64) { e.report(scheduler.Progress{Task: task, Bytes: bytes}) }
		}
		result = e.fetcher.Fetch(ctx, task.Request, progress)
	}
	if slog.Default().Enabled(ctx, slog.LevelDebug) {
		slog.Debug("fetch", "path", task.Request.Path, "purpose", task.Request.Purpose, "outcome", result.Outcome,
			"bytes", result.SourceBytes, "took", time.Duration(protocol.Now()-task.Began), "error", result.Err)
	}
	if e.meter.Fetched(task.Began, result.SourceBytes); task.Length == 0 {
		e.account.Ended(task.Request.Path, &result)
	}
	if result.Lease.Valid() && task.Length == 0 {
		e.haveCopy(task, result.Lease, result.Check.Stat.Size, result.SourceBytes)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if task.Large {
		e.mu.cancels[task]()
		delete(e.mu.cancels, task)
	}
	e.step(scheduler.Fetched{Task: task, Result: result})
}

func (e *Engine) loadRange(ctx context.Context, task *scheduler.Task) fetch.Result {
	// A profile may recall a part of weights that are cached whole by now.
	if name := task.Request.Path; !protocol.IsObject(name) && !e.readahead.Holds(name) && e.fetcher.HasCopy(name) {
		return fetch.Result{Outcome: fetch.Checked}
	}
	if task.Request.Length > 0 {
		if r := e.fetcher.Fetch(ctx, task.Request, nil); r.Outcome != fetch.Uncacheable && (r.Remote || r.Outcome != fetch.Checked) {
			return fetch.Result{Outcome: r.Outcome, Err: r.Err, SourceBytes: r.SourceBytes, Lease: r.Lease}
		}
	}
	bytes, err := e.readahead.Range(ctx, task.Request.Path, task.Offset, task.Length)
	if err != nil {
		return fetch.Result{Outcome: fetch.OutcomeOf(err), Err: err}
	}
	return fetch.Result{Outcome: fetch.Checked, SourceBytes: bytes}
}

func (e *Engine) haveCopy(task *scheduler.Task, lease fetch.Lease, size, sourceBytes int64) {
	r := &task.Request
	e.samples.Fetched(samples.Copy{
		Path: r.Path, Root: r.Dataset, Serial: lease.Serial, Size: size, SourceBytes: sourceBytes, Began: task.Began, Planned: r.Purpose == fetch.Prefetch,
	})
}

// renew takes the waiting leases again, many at one turn of the cache's index.
func (e *Engine) renew() {
	var leases []fetch.Lease
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(e.mu.renewals) > 0 {
		tasks := e.mu.renewals[:min(len(e.mu.renewals), renewedAtOnce)]
		e.mu.renewals, leases = e.mu.renewals[len(tasks):], leases[:0]
		e.mu.Unlock()
		for _, task := range tasks {
			leases = append(leases, task.Lease)
		}
		held := e.fetcher.Renew(leases)
		for i, task := range tasks {
			if held[i] {
				e.haveCopy(task, task.Lease, task.Request.Known.Stat.Size, 0)
			}
		}
		e.mu.Lock()
		e.step(scheduler.Renewed{Tasks: tasks, Leased: held})
	}
	e.mu.renewals, e.mu.renewing = nil, false
}

func (e *Engine) list(name string) {
	names, err := e.folders.Names(e.ctx, path.Dir(name))
	if err != nil {
		slog.Debug("a folder could not be listed", "error", err)
	}
	slices.Sort(names)
	e.report(scheduler.Listed{Path: name, Names: names})
}
