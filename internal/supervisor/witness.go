package supervisor

import (
	"bufio"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// witnessPatience bounds the wait for a witness that has been stopped.
const witnessPatience = 5 * time.Second

// witness is a process that reports the signals that it gets. It is a shell, so that it costs one task
// and shares neither name nor program with GoFetch. Its arguments are the job's, so that `pkill -f` treats both alike.
type witness struct {
	process  *os.Process // nil if it did not start
	requests *os.File
	answers  chan int    // closed when it has ended
	ended    atomic.Bool // after which its number may be another process's
	asked    int
	seen     arrivals
}

// witnessScript prints the number of each signal, and echoes each line after any signal that came before it.
// A read that fails with no signal has met the end of the input.
func witnessScript() (script string) {
	for _, s := range forwarded {
		script += fmt.Sprintf("trap 'echo %d; caught=1' %[1]d; ", s)
	}
	return script + `while caught=; do if read -r line; then echo "$line"; elif [ -z "$caught" ]; then exit; fi; done`
}

// startWitness returns a witness that sees nothing if none can be started.
func startWitness(command []string, ownGroup bool) *witness {
	w := &witness{answers: make(chan int, 64)}
	if err := w.start(command, ownGroup); err != nil {
		slog.Warn("a signal that is sent to several processes may reach the job twice", "error", err)
		close(w.answers)
	}
	return w
}

func (w *witness) start(command []string, ownGroup bool) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(pair[0], true) // or else reading it holds a thread
	ours, theirs := os.NewFile(uintptr(pair[0]), "witness"), os.NewFile(uintptr(pair[1]), "witness")
	defer theirs.Close()
	shell := exec.Cmd{
		Path: "/bin/sh", Args: append([]string{"sh", "-c", `eval "$W"`, "signal-witness"}, command...),
		Env: []string{"W=" + witnessScript()}, Dir: "/", Stdin: theirs, Stdout: theirs,
		SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: ownGroup},
	}
	if err := shell.Start(); err != nil {
		_ = ours.Close()
		return err
	}
	w.process, w.requests = shell.Process, ours
	go w.listen()
	return nil
}

// listen takes positive numbers for signals, and negative ones for answers to sync.
func (w *witness) listen() {
	defer close(w.answers)
	defer w.ended.Store(true)
	for lines := bufio.NewScanner(w.requests); lines.Scan(); {
		if number, _ := strconv.Atoi(lines.Text()); number > 0 {
			w.seen.add(arrival{syscall.Signal(number), time.Now()})
		} else {
			w.answers <- -number
		}
	}
}

// sync waits until seen holds each signal that has been sent to the witness, and says whether it does.
// Only one goroutine may call it at a time.
func (w *witness) sync() bool {
	w.asked++
	if _, err := fmt.Fprintln(w.requests, -w.asked); err != nil {
		return false
	}
	for limit := time.After(witnessPatience); ; {
		select {
		case answer, alive := <-w.answers:
			if !alive || answer == w.asked {
				return alive
			}
		case <-limit:
			return false
		}
	}
}

func (w *witness) stop() {
	if w.process != nil && !w.ended.Load() && w.process.Kill() == nil {
		_, _ = w.process.Wait() // how it ended does not matter
	}
}

// arrivals are the signals that a witness got, and that none of this process's have been matched with.
type arrivals struct {
	mu   sync.Mutex
	list []arrival
}

func (s *arrivals) add(a arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = append(s.list, a)
}

// take reports whether the witness got the signal too. Each of its arrivals answers for one of ours.
func (s *arrivals) take(ours arrival) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = slices.DeleteFunc(s.list, func(a arrival) bool { return ours.at.Sub(a.at) > witnessMemory })
	i := slices.IndexFunc(s.list, func(a arrival) bool { return a.signal == ours.signal })
	if i >= 0 {
		s.list = slices.Delete(s.list, i, i+1)
	}
	return i >= 0
}
