package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"gofetch/internal/config"
	"gofetch/internal/protocol"
	"gofetch/internal/stats"
)

// Result is how a job ended, and what GoFetch did for it.
type Result struct {
	Ending  unix.WaitStatus
	Elapsed time.Duration
	Status  stats.Status
}

// StartError means that the command could not be run. Status is what a shell would exit with.
type StartError struct {
	Status int
	cause  error
}

func (e *StartError) Error() string { return e.cause.Error() }

// Run runs a command with an engine beside it, or with the daemon at the given socket. Whatever
// keeps GoFetch from helping becomes a note, and the command is run all the same.
// Once the job has started, started is given a way to read its status, which is safe for concurrent use.
func Run(command []string, settings config.Settings, daemon string, started func(read func() stats.Status)) (Result, error) {
	runtime.LockOSThread() // the children's parent-death signal is tied to this thread
	program, err := findProgram(command[0])
	if err != nil {
		return Result{}, err
	}
	signals, endings := catchSignals(), make(chan os.Signal, 1)
	signal.Notify(endings, unix.SIGCHLD)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // scouts are orphans, and a container's first process may not reap

	began := time.Now()
	w := supervision{command: config.HideSecrets(strings.Join(command, " "))}
	environment, err := w.attach(settings, daemon)
	if err != nil {
		environment = os.Environ()
		w.failure = "the job ran without prefetching: " + err.Error()
		slog.Warn(w.failure)
	}
	defer w.stop()
	forwarder, toForward := newForwarder(command), make(chan syscall.Signal)
	defer forwarder.stop()
	if w.job, err = start(program, command, environment); err != nil {
		return Result{}, err
	}
	if w.session != nil {
		w.board.JobPID.Store(int32(w.job))
	}
	slog.Info("started the job", "job_pid", w.job, "command", w.command)
	forwarder.start(signals, w.job, toForward)
	started(w.status)
	for {
		select {
		case s := <-toForward:
			_ = unix.Kill(w.job, s) // it is reaped only below, so the number is still its own
		case <-endings:
			if ending, ended := w.reap(); ended {
				elapsed := time.Since(began)
				slog.Info("the job ended", "job_pid", w.job, "status", exitStatus(ending))
				w.stop()
				return Result{ending, elapsed, w.status()}, nil
			}
		}
	}
}

// supervision is one job and what serves it.
type supervision struct {
	command string
	job     int
	session *session // nil with a daemon, or with no engine at all
	board   *protocol.Board
	before  stats.Status // a daemon's, when the job joined
	failure string
}

func (w *supervision) attach(settings config.Settings, daemon string) ([]string, error) {
	hooks, err := findHooks()
	if err != nil {
		return nil, err
	}
	environment := setVariables(os.Environ(), settings.JobEnvironment())
	if daemon != "" {
		if w.board, err = joinDaemon(daemon); err != nil {
			return nil, err
		}
		w.before = stats.Read(w.board)
		return hooks.environment(environment, w.board.Address(boardPath(daemon)))
	}
	if w.session, err = newSession(settings, nil); err != nil {
		return nil, err
	}
	w.board = w.session.board
	w.board.SetCommand(w.command)
	if err := w.session.startEngine(); err != nil {
		return nil, fmt.Errorf("cannot start the engine: %w", err)
	}
	return hooks.environment(environment, w.session.address())
}

func (w *supervision) stop() {
	if w.session != nil {
		w.session.stop()
		w.session = nil
	}
}

func (w *supervision) status() stats.Status {
	status := stats.Status{Notes: []string{}}
	if w.board != nil {
		status = stats.Read(w.board)
		status.Datasets = stats.Merge(status.Datasets, w.before.Datasets, -1)
		status.Attached -= w.before.Attached
		status.AttachedPythons -= w.before.AttachedPythons
		// A daemon's earlier notes matter only if they may be why this job was not served.
		if status.Totals = status.Since(w.before.Totals); status.Misses <= status.Hits+status.Late && status.Shared.Bypassed == 0 {
			status.Notes = status.Notes[len(w.before.Notes):]
		}
	}
	status.Command, status.Failure = w.command, w.failure
	return status
}

// reap collects every child that has ended, and reports the job's end.
func (w *supervision) reap() (unix.WaitStatus, bool) {
	for {
		var ending unix.WaitStatus
		pid, err := unix.Wait4(-1, &ending, unix.WNOHANG, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case pid <= 0:
			return 0, false
		case pid == w.job:
			return ending, true
		case w.session != nil && pid == w.session.engine:
			w.session.engineEnded(ending)
		}
	}
}

func findProgram(name string) (string, error) {
	program, err := exec.LookPath(name)
	switch {
	case err == nil || errors.Is(err, exec.ErrDot):
		return program, nil
	case errors.Is(err, exec.ErrNotFound):
		return "", &StartError{127, fmt.Errorf("%q: command not found", name)}
	case errors.Is(err, fs.ErrNotExist):
		return "", &StartError{127, fmt.Errorf("%q: no such file", name)}
	}
	return "", &StartError{126, fmt.Errorf("%q cannot be run: %w", name, errors.Unwrap(err))}
}

// start leaves the job this process's streams, other inherited descriptors, terminal and process group.
func start(program string, command, environment []string) (int, error) {
	attributes := &syscall.ProcAttr{Env: environment, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}}
	pid, err := syscall.ForkExec(program, command, attributes)
	if errors.Is(err, unix.ENOEXEC) && strings.HasSuffix(program, ".py") {
		return 0, &StartError{126, fmt.Errorf("%q cannot be run: it has no #! line", command[0])}
	}
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line, which shells run themselves
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program}, command[1:]...), attributes)
	}
	switch {
	case err == nil:
		return pid, nil
	case errors.Is(err, fs.ErrNotExist):
		return 0, &StartError{127, fmt.Errorf("%q cannot be run: its interpreter is missing", command[0])}
	}
	return 0, &StartError{126, fmt.Errorf("%q cannot be run: %w", command[0], err)}
}

// ExitStatus is the job's ending as a shell reports it.
func (r Result) ExitStatus() int { return exitStatus(r.Ending) }

func exitStatus(ending unix.WaitStatus) int {
	if ending.Signaled() {
		return 128 + int(ending.Signal())
	}
	return ending.ExitStatus()
}

// EndAlike kills this process with the signal that killed the job. It returns if the job exited,
// or if this is a container's first process, which cannot kill itself.
func (r Result) EndAlike() {
	if !r.Ending.Signaled() {
		return
	}
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // the job's core is the one that matters
	// Go's own handlers would print a stack for some signals and ignore others.
	var defaultAction [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(r.Ending.Signal()), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), r.Ending.Signal())
}
