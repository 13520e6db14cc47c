package protocol

import (
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// SocketName is the abstract address of the session whose board this process holds as the given
// descriptor. The name is also how EachBoard finds the session, so nothing is left on disk.
func (b *Board) SocketName(fd uintptr) string {
	return fmt.Sprintf("@gofetch/%d/%d/%d/%x", os.Geteuid(), os.Getpid(), fd, uint32(b.token.Low))
}

// Peer returns the process at the other end of a connection, as this one numbers it, and whether it has this one's user id.
func Peer(conn *net.UnixConn) (pid int32, sameUser bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = raw.Control(func(fd uintptr) { // on failure sameUser stays false
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid, sameUser = peer.Pid, int(peer.Uid) == os.Geteuid()
		}
	})
	return pid, sameUser
}

// SameUser reports whether the peer of a connection has this process's user id.
func SameUser(conn *net.UnixConn) bool {
	_, same := Peer(conn)
	return same
}

// EachBoard calls visit with the board of each of this user's sessions, which is mapped for that call only.
func EachBoard(visit func(*Board)) error {
	// procfs's NetUNIX is of no use here: it fails on the whole table if anyone's socket has a newline in its name.
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, name := range strings.Fields(string(table)) {
		var user, pid, fd int
		if n, _ := fmt.Sscanf(name, "@gofetch/%d/%d/%d/", &user, &pid, &fd); n != 3 || user != os.Geteuid() {
			continue
		}
		path := fmt.Sprintf("/proc/%d/fd/%d", pid, fd)
		if seen[path] {
			continue
		}
		seen[path] = true
		if b, err := OpenPath(path); err == nil {
			b.vouchForSelf()
			visit(b)
			b.Close()
		}
	}
	return nil
}

// OpenPath maps the board at a path.
func OpenPath(path string) (*Board, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a board", path)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Open(file)
}
