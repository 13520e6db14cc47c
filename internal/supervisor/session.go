// Package supervisor starts and watches a job and its engine.
package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/logging"
	"gofetch/internal/protocol"
)

// EngineCommand is the hidden command under which this program runs as an engine.
const EngineCommand = "engine"

const (
	settingsVariable  = "GOFETCH_ENGINE_SETTINGS"
	boardFD, socketFD = 3, 4
	// An engine has finishPatience for its last counts and writes, and then exitPatience to be gone.
	finishPatience, exitPatience = 5 * time.Second, 250 * time.Millisecond
	// An engine that dies within shortLife restartLimit times in a row is not started again.
	shortLife    = time.Second
	restartLimit = 8
)

// session is a board, its socket, and the engine that serves them. The supervisor owns both, so
// that they outlast an engine and connections wait for its successor.
type session struct {
	settings config.Settings
	board    *protocol.Board
	file     *os.File
	beacon   *os.File // the abstract socket by which `gofetch status` finds the board
	socket   *os.File

	engine      int // its process id, or 0
	engineBegan time.Time
	shortLives  int
}

// newSession makes the board in the given file, or in memory if that is nil.
func newSession(settings config.Settings, file *os.File) (*session, error) {
	s := &session{settings: settings, file: file}
	if file == nil {
		fd, err := unix.MemfdCreate("gofetch-board", unix.MFD_CLOEXEC)
		if err != nil {
			return nil, os.NewSyscallError("memfd_create", err)
		}
		s.file = os.NewFile(uintptr(fd), "board")
		if err := s.file.Chmod(0o600); err != nil {
			return nil, err
		}
	}
	var err error
	if s.board, err = protocol.Create(s.file, time.Duration(settings.Revalidate)); err != nil {
		return nil, err
	}
	s.board.Guesses.Mode.Store(modeOf(&settings.Learning))
	name := s.board.SocketName(s.file.Fd())
	if s.beacon, err = listen(name); err != nil {
		return nil, err
	}
	s.socket = s.beacon
	if err := s.board.HandOut(s.file); err != nil {
		return nil, err
	}
	s.board.SetSocket(name)
	_ = s.board.SetCache(settings.CacheDir, "") // an empty path always fits
	return s, nil
}

func modeOf(l *config.Learning) (mode int64) {
	if l.Records() {
		mode |= protocol.Tracing
	}
	if l.Guesses() {
		mode |= protocol.Guessing
	}
	if !l.Plans() {
		mode |= protocol.NoPlans
	}
	return mode
}

func listen(address string) (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

// address leads a job on this machine to the board.
func (s *session) address() string {
	return s.board.Address(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), s.file.Fd()))
}

// startEngine must be called on the thread that lives as long as the process, for the parent-death signal.
func (s *session) startEngine() error {
	settings, err := json.Marshal(s.settings)
	if err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	log := null
	if file, _ := logging.Open(); file != nil { // logging.Start has reported a failure
		defer file.Close()
		log = file
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	s.engineBegan = time.Now()
	host.WithLaxTimers(func() {
		s.engine, err = syscall.ForkExec(program, []string{"gofetch", EngineCommand}, &syscall.ProcAttr{
			Dir:   "/",
			Env:   append(os.Environ(), settingsVariable+"="+string(settings)),
			Files: []uintptr{null.Fd(), null.Fd(), log.Fd(), boardFD: s.file.Fd(), socketFD: s.socket.Fd()},
			Sys:   &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
		})
	})
	s.board.EnginePID.Store(int32(s.engine))
	slog.Info("starting an engine", "engine_pid", s.engine, "incarnation", s.board.Incarnation.Load())
	return err
}

// engineEnded starts a successor, unless engines keep dying.
func (s *session) engineEnded(ending unix.WaitStatus) {
	slog.Warn("the engine ended", "engine_pid", s.engine, "status", exitStatus(ending))
	if s.shortLives++; time.Since(s.engineBegan) > shortLife {
		s.shortLives = 0
	}
	s.engine = 0
	if s.shortLives < restartLimit {
		s.board.Heartbeat.Store(protocol.Now())
		s.board.Incarnation.Add(1)
		if s.startEngine() == nil {
			return
		}
	}
	s.abandon("the engine kept ending, so the job went on without it; set GOFETCH_LOG to a file to see why")
}

// abandon tells the job at once that no engine will answer.
func (s *session) abandon(reason string) {
	s.board.Note(reason)
	s.board.Heartbeat.Store(0)
	s.board.EnginePID.Store(0)
}

// stop lets the engine finish. One that is stuck in a dead mount is then killed, and left behind if that does not end it.
func (s *session) stop() {
	defer s.board.Heartbeat.Store(0)
	if s.engine == 0 {
		return
	}
	deadline := time.Now().Add(finishPatience)
	_ = unix.Kill(s.engine, unix.SIGCONT) // one that was stopped can still finish
	if _, asked := s.settings.Learning.ModelPath(); asked || s.settings.Learning.Records() {
		// Even the shortest job gets its trace, and its warning about a model.
		for s.board.Guesses.Ready.Load() == 0 && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
	}
	s.board.Stopping.Store(protocol.StopAsked)
	_ = unix.Kill(s.engine, unix.SIGTERM)
	for time.Now().Before(deadline) && s.board.Stopping.Load() != protocol.StopFinished {
		if s.reapEngine(0) {
			return
		}
	}
	if !s.reapEngine(exitPatience) {
		_ = unix.Kill(s.engine, unix.SIGKILL)
		s.reapEngine(exitPatience)
	}
}

// reapEngine waits a moment for the engine to end, and then for up to the given time.
func (s *session) reapEngine(patience time.Duration) (ended bool) {
	for began := time.Now(); ; {
		time.Sleep(500 * time.Microsecond)
		if pid, err := unix.Wait4(s.engine, nil, unix.WNOHANG, nil); pid != 0 && !errors.Is(err, unix.EINTR) {
			return true
		}
		if time.Since(began) > patience {
			return false
		}
	}
}

// Inherited is what an engine gets from its supervisor.
type Inherited struct {
	Board    *protocol.Board
	Listener *net.UnixListener
	Settings config.Settings
}

// Inherit is the engine's side of startEngine. The context ends when the supervisor stops the engine.
func Inherit(ctx context.Context) (context.Context, Inherited, error) {
	var in Inherited
	if json.Unmarshal([]byte(os.Getenv(settingsVariable)), &in.Settings) != nil {
		return nil, in, errors.New("the engine is started by `gofetch run` and `gofetch daemon`, not by hand")
	}
	if os.Getenv(protocol.LogVariable) != "" {
		logging.To(os.Stderr) // which the supervisor has opened, so that a crash is logged too
	}
	var err error
	if in.Board, err = protocol.Open(os.NewFile(boardFD, "board")); err != nil {
		return nil, in, err
	}
	listener, err := net.FileListener(os.NewFile(socketFD, "socket"))
	if err != nil {
		return nil, in, err
	}
	in.Listener = listener.(*net.UnixListener)

	// Signals to the process group, or to every process, are meant for the job, which may go on reading after them.
	signals := catchSignals()
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for in.Board.Stopping.Load() == 0 {
			<-signals
		}
	}()
	return ctx, in, nil
}
