// Package readahead loads into memory the files that a job reads at their source.
package readahead

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// MinSize is the size from which a file that the job reads at its source is worth reading ahead.
	MinSize = 1 << 20

	tickEvery = 100 * time.Millisecond
	pollEvery = 5 * time.Millisecond
	idleAfter = 30 * time.Second
	heldLimit = 512 // descriptors
	readAhead = 64 << 20
)

// Source is what a Reader needs to know of the files' storage.
type Source interface {
	Stat(ctx context.Context, path string) (source.File, error)
	Remote(f *source.File) bool
	// KeepsPages reports whether a file's cached pages outlast a further open of it.
	KeepsPages(ctx context.Context, f *source.File) bool
	// Failed counts an error of the source.
	Failed(err error)
	Limits() *source.Limits
}

// Options configure a Reader.
type Options struct {
	Source Source
	// Note adds a sentence to the run's summary.
	Note func(sentence string)
	// Quiet reports whether this is a daemon whose jobs have gone quiet. Their files are then closed, so that no mount stays busy.
	Quiet func() bool
}

// New returns a Reader that has no file open.
func New(board *protocol.Board, options Options) *Reader {
	e := &Reader{options: options, board: board}
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e
}

// Run closes the files that are no longer needed. When the context ends, all loading stops.
func (e *Reader) Run(ctx context.Context) {
	defer e.stop()
	for ticks := time.Tick(2 * tickEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		e.mu.Lock()
		e.closeHeld()
		e.mu.Unlock()
	}
}

// Bytes returns how much of the memory budget the files take.
func (e *Reader) Bytes() int64 { return e.bytes.Load() }

// Hold starts reading ahead in a file that a process has open, and returns at once.
// A pid of 0 means that the job had the file open before its plan was made.
func (e *Reader) Hold(path string, pid, fd int) {
	var by *reader
	if pid != 0 {
		by = &reader{pid, fd}
	}
	go e.hold(path, by)
}

// Reader keeps one long-lived descriptor for each file, because on some mounts every open
// drops the pages that were loaded before. It is safe for concurrent use.
type Reader struct {
	options Options
	board   *protocol.Board
	ctx     context.Context
	stop    context.CancelFunc

	mu     sync.Mutex
	byPath map[string]*heldFile
	bytes  atomic.Int64 // of the files that are kept whole
	noted  atomic.Bool
}

type heldFile struct {
	open   func() error // runs once
	users  int          // guarded by Reader.mu
	usedAt time.Time
	fd     int
	seen   source.File
	remote bool
	// writable says that the job had it open for writing from the start, as np.memmap does by default.
	writable bool

	random  sync.Once // turns the kernel's readahead off for ranges
	loading sync.Mutex
	whole   atomic.Bool
	queued  atomic.Bool
	loaded  atomic.Bool            // at least once
	opener  atomic.Pointer[reader] // the job's latest descriptor
}

// reader is a descriptor in the job.
type reader struct{ pid, fd int }

// borrow returns an open file, or nil. It is to be given back.
func (e *Reader) borrow(path string) *heldFile {
	e.mu.Lock()
	h := e.byPath[path]
	if h == nil {
		e.closeHeld()
		h = &heldFile{fd: -1}
		h.open = sync.OnceValue(func() error { return e.openHeld(h, path) })
		e.byPath[path] = h
	}
	h.users++
	e.mu.Unlock()
	if h.open() != nil {
		e.giveBack(h)
		return nil
	}
	return h
}

func (e *Reader) giveBack(h *heldFile) {
	e.mu.Lock()
	defer e.mu.Unlock()
	h.users--
	h.usedAt = time.Now()
}

func (e *Reader) openHeld(h *heldFile, path string) (err error) {
	if h.seen, err = e.options.Source.Stat(e.ctx, path); err != nil {
		return err
	}
	if !h.seen.Regular() {
		return unix.EINVAL
	}
	h.writable = e.board.Changed(e.board.KeyOf(path), &h.seen.Stat)
	h.remote = e.options.Source.Remote(&h.seen)
	return e.options.Source.Limits().Request(e.ctx, func() (err error) {
		h.fd, err = source.Open(path)
		return err
	})
}

// closeHeld closes the files that the job has changed, as NFS cannot remove a folder while a
// deleted file in it is open, and the oldest if there are too many. It needs Reader.mu.
func (e *Reader) closeHeld() {
	if e.byPath == nil {
		e.byPath = map[string]*heldFile{}
	}
	oldest := ""
	for path, h := range e.byPath {
		switch {
		case h.users > 0:
		case h.fd < 0 || e.options.Quiet() && time.Since(h.usedAt) > idleAfter || !h.writable && e.board.Changed(e.board.KeyOf(path), &h.seen.Stat):
			go e.close(h)
			delete(e.byPath, path)
		case oldest == "" || h.usedAt.Before(e.byPath[oldest].usedAt):
			oldest = path
		}
	}
	if len(e.byPath) >= heldLimit && oldest != "" {
		go e.close(e.byPath[oldest])
		delete(e.byPath, oldest)
	}
}

func (e *Reader) close(h *heldFile) {
	if h.whole.Load() {
		e.bytes.Add(-h.seen.Stat.Size)
	}
	if h.fd >= 0 {
		_ = unix.Close(h.fd)
	}
}

// hold warms a file that the job has open: whole if it fits in memory, and otherwise ahead of its reader.
func (e *Reader) hold(path string, by *reader) {
	h := e.borrow(path)
	if h == nil {
		return
	}
	defer e.giveBack(h)
	size := h.seen.Stat.Size
	e.mu.Lock()
	if !h.whole.Load() && e.bytes.Load()+size <= e.board.MemoryBudget.Load() {
		h.whole.Store(true)
		e.bytes.Add(size)
	}
	e.mu.Unlock()
	switch {
	case h.whole.Load():
		// A further open by the job may have dropped what is loaded, so one more pass is queued.
		if h.opener.Store(by); h.queued.Swap(true) {
			return
		}
		if h.loaded.Swap(true) && !e.staysOpen(h) {
			h.queued.Store(false)
			return
		}
		h.loading.Lock()
		defer h.loading.Unlock()
		h.queued.Store(false)
		if size > 0 && (size > pagecache.Step || !pagecache.Resident(h.fd, size-1)) {
			_ = e.loadHeld(e.ctx, h, 0, size) // a failure has been counted
		}
	case by != nil:
		e.follow(h, *by)
	case e.noted.CompareAndSwap(false, true):
		e.options.Note(fmt.Sprintf("%q (%s) does not fit in the memory that is left (%s), so it is prefetched only where the coming ranges can be known",
			path, humanize.Bytes(uint64(size)), humanize.Bytes(uint64(max(0, e.board.MemoryBudget.Load()-e.bytes.Load())))))
	}
}

// staysOpen waits until the job has stopped opening a file, and reports whether it then still has it.
// Otherwise a job that opens the file for each sample would have all of it loaded each time.
func (e *Reader) staysOpen(h *heldFile) bool {
	for e.ctx.Err() == nil {
		opener := h.opener.Load()
		if opener == nil {
			return true
		}
		if time.Sleep(2 * tickEvery); h.opener.Load() == opener {
			return opener.has(h.seen.Real)
		}
	}
	return false
}

// has reports whether the reader's process still has the file open or mapped.
func (r reader) has(path string) bool {
	if _, open := r.position(path); open {
		return true
	}
	mappings, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", r.pid)) // one that has ended has none
	return bytes.Contains(mappings, []byte(" "+path+"\n"))
}

func (e *Reader) loadHeld(ctx context.Context, h *heldFile, offset, length int64) error {
	limits := e.options.Source.Limits()
	length = min(length, h.seen.Stat.Size-offset)
	err := limits.InLanes(ctx, length, source.FileStripe, func(ctx context.Context, from, count int64) error {
		for at, end := offset+from, offset+from+count; at < end; at += pagecache.Step {
			step := min(pagecache.Step, end-at)
			if length > pagecache.Step && pagecache.Resident(h.fd, at+step-1) && pagecache.Resident(h.fd, at) {
				continue
			}
			if err := limits.Spend(ctx, step); err != nil {
				return err
			}
			if err := pagecache.Load(h.fd, at, step, !h.remote); err != nil {
				return err
			}
			e.board.Counters.WarmedBytes.Add(step)
		}
		return nil
	})
	if err != nil {
		e.options.Source.Failed(err)
	}
	return err
}

// follow reads ahead of a descriptor's position for as long as the job keeps it open and moves it forward.
func (e *Reader) follow(h *heldFile, r reader) {
	var last, loaded int64
	for pause := time.Duration(0); e.ctx.Err() == nil; time.Sleep(pause) {
		at, ok := r.position(h.seen.Real)
		if !ok {
			return
		}
		ahead := min(readAhead, max(e.board.MemoryBudget.Load()/8, 4<<20))
		forward := at >= last && at <= max(loaded, last+ahead)
		if pause = min(2*pause+time.Millisecond, tickEvery); at != last {
			pause = pollEvery
		}
		if last = at; !forward {
			loaded = at // a jump: wait to see whether it streams from here
			continue
		}
		if from, end := max(loaded, at), min(at+ahead, h.seen.Stat.Size); end-from >= ahead/4 || end == h.seen.Stat.Size && end > from {
			if e.loadHeld(e.ctx, h, from, end-from) != nil {
				return
			}
			loaded, pause = end, 0
		}
	}
}

// position reads the descriptor's offset from /proc, which works for every library and costs the job nothing.
func (r reader) position(path string) (int64, bool) {
	if target, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", r.pid, r.fd)); err != nil || target != path {
		return 0, false
	}
	info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", r.pid, r.fd)) // a closed one has no fields
	fields := strings.Fields(string(info))
	if len(fields) < 2 || fields[0] != "pos:" {
		return 0, false
	}
	at, err := strconv.ParseInt(fields[1], 10, 64)
	return at, err == nil
}

// Range loads a part of a file, and returns how many bytes that took. A failure has been counted already.
func (e *Reader) Range(ctx context.Context, path string, offset, length int64) (bytesRead int64, err error) {
	h := e.borrow(path)
	if h == nil {
		return 0, nil
	}
	defer e.giveBack(h)
	if h.whole.Load() || offset >= h.seen.Stat.Size {
		return 0, nil
	}
	h.random.Do(func() { _ = unix.Fadvise(h.fd, 0, 0, unix.FADV_RANDOM) })
	// The first and last pages may have come with the neighbouring rows, so they alone prove nothing.
	resident := func(at int64) bool { return pagecache.Resident(h.fd, offset+at) }
	if length <= pagecache.Step && resident(length/2) && resident(0) && resident(length-1) {
		return 0, nil
	}
	if err := e.loadHeld(ctx, h, offset, length); err != nil {
		return 0, err
	}
	return length, nil
}
