package source

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
)

const (
	// FileStripe is Lanes.Stripe for files on a mount.
	FileStripe = 512 << 10
	// streamLane is the shortest lane on a bucket's mount, which reads up to 16 MiB past a lane's end.
	streamLane = 32 << 20
	// streamRead is the most that every FUSE mount takes in one request. The parts of a longer read may reach it out of order.
	streamRead = 128 << 10
)

// Mounts is the Backend for absolute paths. Its zero value is ready for use.
type Mounts struct {
	Places
	// SharesPages, if set, reports whether the job wants the pages of a large file too. Its Readers
	// then go through the page cache and leave their pages there, so that the source gives each byte once.
	SharesPages func(*File) bool

	meters sync.Map // host.Mount to *Meter
}

// Streams reports whether a mount is known to keep one download for each handle, which a read out
// of order abandons. s3fs fetches ranges into a file of its own.
func Streams(m host.Mount) bool { return m.MayShowBucket() && m.Type != "fuse.s3fs" }

// lanes says how the files of a remote mount are read in parallel.
func (m *Mounts) lanes(mount host.Mount) Lanes {
	meter, known := m.meters.Load(mount)
	if !known {
		fresh := &Meter{}
		if mount.MayShowBucket() {
			fresh.leastLane = streamLane
		}
		meter, _ = m.meters.LoadOrStore(mount, fresh)
	}
	return Lanes{Stripe: FileStripe, Meter: meter.(*Meter)}
}

// Stat implements Backend.
func (m *Mounts) Stat(_ context.Context, path string, fresh func(Place) bool) (File, error) {
	return m.stat(path, fresh)
}

// Open implements Backend.
func (m *Mounts) Open(_ context.Context, file *File) (Reader, error) {
	fd, err := Open(file.Path)
	if err != nil {
		return nil, err
	}
	return &fileReader{fd: fd, file: file, mounts: m}, nil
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
	fd     int
	file   *File
	mounts *Mounts
	// direct says that reads pass the page cache by, and refused that the mount has not allowed that.
	direct, refused bool
	streams         bool
	// sharing says that the job needs the same pages.
	sharing bool
}

func (r *fileReader) Lanes() Lanes { return r.mounts.lanes(r.file.Mount) }

// prepare turns the page cache off where it would cost requests. On FUSE the kernel's readahead
// reaches the mount out of order and runs into the next lane, and each open may drop pages that
// another lane has not yet copied. It also costs a second copying. A whole file that is too short for lanes gains from it, on a mount that does not stream.
func (r *fileReader) prepare(length int64) {
	r.streams = Streams(r.file.Mount)
	inLanes := length < r.file.Stat.Size || length >= 32*FileStripe
	if !r.direct && !r.refused && !r.sharing && r.file.Mount.IsFUSE() && (inLanes || r.streams && length > streamRead/8) {
		r.setDirect(true)
	}
}

// share starts to share pages with the job. Not on a mount that streams, where each gap in what is read costs a new stream.
func (r *fileReader) share() {
	if r.sharing || r.streams || r.file.Stat.Size <= FileStripe || r.mounts.SharesPages == nil {
		return
	}
	if r.sharing = r.mounts.SharesPages(r.file); r.sharing && r.direct {
		r.setDirect(false)
	}
}

func (r *fileReader) setDirect(on bool) {
	flags := unix.O_NONBLOCK
	if on {
		flags |= unix.O_DIRECT
	}
	_, err := unix.FcntlInt(uintptr(r.fd), unix.F_SETFL, flags)
	r.direct = on && err == nil
	r.refused = !r.direct
}

func (r *fileReader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	r.prepare(length)
	return &fileRange{r, ctx, offset, offset, offset + length}, nil
}

func (r *fileReader) Piece(ctx context.Context, into []byte, offset int64) error {
	size := int64(len(into))
	r.prepare(size)
	if size < r.file.Stat.Size && !r.direct {
		_ = unix.Fadvise(r.fd, 0, 0, unix.FADV_RANDOM) // what follows may be another machine's to read
	}
	piece := &fileRange{r, ctx, offset, offset, offset + size}
	defer piece.Close()
	if _, err := io.ReadFull(piece, into); err != nil {
		return err
	}
	return r.unchanged()
}

func (r *fileReader) Finish() error {
	defer unix.Close(r.fd)
	return r.unchanged()
}

func (r *fileReader) unchanged() error {
	// Asking for the access time, which the reads made stale, would cost a round trip.
	after, err := stat(r.fd, "", unix.AT_EMPTY_PATH, unix.STATX_MODE|unix.STATX_SIZE|unix.STATX_MTIME|unix.STATX_CTIME)
	if err == nil && version(&after) != version(&r.file.Stat) {
		return ErrChanging
	}
	return err
}

// fileRange drops the source's pages behind it, so that the data is not in memory twice.
type fileRange struct {
	*fileReader
	ctx           context.Context
	kept, at, end int64
}

func (r *fileRange) Read(data []byte) (int, error) {
	const dropEvery = 16 << 20
	if r.at == r.end {
		return 0, io.EOF
	}
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	r.share()
	if r.at-r.kept >= dropEvery {
		r.dropPages()
	}
	length := min(int64(len(data)), r.end-r.at)
	if r.streams {
		length = min(length, streamRead)
	}
	n, err := unix.Pread(r.fd, data[:length], r.at)
	switch {
	case errors.Is(err, unix.EINTR):
		return 0, nil
	case errors.Is(err, unix.EINVAL) && r.direct:
		r.setDirect(false) // the mount hands reads to a disk, which wants them aligned
		return 0, nil
	case err != nil:
		return 0, &os.PathError{Op: "read", Path: r.file.Path, Err: err}
	case n == 0:
		return 0, ErrChanging
	}
	r.at += int64(n)
	return n, nil
}

func (r *fileRange) dropPages() {
	if !r.direct && !r.sharing && r.at > r.kept {
		_ = unix.Fadvise(r.fd, r.kept, r.at-r.kept, unix.FADV_DONTNEED)
	}
	r.kept = r.at
}

func (r *fileRange) Close() error {
	r.dropPages()
	return nil
}
