package source

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
)

// SettleTime covers coarse time stamps: within it a file can change again and look the same.
const SettleTime = 2 * time.Second

// FileStripe is Object.Stripe for files on a mount.
const FileStripe = 512 << 10

// File is a path as it has just been seen.
type File struct {
	Path string
	Place
	Stat        protocol.Stat
	ThroughLink bool
	// Direct is the file as its object store had it when it was seen, if the store has been asked.
	Direct *Object
}

// Regular reports whether the path leads to an ordinary file.
func (f *File) Regular() bool { return f.Stat.Mode&unix.S_IFMT == unix.S_IFREG }

// Folder reports whether the path leads to a directory.
func (f *File) Folder() bool { return f.Stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// Settled reports whether the file was last written long enough ago to be copied.
func (f *File) Settled() bool { return time.Since(time.Unix(0, f.Stat.Modified)).Abs() >= SettleTime }

// Object returns the file for reading through its mount.
func (f *File) Object() Object {
	facts, path := f.Stat, f.Path
	current, untagged := f.versions()
	return Object{Name: f.Name, Version: current, Untagged: untagged, Size: facts.Size, Stripe: FileStripe, Open: func(context.Context) (Reader, error) {
		fd, err := Open(path)
		if err != nil {
			return nil, err
		}
		return &fileReader{fd, path, facts}, nil
	}}
}

// Open opens a file for reading, as a raw descriptor. It does not wait if the file has become a pipe.
func Open(path string) (int, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		if err == nil {
			return fd, nil
		}
		if !errors.Is(err, unix.EINTR) {
			return -1, &os.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

type fileReader struct {
	fd    int
	path  string
	facts protocol.Stat
}

func (r *fileReader) Range(_ context.Context, offset, length int64) (io.ReadCloser, error) {
	return &fileRange{r, offset, offset, offset + length}, nil
}

func (r *fileReader) Piece(_ context.Context, into []byte, offset int64) error {
	size := int64(len(into))
	if size < r.facts.Size {
		_ = unix.Fadvise(r.fd, 0, 0, unix.FADV_RANDOM) // what follows may be another machine's to read
		defer func() { _ = unix.Fadvise(r.fd, offset, size, unix.FADV_DONTNEED) }()
	}
	if _, err := io.ReadFull(&fileRange{r, offset, offset, offset + size}, into); err != nil {
		return err
	}
	return r.unchanged()
}

// Finish drops the source's pages too, so that the data is not in memory twice.
func (r *fileReader) Finish() error {
	defer unix.Close(r.fd)
	_ = unix.Fadvise(r.fd, 0, 0, unix.FADV_DONTNEED)
	return r.unchanged()
}

func (r *fileReader) unchanged() error {
	// Asking for the access time, which the reads made stale, would cost a round trip.
	after, err := stat(r.fd, "", unix.AT_EMPTY_PATH, unix.STATX_MODE|unix.STATX_SIZE|unix.STATX_MTIME|unix.STATX_CTIME)
	if err == nil && version(&after) != version(&r.facts) {
		return ErrChanging
	}
	return err
}

type fileRange struct {
	*fileReader
	kept, at, end int64
}

func (r *fileRange) Read(data []byte) (int, error) {
	const dropEvery = 16 << 20
	if r.at == r.end {
		return 0, io.EOF
	}
	if r.at-r.kept >= dropEvery {
		_ = unix.Fadvise(r.fd, r.kept, r.at-r.kept, unix.FADV_DONTNEED)
		r.kept = r.at
	}
	n, err := unix.Pread(r.fd, data[:min(int64(len(data)), r.end-r.at)], r.at)
	switch {
	case errors.Is(err, unix.EINTR):
		return 0, nil
	case err != nil:
		return 0, &os.PathError{Op: "read", Path: r.path, Err: err}
	case n == 0:
		return 0, ErrChanging
	}
	r.at += int64(n)
	return n, nil
}

func (*fileRange) Close() error { return nil }
