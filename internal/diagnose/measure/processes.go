package measure

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"gofetch/internal/diagnose/gain"
	"gofetch/internal/protocol"
)

// leastStalls is how many waits of a process's threads show how many of them wait at once.
const leastStalls = 8

// processes reads the clocks of the job's: their own accounts, and what the kernel knows.
type processes struct {
	board *protocol.Board
	known map[int32]*seen
}

// seen is what does not change, and the kernel's last figures.
type seen struct {
	began int64
	// visible says that its number means the same here, as it does not in a PID namespace of its own.
	visible bool
	// started is for one that Python's multiprocessing has started anew, and consumer is who waits for it.
	started  bool
	consumer int32
	kernel   gain.Clocks
	// asked says that the figures are fresh, and alive that the process was still there for them.
	asked, alive bool
}

func newProcesses(board *protocol.Board) processes { return processes{board, map[int32]*seen{}} }

func commandHas(pid int32, word string) bool {
	process, _ := procfs.NewProc(int(pid)) // one that has ended has no command
	words, _ := process.CmdLine()
	return slices.ContainsFunc(words, func(w string) bool { return strings.HasPrefix(w, "from multiprocessing."+word) })
}

func (ps processes) meet(pid int32, account *protocol.Account) *seen {
	s := &seen{began: account.Began.Load(), consumer: account.Parent.Load(), visible: account.Flags.Load()&protocol.Foreign == 0}
	if !s.visible {
		return s
	}
	s.started = commandHas(pid, "spawn")
	// A fork server only hands its children over.
	if server := ps.board.AccountOf(s.consumer); server != nil && server.Flags.Load()&protocol.Forked == 0 && commandHas(s.consumer, "forkserver") {
		s.consumer = server.Parent.Load()
	}
	return s
}

// askKernel does the slow part of the coming reads, so that the model need not be locked for it.
func (ps processes) askKernel() {
	for pid, s := range ps.known {
		if s.visible {
			s.asked, s.alive = true, s.askKernel(pid)
		}
	}
}

func (ps processes) read(pid int32) (gain.Process, bool) {
	account := ps.board.AccountOf(pid)
	if account == nil {
		delete(ps.known, pid)
		return gain.Process{}, false
	}
	s := ps.known[pid]
	if s == nil || s.began != account.Began.Load() {
		s = ps.meet(pid, account)
		ps.known[pid] = s
	}
	if s.visible && !s.asked {
		s.alive = s.askKernel(pid)
	}
	s.asked = false
	p := gain.Process{Parent: s.consumer, Began: time.Duration(s.began), Ended: s.visible && !s.alive, Clocks: s.kernel}
	switch flags := account.Flags.Load(); {
	case flags&protocol.LoaderWorker != 0:
		p.Role = gain.Worker
	case flags&protocol.HasLoop != 0, flags&protocol.Forked == 0 && !s.started:
	case s.consumer != account.Parent.Load():
		p.Role = gain.Worker // it cannot see whether it is waited for
	default:
		p.Role = gain.Helper
	}
	if p.Ended {
		delete(ps.known, pid)
	}
	if account.Stalls.Load() >= leastStalls {
		p.Width = int(account.MostStalled.Load())
	}
	seconds := func(word *atomic.Int64) float64 { return time.Duration(word.Load()).Seconds() }
	soFar := func(sum, since *atomic.Int64) float64 {
		total := seconds(sum)
		if began := since.Load(); began != 0 && !p.Ended {
			total += time.Duration(protocol.Now() - began).Seconds()
		}
		return total
	}
	p.Idle, p.Slept = soFar(&account.Idle, &account.IdleSince), soFar(&account.Slept, &account.SleepingSince)
	p.Listing, p.Making, p.Samples = seconds(&account.Listing), seconds(&account.Making), float64(account.Samples.Load())
	for i := range p.Engine {
		p.Engine[i], p.Source[i] = seconds(&account.EngineWait[i]), seconds(&account.SourceWait[i])
		p.Calls[i], p.Awaited[i] = float64(account.Calls[i].Load()), float64(account.Awaited[i].Load())
	}
	return p, true
}

// askKernel reports whether the process is still there.
func (s *seen) askKernel(pid int32) bool {
	process, _ := procfs.NewProc(int(pid)) // Stat fails too
	stat, err := process.Stat()
	if err != nil || stat.State == "Z" {
		return false
	}
	s.kernel.Faults = float64(stat.MajFlt)
	if main, err := process.Schedstat(); err == nil {
		s.kernel.Ran, s.kernel.Queued = float64(main.RunningNanoseconds)/1e9, float64(main.WaitingNanoseconds)/1e9
		s.kernel.OthersRan = max(s.kernel.OthersRan, stat.CPUTime()-s.kernel.Ran)
	}
	return true
}
