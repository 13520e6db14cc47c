package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// system is every operation that the cache does on its disk, so that a test can fail each in turn.
// Descriptors are raw because os.File's poller registration costs more than a small file's write.
type system struct {
	// fault is called before each operation, and an error from it is the operation's result.
	fault func(operation string) error
}

func (s system) do(operation, path string, call func() error) error {
	var err error
	if s.fault != nil {
		err = s.fault(operation)
	}
	if err == nil {
		for err = call(); errors.Is(err, unix.EINTR); {
			err = call()
		}
	}
	if err != nil {
		return &os.PathError{Op: operation, Path: path, Err: err}
	}
	return nil
}

func (s system) open(path string, flags int, mode uint32) (fd int, err error) {
	err = s.do("open", path, func() (err error) {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOFOLLOW, mode)
		return err
	})
	return fd, err
}

func (s system) mkdir(path string) error {
	return s.do("mkdir", path, func() error { return os.MkdirAll(path, 0o700) })
}

func (s system) unlink(path string) error {
	err := s.do("unlink", path, func() error { return unix.Unlink(path) })
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func (s system) rename(from, to string) error {
	return s.do("rename", from, func() error { return unix.Rename(from, to) })
}

func (s system) write(fd int, path string, data []byte, offset int64) error {
	return s.do("write", path, func() error {
		for len(data) > 0 {
			n, err := unix.Pwrite(fd, data, offset)
			if err != nil {
				return err
			}
			data, offset = data[n:], offset+int64(n)
		}
		return nil
	})
}

// read fills data, or as much of it as the file has.
func (s system) read(fd int, path string, data []byte, offset int64) (total int, err error) {
	err = s.do("read", path, func() error {
		for total < len(data) {
			n, err := unix.Pread(fd, data[total:], offset+int64(total))
			if err != nil || n == 0 {
				return err
			}
			total += n
		}
		return nil
	})
	return total, err
}

func (s system) close(fd int, path string) error {
	err := unix.Close(fd)
	return s.do("close", path, func() error { return errors.Join(err) })
}

func (s system) mmap(fd int, path string, size int) (memory []byte, err error) {
	err = s.do("mmap", path, func() (err error) {
		memory, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		return err
	})
	return memory, err
}

// tryLock takes or, with F_UNLCK, releases the lock on one byte. It reports false if another holds it.
func (s system) tryLock(fd int, kind int16, at int64) (bool, error) {
	call := func() error {
		return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: at, Len: 1})
	}
	if kind == unix.F_UNLCK {
		return true, call()
	}
	err := s.do("lock", "lock", call)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return false, nil
	}
	return err == nil, err
}

// locked reports whether another description holds a lock on any of some bytes. In doubt it says yes.
func locked(fd int, at, count int64) bool {
	probe := unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: count}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &probe) != nil || probe.Type != unix.F_UNLCK
}

// fileID tells a file from all others while it is open. It is zero for one that could not be looked at.
type fileID struct{ device, inode uint64 }

func idOfOpen(fd int) fileID {
	var info unix.Stat_t
	_ = unix.Fstat(fd, &info)
	return fileID{info.Dev, info.Ino}
}

func idAt(path string) fileID {
	var info unix.Stat_t
	_ = unix.Lstat(path, &info)
	return fileID{info.Dev, info.Ino}
}

// sameFile reports whether a path still leads to an open file.
func sameFile(fd int, path string) bool {
	id := idAt(path)
	return id != fileID{} && id == idOfOpen(fd)
}
