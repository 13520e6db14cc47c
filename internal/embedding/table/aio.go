package table

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// aio is a context for Linux's native asynchronous reads. One system call starts hundreds of
// them, where a thread for each read in flight would spend more on switching than the SSD takes.
// Unlike io_uring, it is allowed by Docker's default profile.
type aio uintptr

// iocb and ioEvent are the structures of <linux/aio_abi.h>, for a little-endian machine.
type iocb struct {
	data           uint64
	_              uint64
	_              uint16 // the opcode, of which 0 reads
	_              int16
	fd             uint32
	buffer, length uint64
	offset         int64
	_, _           uint64
}

type ioEvent struct {
	data   uint64
	_      uint64
	result int64
	_      int64
}

// spareRequests is how many reads a context may have in flight. All programs of the machine draw on one limit,
// so it takes a small share of what is left, and a thousand contexts still get some.
func spareRequests() int {
	var counts [2]int
	for i, name := range []string{"aio-max-nr", "aio-nr"} {
		text, _ := os.ReadFile("/proc/sys/fs/" + name)
		if _, err := fmt.Sscan(string(text), &counts[i]); err != nil {
			return queueDepth // a sandbox hides them
		}
	}
	return shareOf(counts[0] - counts[1])
}

func shareOf(left int) int { return max(left/256, 1) }

func newAIO(depth int) (aio, error) {
	var context aio
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, uintptr(depth), uintptr(unsafe.Pointer(&context)), 0); errno != 0 {
		return 0, errno
	}
	return context, nil
}

// submit starts reads from the front of a list that is not empty, and returns how many.
func (a aio) submit(reads []*iocb) (int, error) {
	n, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, uintptr(a), uintptr(len(reads)), uintptr(unsafe.Pointer(&reads[0])))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// wait returns the reads that have ended, once there are at least that many.
func (a aio) wait(least int, events []ioEvent) ([]ioEvent, error) {
	for {
		n, _, errno := unix.Syscall6(unix.SYS_IO_GETEVENTS, uintptr(a), uintptr(least), uintptr(len(events)),
			uintptr(unsafe.Pointer(&events[0])), 0, 0)
		if errno == 0 {
			return events[:n], nil
		}
		if !errors.Is(errno, unix.EINTR) {
			return nil, errno
		}
	}
}

// close waits for the reads in flight.
func (a aio) close() { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, uintptr(a), 0, 0) }
