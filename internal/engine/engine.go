// Package engine joins the parts into a running engine. It takes plans from the socket and events
// from the board, decides what to fetch, and publishes a verdict on each file.
//
// Read plans.go for what the job will read, files.go for the state of each file, dispatch.go for
// what is started when, and fetch.go and renew.go for the work itself. Where no plan covers a read, tracer.go
// hands it to predict.Runner, and guesses.go fetches what the predictors expect.
package engine

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/cache/samples"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/measure"
	"gofetch/internal/host"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/readahead"
	"gofetch/internal/schedule"
	"gofetch/internal/source"
	"gofetch/internal/source/openfiles"
	"gofetch/internal/trace"
)

const (
	tickEvery = 100 * time.Millisecond
	// pollEvery is how often opens are collected while a plan runs. A job that waits wakes the engine at once.
	pollEvery = 5 * time.Millisecond
)

// Engine serves one board.
//
// One lock guards all of its bookkeeping, and is never held during I/O: each fetch runs in a
// goroutine of its own and takes the lock only to report. A loop that owned the state would need no
// lock, but would add two hand-overs to each answer that a job is waiting for. The risk is a slow
// step under the lock, which is why the heartbeat is given under it: the job then goes on alone.
type Engine struct {
	settings config.Settings
	board    *protocol.Board
	counters *protocol.Counters
	ctx      context.Context
	limits   *source.Limits
	open     *openfiles.Registry
	places   source.Places
	mounts   mounts
	objects  *objects
	cache    *cache
	memory   pagecache.Ledger
	held     *readahead.Reader
	large    largeFetches
	gauge    *host.Gauge
	decoded  *samples.Keeper
	measures *measure.Meter
	learner  *predict.Runner
	idle     chan func() // goroutines that have ended a fetch wait here for the next

	heardAt      atomic.Int64 // when the latest event came
	sourceFailed atomic.Bool  // and a note has said so

	mu          sync.Mutex
	pace        *schedule.Pace
	interval    schedule.Interval
	plans       map[string]*plan // by loader
	planned     int              // uses in all plans
	clock       int64            // the last use's When
	files       map[string]*file
	fileLimit   int
	asked       map[*file]struct{}
	lingering   []lingerer
	strays      map[protocol.Key]*family
	inFlight    int
	window      int64 // bytes of the files that have a started use
	movingPlans int   // as counted at countedAt
	countedAt   int64
	generation  uint32 // of the board when links were last resolved, at resolvedAt
	resolvedAt  int64
	renewals    renewals
	rest        rest
	tracer      *trace.Recorder
	watched     watched
	guesses     guesses
}

// Run serves until the context ends.
func Run(ctx context.Context, board *protocol.Board, listener *net.UnixListener, settings config.Settings) {
	e := newEngine(ctx, board, settings)
	go e.accept(listener)
	e.serve()
}

func newEngine(ctx context.Context, board *protocol.Board, settings config.Settings) *Engine {
	e := &Engine{
		settings: settings, board: board, counters: &board.Counters, ctx: ctx,
		limits: source.NewLimits(int(settings.MaxInflight), int64(settings.MaxBandwidth)),
		large:  newLargeFetches(), gauge: host.NewGauge(), idle: make(chan func()),
		pace:  schedule.NewPace(int(settings.MaxInflight)),
		plans: map[string]*plan{}, files: map[string]*file{}, asked: map[*file]struct{}{}, strays: map[protocol.Key]*family{},
	}
	board.Heartbeat.Store(protocol.Now())
	board.Sweep.Store(protocol.SweepWanted)
	board.NoCopies.Store(1)
	e.cache, e.objects = newCache(e), newObjects(e)
	e.newParts()
	e.guesses = newGuesses(e)
	e.measureMemory()
	board.Guesses.Ready.Store(1)
	return e
}

func (e *Engine) serve() {
	ctx := e.ctx
	var tending sync.WaitGroup
	finishing, finish := context.WithCancel(context.WithoutCancel(ctx)) // ends after the last event
	tending.Go(func() { e.tracer.Run(finishing) })
	tending.Go(func() { e.learner.Run(finishing) })
	tending.Go(func() { e.held.Run(ctx) })
	tending.Go(func() { e.cache.tend(ctx) })
	tending.Go(func() { e.objects.tend(ctx) })
	tending.Go(func() {
		defer close(e.cache.released)
		e.cache.await(ctx)
		e.decoded.Run(finishing)
	})
	tending.Go(func() { e.measures.Run(ctx) })
	go e.watchMemory()
	defer context.AfterFunc(ctx, e.board.Rouse)()
	e.loop()
	finish()
	tending.Wait()
}

func (e *Engine) loop() {
	reader, lastTick := e.board.Reader(), protocol.Now()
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
		if now := protocol.Now(); now-lastTick >= int64(tickEvery) {
			e.tick(now, time.Duration(now-lastTick))
			lastTick = now
		}
		e.dispatch()
		pause := tickEvery
		if e.planned+e.guesses.Len() > 0 || len(events) > 64 || e.learner.Busy() {
			pause = pollEvery
		}
		e.mu.Unlock()
		if stopping {
			return
		}
		reader.Wait(pause)
	}
}

func (e *Engine) handle(event *protocol.Event) {
	switch event.Kind {
	case protocol.Ask, protocol.Damaged:
		if protocol.ValidPath(event.Text) {
			e.ask(event)
		}
	case protocol.Opened:
		if protocol.ValidPath(event.Text) {
			e.sawOpen(event)
		}
	case protocol.Read:
		e.sawRead(event)
	case protocol.Epoch:
		e.tracer.Epoch(event)
	case protocol.Progress:
		if p := e.planWithID(event.A); p != nil {
			e.received(p, event.B)
		}
	case protocol.Drop:
		if p := e.planWithID(event.A); p != nil {
			e.dropPlan(p)
		}
	case protocol.Removing:
		e.open.Release(event)
	case protocol.Note:
		e.board.Note(event.Text)
	case protocol.Decoded:
		e.decoded.Handle(event)
	}
}

func (e *Engine) tick(now int64, elapsed time.Duration) {
	e.board.Heartbeat.Store(now)
	e.interval.Length = elapsed
	e.interval.Pressure = e.window > max(e.board.MemoryBudget.Load()/2, 8<<20)
	e.pace.Adjust(e.interval)
	e.interval = schedule.Interval{}
	e.counters.InFlight.Store(int64(e.inFlight))
	e.counters.Depth.Store(int64(e.pace.Depth()))
	e.counters.Distance.Store(int64(e.pace.Distance()))

	e.measures.Queue(e.planned, e.window)
	e.releaseWaiters(now)
	e.endLingering(now)
	for _, p := range e.plans {
		e.tendPlan(p, now)
	}
	e.tendGuesses(now)
	if e.deserted() && !e.settings.Watching.Observe {
		e.board.Sweep.CompareAndSwap(protocol.SweepFull, protocol.SweepWanted) // the next job may find room
	}
	e.considerWaking(now)
	e.forgetFiles()
}

func (e *Engine) note(sentence string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.board.Note(sentence)
}

// accept reads one connection at a time, which keeps a sender's messages in order.
func (e *Engine) accept(listener *net.UnixListener) {
	for e.ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(tickEvery)
			continue
		}
		if protocol.SameUser(conn) && conn.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
			if message, err := protocol.ReadMessage(conn); err == nil && !e.onlyCounts(&message) {
				e.take(message)
			}
		}
		_ = conn.Close()
	}
}

func (e *Engine) watchMemory() {
	for ticks := time.Tick(2 * tickEvery); e.ctx.Err() == nil; <-ticks {
		e.measureMemory()
	}
}

func (e *Engine) measureMemory() {
	budget := e.gauge.Spare()
	if e.settings.MemorySize != config.Auto {
		budget = min(budget, int64(e.settings.MemorySize))
	}
	e.board.MemoryBudget.Store(budget)
	e.memory.SetBudget(budget - e.held.Bytes() - e.decoded.Memory())
}
