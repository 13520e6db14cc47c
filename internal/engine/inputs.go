package engine

import (
	"errors"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/predict"
	"gofetch/internal/profile"
	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
	"gofetch/internal/trace"
)

// pieceSize is how many of a plan's entries are taken under one turn of the lock, so that the job is answered in between.
const pieceSize = 512

// handle takes one event from the ring. It needs the lock.
func (e *Engine) handle(event *protocol.Event) {
	e.account.Saw(event)
	switch event.Kind {
	case protocol.Ask, protocol.Damaged, protocol.Opened, protocol.Used, protocol.Holding, protocol.Using, protocol.Reached, protocol.Listing, protocol.Looked:
		if protocol.ValidPath(event.Text) {
			e.handleFile(event)
		}
	case protocol.Read:
		e.handleRead(event)
	case protocol.Epoch:
		e.recorder.Epoch(event)
	case protocol.Progress:
		e.step(scheduler.Received{Plan: event.A, Batches: event.B})
	case protocol.Ended, protocol.Drop:
		e.step(scheduler.PlanEnded{Plan: event.A, Wrong: event.Kind == protocol.Drop})
	case protocol.Removing:
		e.fetcher.OpenFiles().Release(event)
	case protocol.Decoded:
		e.samples.Handle(event)
	case protocol.Note:
		e.note(event.Text)
	case protocol.Log:
		slog.Log(e.ctx, slog.Level(event.A), event.Text, "job_pid", event.PID)
	}
}

func (e *Engine) handleRead(event *protocol.Event) {
	access, inSample, known := e.recorder.Read(event)
	if known && !inSample {
		e.step(scheduler.ReadPart{Path: access.Path, Offset: access.Offset, Length: access.Length})
	}
	// Where a plan is running, the ranges that the job reads need no guessing.
	if known && access.Jump() && access.Length > 0 && e.mu.scheduler.Status().Planned == 0 {
		e.predictFrom(&access)
	}
}

// predictFrom takes a read that no plan had named, for this run's guesses and the next one's.
func (e *Engine) predictFrom(access *trace.Access) {
	if e.predictors.On() {
		e.predictors.Offer(access)
		e.profile.SawRead(predict.AccessOf(access))
	}
}

func (e *Engine) handleFile(event *protocol.Event) {
	switch event.Kind {
	case protocol.Ask:
		e.step(scheduler.Asked{Path: event.Text, Began: event.B, Lookup: event.A&protocol.Unknown != 0, Entire: event.A&protocol.Entire != 0 && !e.throttled})
	case protocol.Damaged:
		e.step(scheduler.Asked{Path: event.Text, Began: event.B, Damaged: uint64(event.A)})
	case protocol.Used:
		e.step(scheduler.Used{Path: event.Text, Bytes: event.A, Runs: event.B})
	case protocol.Holding:
		e.readahead.Holding(event)
	case protocol.Using:
		e.readahead.Using(event.Text, event.A, event.B)
	case protocol.Reached:
		e.readahead.Reached(event.Text, int(event.PID), int(event.B), event.A)
	case protocol.Listing:
		e.folders.Handle(event)
		e.profile.Saw(profile.List, event.Text, event.PID)
	case protocol.Looked:
		if event.A&protocol.Missed == 0 {
			e.profile.Saw(profile.Look, event.Text, event.PID)
		} else {
			e.profile.Saw(profile.Miss, event.Text, event.PID)
		}
		if !protocol.NotData(event.Text) {
			e.folders.Handle(event)
		}
	case protocol.Opened:
		e.profile.Saw(profile.Open, event.Text, event.PID)
		report := e.step(scheduler.Opened{Path: event.Text, How: event.A, PID: event.PID, FD: int32(event.B)})
		if report.Data {
			e.meter.Opened(event, report.Planned, report.AtSource)
		}
		if report.Trace {
			if access := e.recorder.Opened(event); report.Predict {
				e.predictFrom(&access)
			}
		}
	}
}

// tick tells the scheduler how things stand, and the board how the scheduler does. It needs the lock.
func (e *Engine) tick() {
	counters, now := &e.board.Counters, protocol.Now()
	e.board.Heartbeat.Store(now)
	for pid := range e.mu.owners {
		if errors.Is(unix.Kill(int(pid), 0), unix.ESRCH) {
			delete(e.mu.owners, pid)
			e.step(scheduler.OwnerGone{PID: pid})
		}
	}
	tick := scheduler.Tick{
		WallOffset: time.Now().UnixNano() - now, MemoryBudget: e.board.MemoryBudget.Load(), Quiet: e.quiet(),
		Batches: counters.Batches.Load(), LocalHits: counters.LocalHits.Load(), LocalMisses: counters.LocalMisses.Load(),
	}
	noCopies := e.observing
	select {
	case <-e.fetcher.Tried():
		store := e.fetcher.Store()
		if store != nil {
			tick.CacheBudget = e.samples.LeftForCopies(store.Usage().Budget)
		}
		noCopies = noCopies || store == nil || store.Usage().Bytes == 0
	default:
	}
	setFlag(&e.board.NoCopies, noCopies)
	// Read first, or the one try that each tick gives a plan with no room would show as a fetch that never ends.
	status := e.mu.scheduler.Status()
	e.step(tick)

	counters.InFlight.Store(int64(status.InFlight))
	counters.Depth.Store(int64(status.Depth))
	counters.Distance.Store(int64(status.Distance))
	e.meter.Queue(status.Planned, status.Window)
}

// accept reads one connection at a time, which keeps a sender's messages in order.
func (e *Engine) accept(listener *net.UnixListener) {
	for e.ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(scheduler.TickEvery)
			continue
		}
		if pid, ours := protocol.Peer(conn); ours && conn.SetReadDeadline(time.Now().Add(2*time.Second)) == nil {
			if message, err := protocol.ReadMessage(conn); err == nil && message.Client != nil {
				_, _ = conn.Write([]byte{e.fetcher.Lend(message.Client)}) // a job that has left needs no answer
			} else if err == nil {
				if message.Sender != pid {
					message.Owner = 0 // the job numbers processes in a namespace of its own
				}
				e.takePlan(message)
			} else {
				slog.Debug("a connection brought no plan", "error", err)
			}
		}
		_ = conn.Close()
	}
}

func (e *Engine) takePlan(m protocol.Message) {
	for rest, first := m.Entries, true; first || len(rest) > 0; first = false {
		m.Entries, rest = rest[:min(len(rest), pieceSize)], rest[min(len(rest), pieceSize):]
		e.mu.Lock()
		if m.Owner > 0 {
			e.mu.owners[m.Owner] = struct{}{}
		}
		e.step(scheduler.Planned{Message: m})
		e.mu.Unlock()
	}
	e.board.Rouse()
}

// takeNews is called by the predictors' goroutine.
func (e *Engine) takeNews(news []predict.Guess) {
	if len(news) == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, n := range news {
		if n.Fate != predict.Made {
			e.step(scheduler.Judged{ID: uint32(n.ID), Right: n.Fate == predict.Right})
			continue
		}
		entry := protocol.Entry{Path: n.Item.Path, Offset: n.Item.Offset, Length: n.Item.Length}
		e.step(scheduler.Guessed{ID: uint32(n.ID), Entry: entry, Confidence: n.Confidence, Predictor: uint8(n.Source)})
	}
}
