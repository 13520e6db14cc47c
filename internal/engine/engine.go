// Package engine joins the parts into a running engine. It turns what the job sends into the
// scheduler's inputs (inputs.go), and carries out the scheduler's actions (actions.go).
// It decides nothing itself.
package engine

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/fetch"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
)

const (
	// pollEvery is how often events are collected while a plan runs. A job that waits wakes the engine at once.
	pollEvery = 5 * time.Millisecond
	// quietAfter is how long a daemon hears nothing before its jobs are taken to have gone.
	quietAfter = 30 * time.Second
	// So many sources may have all their requests in flight at once. Each request blocks a thread, of which Go allows 10,000.
	busySources, mostRequests = 4, 8192
)

// Engine serves one board.
//
// One lock guards the scheduler, and is never held while a source or the cache is read: each fetch runs in a goroutine of
// its own and takes the lock only to report. A loop that owned the scheduler would need no lock,
// but would add two hand-overs to each answer that a job is waiting for. The risk is a slow step
// under the lock, which is why the heartbeat is given under it: the job then goes on alone.
type Engine struct {
	parts
	ctx     context.Context
	board   *protocol.Board
	workers workers
	heardAt atomic.Int64 // when the latest event came

	mu struct {
		sync.Mutex
		scheduler *scheduler.Scheduler
		actions   scheduler.Actions
		// cancels ends the large fetches in flight.
		cancels map[*scheduler.Task]context.CancelFunc
		// renewals wait for the goroutine that runs while renewing is set.
		renewals []*scheduler.Task
		renewing bool
		// owners are the processes whose ends the scheduler is to be told of.
		owners map[int32]struct{}
	}
}

// Run serves until the context ends.
func Run(ctx context.Context, board *protocol.Board, listener *net.UnixListener, settings config.Settings) {
	each := int(settings.MaxInflight)
	all := host.FitThreads(max(each, min(busySources*each, mostRequests)))
	settings.MaxInflight = config.Count(min(each, all))
	e := newEngine(ctx, board, fetch.Options{Settings: settings, AllRequests: all})
	go e.accept(listener)
	e.serve()
}

func newEngine(ctx context.Context, board *protocol.Board, options fetch.Options) *Engine {
	e := &Engine{ctx: ctx, board: board, workers: newWorkers(ctx)}
	e.parts = newParts(ctx, board, options, callbacks{note: notesTo(board), news: e.takeNews, quiet: e.quiet, publish: e.publish})
	e.mu.scheduler = newScheduler(board, e.fetcher, &options.Settings)
	e.mu.cancels, e.mu.owners = map[*scheduler.Task]context.CancelFunc{}, map[int32]struct{}{}
	e.measureMemory()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.tick()
	board.Guesses.Ready.Store(1)
	return e
}

func (e *Engine) serve() {
	afterEvents, finish := context.WithCancel(context.WithoutCancel(e.ctx))
	wait := e.start(e.ctx, afterEvents)
	go func() {
		<-e.fetcher.Tried()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.tick() // the cache's size is known now
	}()
	defer context.AfterFunc(e.ctx, e.board.Rouse)()
	e.loop()
	finish()
	wait()
}

func (e *Engine) loop() {
	reader, tickedAt := e.board.Reader(), protocol.Now()
	var events []protocol.Event
	for {
		stopping := e.ctx.Err() != nil
		events = reader.Read(events[:0])
		if len(events) > 0 {
			e.heardAt.Store(protocol.Now())
		}
		e.mu.Lock()
		for i := range events {
			e.handle(&events[i])
		}
		if now := protocol.Now(); now-tickedAt >= int64(scheduler.TickEvery) {
			e.tick()
			tickedAt = now
		}
		status := e.mu.scheduler.Status()
		e.mu.Unlock()
		if stopping {
			return
		}
		if status.Planned+status.Guesses > 0 || len(events) > 64 || e.predictors.Busy() {
			reader.Wait(pollEvery)
		} else {
			reader.Wait(scheduler.TickEvery)
		}
	}
}

// quiet reports whether this is a daemon whose jobs have ended or paused.
func (e *Engine) quiet() bool {
	return e.board.JobPID.Load() == 0 && protocol.Now()-e.heardAt.Load() > int64(quietAfter)
}

// notesTo returns a function by which any goroutine can add a sentence to the summary.
func notesTo(board *protocol.Board) func(string) {
	var mu sync.Mutex
	return func(sentence string) {
		mu.Lock()
		defer mu.Unlock()
		board.Note(sentence)
	}
}

// workers keeps the goroutines that have ended a fetch, since they need not grow their stacks again for the next.
type workers struct {
	ctx  context.Context
	idle chan func()
}

func newWorkers(ctx context.Context) workers { return workers{ctx, make(chan func())} }

// run gives the work a goroutine at once.
func (w workers) run(work func()) {
	select {
	case w.idle <- work:
	default:
		go w.loop(work)
	}
}

func (w workers) loop(work func()) {
	for {
		work()
		select {
		case work = <-w.idle:
		case <-w.ctx.Done():
			return
		}
	}
}
