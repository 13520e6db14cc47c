// Package pagecache is the memory tier: it loads files into the kernel's page cache, and drops
// them from it, so that a stable part of a large dataset stays.
package pagecache

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Step is the most that Load should be given at a time. Advice loads one readahead window at most.
const Step = 512 << 10

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// Resident reports whether the page at an offset is surely in memory.
func Resident(fd int, offset int64) bool {
	var one [1]byte
	_, err := unix.Preadv2(fd, [][]byte{one[:]}, offset, unix.RWF_NOWAIT)
	if !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.ENOSYS) {
		return err == nil
	}
	// mincore says yes to everything in a file that the caller does not own.
	var facts unix.Stat_t
	if user := os.Geteuid(); unix.Fstat(fd, &facts) != nil || user != 0 && int(facts.Uid) != user {
		return false
	}
	page, err := unix.MmapPtr(fd, offset&^int64(os.Getpagesize()-1), nil, 1, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return false
	}
	defer unix.MunmapPtr(page, 1) //nolint:errcheck // it was just mapped
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(page), 1, uintptr(unsafe.Pointer(&one[0])))
	return errno == 0 && one[0]&1 != 0
}

// Load brings a range into memory and returns when it is there. Advice saves the copying, but
// does nothing on some file systems and never says so, so real reads follow where it was not enough.
func Load(fd int, offset, length int64, advise bool) error {
	if advise && length > 4096 && unix.Fadvise(fd, offset, length, unix.FADV_WILLNEED) == nil {
		if err := read(fd, offset+length-1, 1); err != nil || Resident(fd, offset+length/2) {
			return err
		}
	}
	return read(fd, offset, length)
}

func read(fd int, offset, length int64) error {
	buffer := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	for length > 0 {
		n, err := unix.Pread(fd, buffer[:min(length, int64(len(buffer)))], offset)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			return os.NewSyscallError("read", err)
		}
		offset, length = offset+int64(n), length-int64(n)
	}
	return nil
}

// Drop asks the kernel to forget a file's pages. It leaves those that are mapped or dirty.
func Drop(path string) {
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err == nil {
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
		_ = unix.Close(fd)
	}
}

// SurvivesOpen reports whether a file that has just been loaded is still in memory once it is
// opened again. On many object-store mounts it is not. A read that never sleeps tells, where mincore would lie.
func SurvivesOpen(path string) bool {
	// A mount's server may take the reader's core and answer before it sleeps. So may any other process, but not every time.
	for range 4 {
		if slept, preempted := openAndRead(path); slept || !preempted {
			return !slept
		}
	}
	return false
}

// openAndRead counts a failure as sleep.
func openAndRead(path string) (slept, preempted bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return true, false
	}
	defer unix.Close(fd)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &before)
	_, err = unix.Pread(fd, make([]byte, 1), 0)
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &after)
	return err != nil || after.Nvcsw > before.Nvcsw, after.Nivcsw > before.Nivcsw
}
