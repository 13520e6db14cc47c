package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
)

const socketLimit = 107

// Daemon says how an engine is to run on its own.
type Daemon struct {
	// Socket is where jobs find it. With none, only the process that started it learns the board's address.
	Socket string
	// Owner, if not 0, is a process with which it ends.
	Owner int
	// Ready is called once jobs can attach, with the value for their GOFETCH_BOARD.
	Ready func(board string)
}

// DefaultSocket is in a folder that only this user can enter.
func DefaultSocket() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "gofetch", "daemon.sock")
	}
	return fmt.Sprintf("/tmp/gofetch-%d/daemon.sock", os.Geteuid())
}

func boardPath(socket string) string { return socket + ".board" }

// Serve runs an engine until this process is told to end.
func (d Daemon) Serve(settings config.Settings) error {
	runtime.LockOSThread() // the engine's parent-death signal is tied to this thread
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, append(host.EndSignals(), unix.SIGCHLD)...)
	s, address, err := d.open(settings)
	if err != nil {
		return err
	}
	if d.Socket != "" {
		defer os.Remove(boardPath(d.Socket))
		defer os.Remove(d.Socket)
	}
	s.board.SetCommand(protocol.DaemonCommand)
	s.board.JobPID.Store(int32(d.Owner))
	if err := s.startEngine(); err != nil {
		return fmt.Errorf("cannot start the engine: %w", err)
	}
	defer s.stop()
	d.Ready(address)
	for ticks := time.Tick(200 * time.Millisecond); s.engine != 0; {
		select {
		case <-ticks:
			if d.Owner != 0 && errors.Is(unix.Kill(d.Owner, 0), unix.ESRCH) {
				return nil
			}
		case received := <-signals:
			if received != unix.SIGCHLD {
				return nil
			}
			var ending unix.WaitStatus
			if pid, _ := unix.Wait4(s.engine, &ending, unix.WNOHANG, nil); pid == s.engine {
				s.engineEnded(ending)
			}
		}
	}
	return errors.New("the engine kept ending; set GOFETCH_LOG to a file to see why")
}

func (d Daemon) open(settings config.Settings) (*session, string, error) {
	if d.Socket == "" {
		s, err := newSession(settings, nil)
		if err != nil {
			return nil, "", err
		}
		return s, s.address(), nil
	}
	if err := clearSocket(d.Socket); err != nil {
		return nil, "", err
	}
	mask := unix.Umask(0o177)
	socket, err := listen(d.Socket)
	unix.Umask(mask)
	if err != nil {
		return nil, "", err
	}
	// The board gets its name only when it is whole.
	draft, err := os.CreateTemp(filepath.Dir(d.Socket), ".board")
	if err != nil {
		return nil, "", errors.Join(err, os.Remove(d.Socket))
	}
	defer os.Remove(draft.Name())
	var s *session
	if err = protocol.Reserve(draft); err == nil {
		s, err = newSession(settings, draft)
	}
	if err == nil {
		s.socket = socket
		s.board.SetSocket(d.Socket)
		err = os.Rename(draft.Name(), boardPath(d.Socket))
	}
	if err != nil {
		return nil, "", errors.Join(err, os.Remove(d.Socket))
	}
	return s, "0:" + boardPath(d.Socket), nil
}

// clearSocket makes a socket's place ready, and removes only what a dead daemon left there.
func clearSocket(path string) error {
	if len(path) > socketLimit {
		return fmt.Errorf("the socket's path has %d bytes, and Linux allows %d; choose a shorter --socket", len(path), socketLimit)
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var info unix.Stat_t
	if unix.Stat(dir, &info) == nil && info.Uid != 0 && int(info.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user; choose another --socket", dir)
	}
	if board, err := protocol.OpenPath(boardPath(path)); err == nil {
		board.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is in the way (%w); remove it or choose another --socket", boardPath(path), err)
	}
	existing, err := os.Lstat(path)
	if err != nil {
		return nil //nolint:nilerr // there is nothing to clear
	}
	if existing.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket; choose another --socket", path)
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
		return fmt.Errorf("a daemon is already listening on %s", path)
	}
	return os.Remove(path)
}

// CheckDaemon fails unless a job could join the daemon at a socket.
func CheckDaemon(socket string) error {
	board, err := joinDaemon(socket)
	if err == nil {
		board.Close()
	}
	return err
}

func joinDaemon(socket string) (*protocol.Board, error) {
	board, err := protocol.OpenPath(boardPath(socket))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !board.Responsive() {
		return nil, fmt.Errorf("no daemon is running at %s", socket)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot join the daemon at %s: %w", socket, err)
	}
	return board, nil
}
