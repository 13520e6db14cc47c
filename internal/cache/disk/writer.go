package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Writer fills a claimed copy. It ends with Commit or Abandon.
type Writer struct {
	store    *Store
	lease    Lease
	path     string
	fd       int
	size     int64
	written  atomic.Int64
	checksum atomic.Uint32
	full     atomic.Bool
	direct   bool
}

func (s *Store) newWriter(lease Lease, size int64) (*Writer, error) {
	w := &Writer{store: s, lease: lease, path: s.Path(lease.Serial), size: size}
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	var err error
	if w.fd, err = s.sys.open(w.path, flags, copyMode); errors.Is(err, fs.ErrNotExist) {
		if err = s.makeFolder(folderName(lease.Serial)); err == nil {
			w.fd, err = s.sys.open(w.path, flags, copyMode)
		}
	}
	if err != nil {
		w.fd = -1
		w.notice(err)
		w.Abandon()
		return nil, err
	}
	return w, nil
}

func (w *Writer) notice(err error) {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		w.full.Store(true)
	}
}

// Direct has the copy written past the page cache, and reports whether the file system allows that. Call it before the first write.
// That takes less than half the processor time, and pushes nothing out of memory, but each write waits for the disk.
func (w *Writer) Direct() bool {
	// Writes that extend a file would take turns.
	if err := w.store.sys.do("allocate", w.path, func() error { return unix.Fallocate(w.fd, 0, 0, w.size) }); err != nil {
		_ = unix.Ftruncate(w.fd, 0) // or what it did get would keep the disk full until the writes fail
		return false
	}
	w.direct = w.setFlags(unix.O_DIRECT)
	return w.direct
}

func (w *Writer) setFlags(flags int) bool {
	_, err := unix.FcntlInt(uintptr(w.fd), unix.F_SETFL, flags)
	return err == nil
}

// WriteAt writes whole blocks, or the file's last part. Parts may be written at once and in any order.
func (w *Writer) WriteAt(data []byte, offset int64) error {
	if end := offset + int64(len(data)); offset%BlockSize != 0 || end > w.size || end%BlockSize != 0 && end != w.size {
		return fmt.Errorf("a write of %d bytes at %d is not made of whole blocks", len(data), offset)
	}
	err := w.store.sys.write(w.fd, w.path, data, offset)
	if w.direct && errors.Is(err, unix.EINVAL) && w.setFlags(0) { // the last part is seldom whole sectors
		err = w.store.sys.write(w.fd, w.path, data, offset)
	}
	if err != nil {
		w.notice(err)
		return err
	}
	w.checksum.Add(blockSums(data, offset))
	w.written.Add(int64(len(data)))
	return nil
}

// Commit makes the copy available. If it fails, the copy has been abandoned.
func (w *Writer) Commit() error {
	s := w.store
	err := s.sys.close(w.fd, w.path)
	w.fd = -1
	if w.notice(err); err == nil && w.written.Load() != w.size {
		err = fmt.Errorf("%d of a copy's %d bytes were written", w.written.Load(), w.size)
	}
	if err == nil {
		inPlace := idAt(s.path("index"))
		err = s.update(func() error {
			// A copy in a directory that has been made anew would be charged to nobody.
			if inPlace != s.index.file {
				if err := s.checkInPlace(); err != nil {
					return err
				}
			}
			e := s.index.find(w.lease.Key)
			if e == nil || e.serial != w.lease.Serial {
				return ErrBusy // another engine gave up waiting for this one
			}
			e.checksum, e.state = w.checksum.Load(), ready
			return nil
		})
	}
	if err != nil {
		w.Abandon()
	}
	return err
}

// Abandon removes the partial copy, and ends its claim and lease.
func (w *Writer) Abandon() {
	s := w.store
	if w.fd >= 0 {
		_ = unix.Close(w.fd)
	}
	left := s.sys.unlink(w.path) != nil
	s.leases.mu.Lock()
	s.leases.abandoned = append(s.leases.abandoned, w.lease)
	s.leases.mu.Unlock()
	s.Release(w.lease)
	_ = s.update(func() error { // on failure the next change drops the claim
		if left {
			s.index.leftOrphan()
		}
		if w.full.Load() {
			s.shrink()
		}
		return nil
	})
}

// isCopy knows a copy by its mode, which no other program is likely to give a file.
func isCopy(info *unix.Stat_t) bool { return info.Mode == unix.S_IFREG|copyMode }

// matches reads a copy and reports whether it has its entry's size and checksum.
func (s *Store) matches(e entry) bool {
	if e.isSample() {
		data, _, err := s.ReadSample(e.key)
		return err == nil && int64(len(data)) == e.size
	}
	path := s.Path(e.serial)
	fd, err := s.sys.open(path, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || !isCopy(&info) {
		return false
	}
	buffer := make([]byte, min(e.size+1, BlockSize))
	var sum uint32
	for at := int64(0); at <= e.size; at += int64(len(buffer)) {
		n, err := s.sys.read(fd, path, buffer, at)
		if err != nil {
			return false
		}
		if sum += blockSums(buffer[:n], at); n < len(buffer) {
			return at+int64(n) == e.size && sum == e.checksum
		}
	}
	return false
}

// verify checks a copy, and if it is sound records that for the rest of this boot.
func (s *Store) verify(checked entry) bool {
	return s.matches(checked) && (checked.state == ready || s.update(func() error {
		if e := s.index.find(checked.key); e != nil && e.serial == checked.serial {
			e.state = ready
		}
		return nil
	}) == nil)
}
