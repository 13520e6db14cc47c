// Package protocol is the engine's side of the interface with the job: the shared board, its ring of
// events, and the messages that carry plans. docs/job-engine.md gives the rules.
package protocol

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DaemonCommand stands for the command on a daemon's board.
const DaemonCommand = "(daemon)"

const boardSize = int(unsafe.Sizeof(Board{}))

var clockZero, clockBase = time.Now(), func() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // cannot fail for this clock
	return t.Nano()
}()

// Now reads the clock that all times on the board use, in nanoseconds.
func Now() int64 { return clockBase + int64(time.Since(clockZero)) }

// Create makes an empty file into a new board.
func Create(file *os.File, revalidate time.Duration) (*Board, error) {
	if err := file.Truncate(int64(boardSize)); err != nil {
		return nil, err
	}
	b, err := mapBoard(file)
	if err != nil {
		return nil, err
	}
	_, _ = rand.Read(unsafe.Slice((*byte)(unsafe.Pointer(&b.token)), unsafe.Sizeof(b.token))) // never fails
	b.token.Low |= 1                                                                          // 0 means any token
	b.revalidate, b.started = int64(revalidate), time.Now().UnixNano()
	b.Incarnation.Store(1)
	b.Heartbeat.Store(Now())
	b.magic = boardMagic
	return b, nil
}

// Reserve allocates a board's blocks, since a write to a hole on a full disk would kill the job.
func Reserve(file *os.File) error {
	_, err := file.WriteAt(make([]byte, boardSize), 0)
	return err
}

// Open maps an existing board.
func Open(file *os.File) (*Board, error) {
	errOther := errors.New("it is not a board of this version of GoFetch")
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, err
	}
	if stat.Size != int64(boardSize) {
		return nil, errOther
	}
	if int(stat.Uid) != os.Geteuid() {
		return nil, errors.New("it belongs to another user")
	}
	b, err := mapBoard(file)
	if err == nil && b.magic != boardMagic {
		b.Close()
		return nil, errOther
	}
	return b, err
}

func mapBoard(file *os.File) (*Board, error) {
	memory, err := unix.MmapPtr(int(file.Fd()), 0, nil, uintptr(boardSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the board: %w", err)
	}
	return (*Board)(memory), nil
}

// Close unmaps the board, which must not be used again.
func (b *Board) Close() { _ = unix.MunmapPtr(unsafe.Pointer(b), uintptr(boardSize)) }

// Address is the value of BoardVariable that leads a job to this board at the given path.
func (b *Board) Address(path string) string { return fmt.Sprintf("%x:%s", b.token.Low, path) }

// vouchForSelf tells the job that started this process, if the board is that job's, that the process changes none
// of its files. The interposer cannot see into a Go program, so the job would otherwise have each file checked again.
func (b *Board) vouchForSelf() {
	if pid := uint64(os.Getpid()); strings.HasPrefix(os.Getenv(BoardVariable), b.Address("")) {
		b.processes[pid%processes].Store(pid<<32 | uint64(os.Getppid())<<1 | 1)
	}
}

// Revalidate is how long a check of a source counts as fresh.
func (b *Board) Revalidate() time.Duration { return time.Duration(b.revalidate) }

// SetSocket tells the job where to send plans.
func (b *Board) SetSocket(address string) { setText(b.socket[:], address) }

// SetListings tells the job where listings are.
func (b *Board) SetListings(path string) { setText(b.listings[:], path) }

// SetCache tells the job where copies are, and fails if the path does not fit.
func (b *Board) SetCache(dir, copies string) error {
	setText(b.cacheDir[:], dir)
	if len(copies) >= len(b.copies) {
		return fmt.Errorf("its path is longer than %d bytes", len(b.copies)-1)
	}
	setText(b.copies[:], copies)
	return nil
}

// SetCommand records the job's command line for `gofetch status`.
func (b *Board) SetCommand(command string) { setText(b.command[:], command) }

func setText(field []byte, value string) { clear(field[copy(field[:len(field)-1], value):]) }

func text(field []byte) string {
	before, _, _ := bytes.Cut(field, []byte{0})
	return string(before)
}

func futex(word *atomic.Uint32, operation, value uintptr, limit *unix.Timespec) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), operation, value, uintptr(unsafe.Pointer(limit)), 0, 0)
}

const futexWait, futexWake = 0, 1
