package supervisor

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// forwarded are the signals that users and schedulers send to a job.
var forwarded = []syscall.Signal{unix.SIGTERM, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU}

// A sender that signals processes one by one may reach this one first or last.
const (
	// forwardDelay is how long after this process the others may get a signal.
	forwardDelay = 300 * time.Millisecond
	// witnessMemory is how long before this process they may get it.
	witnessMemory = time.Second
)

// arrival is one signal's arrival at one process.
type arrival struct {
	signal syscall.Signal
	at     time.Time
}

// catchSignals catches the forwarded signals. An ignored SIGHUP or SIGINT, as under nohup, stays so for the job to inherit.
// Go's runtime handles the others even if they were ignored, so the job starts with their default actions.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 64)
	for _, s := range forwarded {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}

// forwarder passes on the signals that reached this process and not the job.
//
// Nothing in a signal says who else got it, so two idle processes stand where the job stands. What reaches the
// one in our process group went to the group or to every process. What reaches the other went to every process,
// and so also to a job that has left the group. The engine cannot serve: `pkill gofetch` reaches it and not the job.
type forwarder struct {
	inGroup, apart *witness
}

// newForwarder must be called on the thread that lives as long as the process, just before the job starts.
func newForwarder(command []string) *forwarder {
	f := &forwarder{startWitness(command, false), startWitness(command, true)}
	f.inGroup.sync()
	f.apart.sync()
	return f
}

// start begins to forward signals to the job, through send.
func (f *forwarder) start(signals <-chan os.Signal, job int, send chan<- syscall.Signal) {
	arrivals := make(chan arrival, 1024)
	go func() {
		for s := range signals {
			arrivals <- arrival{s.(syscall.Signal), time.Now()}
		}
	}()
	go func() {
		for a := range arrivals {
			time.Sleep(time.Until(a.at.Add(forwardDelay)))
			reached := f.reachedJob(a, job)
			slog.Info("got a signal", "signal", unix.SignalName(a.signal), "forwarded", !reached)
			if !reached {
				send <- a.signal
			}
		}
	}()
}

func (f *forwarder) reachedJob(a arrival, job int) bool {
	watching := f.inGroup.sync()
	f.apart.sync()
	toGroup, toAll := f.inGroup.seen.take(a), f.apart.seen.take(a)
	if !watching {
		toGroup = fromTerminal(a.signal)
	}
	group, err := unix.Getpgid(job)
	return toAll || toGroup && err == nil && group == unix.Getpgrp()
}

// fromTerminal guesses whether a key sent the signal, which sends it to the whole group.
func fromTerminal(s syscall.Signal) bool {
	if s != unix.SIGINT && s != unix.SIGQUIT {
		return false
	}
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal)
	foreground, err := unix.IoctlGetInt(terminal, unix.TIOCGPGRP)
	return err == nil && foreground == unix.Getpgrp()
}

func (f *forwarder) stop() {
	f.inGroup.stop()
	f.apart.stop()
}
