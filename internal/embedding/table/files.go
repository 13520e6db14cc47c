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

const (
	queueDepth    = 256
	mergedBytes   = 16 << 10 // rows this close together share one read
	fallbackAlign = 4096
)

// Files reads the tables' rows with many requests in flight, past the page cache where the file system allows:
// the cache would spend a page on each row, in memory that hot rows can use better. It is not safe
// for concurrent use.
type Files struct {
	tables      []Table
	files       map[int]*file // by Table.FD
	byTable     []*file
	aio         aio // 0 where the kernel has none
	bufferBytes int64
	buffers     []byte // one for each read in flight; mapped, so aligned and out of the collector's sight
	reads       []read
	blocks      []iocb
	events      []ioEvent
	idle        []int
}

type file struct {
	*os.File
	fd    uint32
	align int64
}

// want is a row, and where to put it.
type want struct {
	table int
	at    int64
	dst   []byte
}

// read is an aligned range of a file that covers some rows.
type read struct {
	file       *file
	start, end int64
	wants      []want
}

// OpenFiles opens those of the tables that are in files.
func OpenFiles(tables []Table) (_ *Files, err error) {
	f := &Files{tables: tables, files: map[int]*file{}, byTable: make([]*file, len(tables))}
	var largest, align int64
	for number, t := range tables {
		if !t.inFile() {
			continue
		}
		if f.files[t.FD] == nil {
			opened, err := openDirect(t.FD)
			if err != nil {
				return nil, errors.Join(fmt.Errorf("%s: %w", t.Path, err), f.Close())
			}
			f.files[t.FD] = opened
		}
		f.byTable[number] = f.files[t.FD]
		largest, align = max(largest, int64(t.StoredBytes)), max(align, f.files[t.FD].align)
	}
	if len(f.files) == 0 {
		return f, nil
	}
	f.bufferBytes = roundUp(max(mergedBytes, largest+align), align)
	depth := min(max(queueDepth*mergedBytes/int(f.bufferBytes), 4), queueDepth, spareRequests())
	if f.aio, err = newAIO(depth); err != nil {
		depth = 1
	}
	f.buffers, err = unix.Mmap(-1, 0, depth*int(f.bufferBytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.reads, f.blocks, f.events = make([]read, depth), make([]iocb, depth), make([]ioEvent, depth)
	for i := range depth {
		f.idle = append(f.idle, i)
	}
	return f, nil
}

// openDirect opens a descriptor's file anew, so that O_DIRECT does not reach the client's own reads.
func openDirect(fd int) (*file, error) {
	path := fmt.Sprintf("/proc/self/fd/%d", fd)
	opened, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	if errors.Is(err, unix.EINVAL) {
		opened, err = os.Open(path)
	}
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	f := &file{opened, uint32(opened.Fd()), fallbackAlign}
	if facts, err := host.Statx(int(f.fd), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN); err == nil && facts.Dio_offset_align != 0 {
		f.align = int64(max(facts.Dio_offset_align, facts.Dio_mem_align))
	}
	return f, nil
}

// Close releases the files and the buffers.
func (f *Files) Close() (err error) {
	if f.aio != 0 {
		f.aio.close()
	}
	if f.buffers != nil {
		err = unix.Munmap(f.buffers)
	}
	for _, opened := range f.files {
		err = errors.Join(err, opened.Close())
	}
	return err
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func (f *Files) buffer(i int) []byte {
	return f.buffers[int64(i)*f.bufferBytes:][:f.reads[i].end-f.reads[i].start]
}

func (f *Files) want(table int, row int64, dst []byte) want {
	return want{table, f.tables[table].Offset + row*int64(len(dst)), dst}
}

// fetch reads the rows. After an error the Files can only be closed.
func (f *Files) fetch(wants []want) (err error) {
	slices.SortFunc(wants, func(a, b want) int {
		if a.table != b.table {
			return a.table - b.table
		}
		return cmp.Compare(a.at, b.at)
	})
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
				data: uint64(i), fd: f.reads[i].file.fd, offset: f.reads[i].start,
				buffer: uint64(uintptr(unsafe.Pointer(&buffer[0]))), length: uint64(len(buffer)),
			}
			starting = append(starting, &f.blocks[i])
		}
		err = f.progress(starting)
	}
	return err
}

// merge covers as many of the sorted wants as lie in adjoining blocks of one table and fit one buffer.
func (f *Files) merge(wants []want) read {
	r := read{file: f.byTable[wants[0].table]}
	for i, w := range wants {
		start, end := w.at/r.file.align*r.file.align, roundUp(w.at+int64(len(w.dst)), r.file.align)
		if i == 0 {
			r.start = start
		} else if w.table != wants[0].table || start > r.end || end-r.start > f.bufferBytes {
			break
		}
		r.end, r.wants = end, wants[:i+1]
	}
	return r
}

// progress starts reads, and finishes some of those in flight.
func (f *Files) progress(starting []*iocb) error {
	if f.aio == 0 {
		n, err := f.reads[0].file.ReadAt(f.buffer(0), f.reads[0].start)
		if err != nil && !errors.Is(err, io.EOF) && n == 0 {
			return f.failure(0, errors.Unwrap(err))
		}
		return f.finish(0, int64(n))
	}
	for len(starting) > 0 {
		n, err := f.aio.submit(starting)
		if err != nil {
			return f.failure(int(starting[0].data), err)
		}
		starting = starting[n:]
	}
	events, err := f.aio.wait((len(f.reads)-len(f.idle)+1)/2, f.events)
	for _, event := range events {
		err = cmp.Or(err, f.finish(int(event.data), event.result))
	}
	return err
}

func (f *Files) finish(i int, result int64) error {
	f.idle = append(f.idle, i)
	if result < 0 {
		return f.failure(i, unix.Errno(-result))
	}
	for _, w := range f.reads[i].wants {
		at := w.at - f.reads[i].start
		if at+int64(len(w.dst)) > result {
			return f.failure(i, fmt.Errorf("it ends before row %d", (w.at-f.tables[w.table].Offset)/int64(len(w.dst))))
		}
		copy(w.dst, f.buffer(i)[at:])
	}
	return nil
}

func (f *Files) failure(i int, cause error) error {
	return fmt.Errorf("reading %s: %w", f.tables[f.reads[i].wants[0].table].Path, cause)
}
