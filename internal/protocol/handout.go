package protocol

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const handoutPatience = 5 * time.Second

// HandOut gives the board's file to each process of this user that connects and sends the token, for as long
// as this one lives. That is how a job attaches from a user or PID namespace, where /proc does not lead here.
func (b *Board) HandOut(file *os.File) error {
	token := b.token.Low
	// Everyone can list sockets' names, so the name holds only half of the token.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("%s%x", handoutPrefix, uint32(token))})
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			switch {
			case err != nil: // out of descriptors
				time.Sleep(10 * time.Millisecond)
			case SameUser(conn):
				go handOut(conn, token, file)
			default:
				_ = conn.Close()
			}
		}
	}()
	return nil
}

func handOut(conn *net.UnixConn, token uint64, file *os.File) {
	defer conn.Close()
	var offered uint64
	if conn.SetDeadline(time.Now().Add(handoutPatience)) != nil || binary.Read(conn, binary.LittleEndian, &offered) != nil || offered != token {
		return
	}
	if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(file.Fd())), nil); err != nil {
		slog.Warn("a process of the job did not get the board", "error", err)
	}
}

// Attach maps the board at a value of BoardVariable, as a process of the job does.
func Attach(address string) (*Board, error) {
	hex, path, _ := strings.Cut(address, ":")
	token, err := strconv.ParseUint(hex, 16, 64)
	if err != nil {
		return nil, fmt.Errorf("%s does not name a board, so this is no part of a job", BoardVariable)
	}
	b, err := OpenPath(path)
	if err == nil && token != 0 && b.token.Low != token {
		b.Close()
		err = fmt.Errorf("%s is another job's board", path)
	}
	if err != nil && token != 0 {
		b, err = askSupervisor(token)
	}
	if err == nil {
		b.vouchForSelf()
	}
	return b, err
}

func askSupervisor(token uint64) (*Board, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: fmt.Sprintf("%s%x", handoutPrefix, uint32(token))})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, ours := Peer(conn); !ours {
		return nil, errors.New("the board's socket is another user's")
	}
	control := make([]byte, unix.CmsgSpace(4))
	if err := cmp.Or(conn.SetDeadline(time.Now().Add(handoutPatience)), binary.Write(conn, binary.LittleEndian, token)); err != nil {
		return nil, err
	}
	_, length, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if messages, err := unix.ParseSocketControlMessage(control[:length]); err == nil && len(messages) == 1 {
		if fds, err := unix.ParseUnixRights(&messages[0]); err == nil && len(fds) == 1 {
			file := os.NewFile(uintptr(fds[0]), "board")
			defer file.Close()
			return Open(file)
		}
	}
	return nil, errors.New("the supervisor gave no board")
}
