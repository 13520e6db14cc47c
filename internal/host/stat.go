package host

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Statx is statx(2) on every system. Kernels before 4.11 lack the call, some sandboxes refuse it, and
// Cray DVS answers it with EOPNOTSUPP. There the basic fields come from fstatat, and Mask says so.
func Statx(fd int, path string, flags, fields int) (unix.Statx_t, error) {
	var x unix.Statx_t
	err := uninterrupted(func() error { return unix.Statx(fd, path, flags, fields, &x) })
	if !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EINVAL) {
		return x, err
	}
	var s unix.Stat_t
	if err := uninterrupted(func() error { return unix.Fstatat(fd, path, &s, flags&^unix.AT_STATX_SYNC_TYPE) }); err != nil {
		return x, err
	}
	stamp := func(t unix.Timespec) unix.StatxTimestamp {
		return unix.StatxTimestamp{Sec: t.Sec, Nsec: uint32(t.Nsec)}
	}
	return unix.Statx_t{
		Mask: unix.STATX_BASIC_STATS, Dev_major: unix.Major(s.Dev), Dev_minor: unix.Minor(s.Dev), Ino: s.Ino,
		Rdev_major: unix.Major(s.Rdev), Rdev_minor: unix.Minor(s.Rdev),
		Size: uint64(s.Size), Blocks: uint64(s.Blocks), Blksize: uint32(s.Blksize),
		Atime: stamp(s.Atim), Mtime: stamp(s.Mtim), Ctime: stamp(s.Ctim),
		Mode: uint16(s.Mode), Uid: s.Uid, Gid: s.Gid, Nlink: uint32(s.Nlink), //nolint:unconvert // differs by architecture
	}, nil
}

// Nanoseconds returns a time stamp as a Unix time.
func Nanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
