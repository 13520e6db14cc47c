package table

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
)

// Layout says where a file's rows are.
type Layout struct {
	Offset   int64 // of row 0
	RowBytes int
}

const (
	queueDepth    = 256
	mergedBytes   = 16 << 10 // rows this close together share one read
	outgoingBytes = 1 << 20  // a batch's rows are sent in pieces, so its size costs no memory here
	fallbackAlign = 4096
)

// File reads rows with many requests in flight, past the page cache where the file system allows:
// the cache would spend a page on each row, in memory that hot rows can use better. It is not safe
// for concurrent use.
type File struct {
	Layout
	file     *os.File
	align    int64
	aio      aio // 0 where the kernel has none
	ring     []byte
	outgoing []byte
	buffers  []byte // one for each read in flight; mapped, so aligned and out of the collector's sight
	reads    []read
	blocks   []iocb
	events   []ioEvent
	idle     []int
}

// want is a row, and where to put it.
type want struct {
	row int64
	dst []byte
}

// read is an aligned range of the file that covers some rows.
type read struct {
	start, end int64
	wants      []want
}

// OpenFile opens a table, with a ring of that many prefetched rows.
func OpenFile(path string, layout Layout, ringRows int) (*File, error) {
	f := &File{Layout: layout, align: fallbackAlign}
	var err error
	if f.file, err = os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0); errors.Is(err, unix.EINVAL) {
		f.file, err = os.Open(path)
	}
	if err != nil {
		return nil, err
	}
	if facts, err := host.Statx(int(f.file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN); err == nil && facts.Dio_offset_align != 0 {
		f.align = int64(max(facts.Dio_offset_align, facts.Dio_mem_align))
	}
	depth := min(max(queueDepth*mergedBytes/f.bufferBytes(), 4), queueDepth)
	if f.aio, err = newAIO(depth); err != nil {
		depth = 1
	}
	f.buffers, err = unix.Mmap(-1, 0, depth*f.bufferBytes(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.ring = make([]byte, ringRows*layout.RowBytes)
	f.outgoing = make([]byte, max(outgoingBytes, layout.RowBytes))
	f.reads, f.blocks, f.events = make([]read, depth), make([]iocb, depth), make([]ioEvent, depth)
	for i := range depth {
		f.idle = append(f.idle, i)
	}
	return f, nil
}

// Close releases the file and the buffers.
func (f *File) Close() error {
	if f.aio != 0 {
		f.aio.close()
	}
	if f.buffers != nil {
		_ = unix.Munmap(f.buffers)
	}
	return f.file.Close()
}

func (f *File) roundUp(n int64) int64 { return (n + f.align - 1) / f.align * f.align }

func (f *File) bufferBytes() int { return int(f.roundUp(max(mergedBytes, int64(f.RowBytes)+f.align))) }

func (f *File) buffer(i int) []byte {
	return f.buffers[i*f.bufferBytes():][:f.reads[i].end-f.reads[i].start]
}

func (f *File) rowOf(rows []byte, i int) []byte { return rows[i*f.RowBytes:][:f.RowBytes] }

// Missing writes a plan's missing rows to out. After an error the File can only be closed.
func (f *File) Missing(plan *Plan, out io.Writer) error {
	var wants []want
	for first, step := 0, len(f.outgoing)/f.RowBytes; first < len(plan.Missing); first += step {
		rows := plan.Missing[first:min(first+step, len(plan.Missing))]
		wants = wants[:0]
		for i, row := range rows {
			if slot := plan.fromRing[first+i]; slot >= 0 {
				copy(f.rowOf(f.outgoing, i), f.rowOf(f.ring, int(slot)))
			} else {
				wants = append(wants, want{row, f.rowOf(f.outgoing, i)})
			}
		}
		if err := f.fetch(wants); err != nil {
			return err
		}
		if _, err := out.Write(f.outgoing[:len(rows)*f.RowBytes]); err != nil {
			return err
		}
	}
	return nil
}

// Ahead reads a plan's prefetched rows into the ring. After an error the File can only be closed.
func (f *File) Ahead(plan *Plan) error {
	wants := make([]want, len(plan.Ahead))
	for i, row := range plan.Ahead {
		wants[i] = want{row, f.rowOf(f.ring, int(plan.AheadTo[i]))}
	}
	return f.fetch(wants)
}

func (f *File) fetch(wants []want) (err error) {
	slices.SortFunc(wants, func(a, b want) int { return cmp.Compare(a.row, b.row) })
	var starting []*iocb
	for err == nil && (len(wants) > 0 || len(f.idle) < len(f.reads)) {
		starting = starting[:0]
		for len(wants) > 0 && len(f.idle) > 0 {
			i := f.idle[len(f.idle)-1]
			f.idle = f.idle[:len(f.idle)-1]
			f.reads[i] = f.merge(wants)
			wants = wants[len(f.reads[i].wants):]
			buffer := f.buffer(i)
			f.blocks[i] = iocb{
				data: uint64(i), fd: uint32(f.file.Fd()), offset: f.reads[i].start,
				buffer: uint64(uintptr(unsafe.Pointer(&buffer[0]))), length: uint64(len(buffer)),
			}
			starting = append(starting, &f.blocks[i])
		}
		err = f.progress(starting)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", f.file.Name(), err)
	}
	return nil
}

// merge covers as many of the sorted wants as lie in adjoining blocks and fit one buffer.
func (f *File) merge(wants []want) read {
	var r read
	for i, w := range wants {
		at := f.Offset + w.row*int64(f.RowBytes)
		start, end := at/f.align*f.align, f.roundUp(at+int64(f.RowBytes))
		if i == 0 {
			r.start = start
		} else if start > r.end || end-r.start > int64(f.bufferBytes()) {
			break
		}
		r.end, r.wants = end, wants[:i+1]
	}
	return r
}

// progress starts reads, and finishes some of those in flight.
func (f *File) progress(starting []*iocb) error {
	if f.aio == 0 {
		n, err := f.file.ReadAt(f.buffer(0), f.reads[0].start)
		if err != nil && !errors.Is(err, io.EOF) && n == 0 {
			return err
		}
		return f.finish(0, int64(n))
	}
	for len(starting) > 0 {
		n, err := f.aio.submit(starting)
		if err != nil {
			return err
		}
		starting = starting[n:]
	}
	events, err := f.aio.wait((len(f.reads)-len(f.idle)+1)/2, f.events)
	for _, event := range events {
		err = cmp.Or(err, f.finish(int(event.data), event.result))
	}
	return err
}

func (f *File) finish(i int, result int64) error {
	f.idle = append(f.idle, i)
	if result < 0 {
		return unix.Errno(-result)
	}
	for _, w := range f.reads[i].wants {
		at := f.Offset + w.row*int64(f.RowBytes) - f.reads[i].start
		if at+int64(f.RowBytes) > result {
			return fmt.Errorf("it ends before row %d", w.row)
		}
		copy(w.dst, f.buffer(i)[at:])
	}
	return nil
}
