package protocol

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"net"
	"os"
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
