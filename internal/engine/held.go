package engine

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
	"gofetch/internal/stage"
)

const (
	// heldSize is the size from which a file that the job reads at its source is worth warming behind its back.
	heldSize  = 1 << 20
	heldLimit = 512 // descriptors
	readAhead = 64 << 20
)

// heldFiles are those that the job reads at their source. Each has one long-lived descriptor,
// because on some mounts every open drops the pages that were loaded before.
type heldFiles struct {
	mu     sync.Mutex
	byPath map[string]*heldFile
	bytes  atomic.Int64 // of the files that are kept whole
	noted  atomic.Bool
}

type heldFile struct {
	open   func() error // runs once
	users  int          // guarded by heldFiles.mu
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
func (e *Engine) borrow(path string) *heldFile {
	e.held.mu.Lock()
	h := e.held.byPath[path]
	if h == nil {
		e.closeHeld()
		h = &heldFile{fd: -1}
		h.open = sync.OnceValue(func() error { return e.openHeld(h, path) })
		e.held.byPath[path] = h
	}
	h.users++
	e.held.mu.Unlock()
	if h.open() != nil {
		e.giveBack(h)
		return nil
	}
	return h
}

func (e *Engine) giveBack(h *heldFile) {
	e.held.mu.Lock()
	defer e.held.mu.Unlock()
	h.users--
	h.usedAt = time.Now()
}

func (e *Engine) openHeld(h *heldFile, path string) (err error) {
	if h.seen, err = e.look(e.ctx, path, nil); err != nil {
		return err
	}
	if !h.seen.Regular() {
		return unix.EINVAL
	}
	h.writable = e.board.Changed(e.board.KeyOf(path), &h.seen.Stat)
	h.remote = e.mounts.remote(&h.seen)
	return e.limits.Request(e.ctx, func() (err error) {
		h.fd, err = source.Open(path)
		return err
	})
}

// closeHeld closes the files that the job has changed, as NFS cannot remove a folder while a
// deleted file in it is open, and the oldest if there are too many. It needs heldFiles.mu.
func (e *Engine) closeHeld() {
	if e.held.byPath == nil {
		e.held.byPath = map[string]*heldFile{}
	}
	oldest := ""
	for path, h := range e.held.byPath {
		switch {
		case h.users > 0:
		case h.fd < 0 || e.deserted() && time.Since(h.usedAt) > idleAfter || !h.writable && e.board.Changed(e.board.KeyOf(path), &h.seen.Stat):
			go e.held.close(h)
			delete(e.held.byPath, path)
		case oldest == "" || h.usedAt.Before(e.held.byPath[oldest].usedAt):
			oldest = path
		}
	}
	if len(e.held.byPath) >= heldLimit && oldest != "" {
		go e.held.close(e.held.byPath[oldest])
		delete(e.held.byPath, oldest)
	}
}

// deserted reports whether this is a daemon whose jobs have gone quiet. It must not keep their mounts busy.
func (e *Engine) deserted() bool {
	return e.board.JobPID.Load() == 0 && protocol.Now()-e.heardAt.Load() > int64(idleAfter)
}

func (files *heldFiles) close(h *heldFile) {
	if h.whole.Load() {
		files.bytes.Add(-h.seen.Stat.Size)
	}
	if h.fd >= 0 {
		_ = unix.Close(h.fd)
	}
}

func (e *Engine) tendHeld() {
	e.held.mu.Lock()
	defer e.held.mu.Unlock()
	e.closeHeld()
}

// hold warms a file that the job has open: whole if it fits in memory, and otherwise ahead of its reader.
func (e *Engine) hold(path string, by *reader) {
	h := e.borrow(path)
	if h == nil {
		return
	}
	defer e.giveBack(h)
	size := h.seen.Stat.Size
	e.held.mu.Lock()
	if !h.whole.Load() && e.held.bytes.Load()+size <= e.board.MemoryBudget.Load() {
		h.whole.Store(true)
		e.held.bytes.Add(size)
	}
	e.held.mu.Unlock()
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
	case e.held.noted.CompareAndSwap(false, true):
		e.note(fmt.Sprintf("%q (%s) does not fit in the memory that is left (%s), so it is prefetched only where the coming ranges can be known",
			path, humanize.Bytes(uint64(size)), humanize.Bytes(uint64(max(0, e.board.MemoryBudget.Load()-e.held.bytes.Load())))))
	}
}

// staysOpen waits until the job has stopped opening a file, and reports whether it then still has it.
// Otherwise a job that opens the file for each sample would have all of it loaded each time.
func (e *Engine) staysOpen(h *heldFile) bool {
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

func (e *Engine) loadHeld(ctx context.Context, h *heldFile, offset, length int64) error {
	err := stage.ToMemory(ctx, e.limits, stage.Range{
		FD: h.fd, Offset: offset, Length: min(length, h.seen.Stat.Size-offset), Remote: h.remote,
		Progress: func(bytes int64) { e.counters.WarmedBytes.Add(bytes) },
	})
	if err != nil {
		e.failed(err)
	}
	return err
}

// follow reads ahead of a descriptor's position for as long as the job keeps it open and moves it forward.
func (e *Engine) follow(h *heldFile, r reader) {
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

func (e *Engine) fetchRange(ctx context.Context, f *file) outcome {
	h := e.borrow(f.path)
	if h == nil {
		return outcome{}
	}
	defer e.giveBack(h)
	if h.whole.Load() || f.offset >= h.seen.Stat.Size {
		return outcome{}
	}
	h.random.Do(func() { _ = unix.Fadvise(h.fd, 0, 0, unix.FADV_RANDOM) })
	// The first and last pages may have come with the neighbouring rows, so they alone prove nothing.
	resident := func(at int64) bool { return pagecache.Resident(h.fd, f.offset+at) }
	if f.length <= pagecache.Step && resident(f.length/2) && resident(0) && resident(f.length-1) ||
		e.loadHeld(ctx, h, f.offset, f.length) != nil {
		return outcome{}
	}
	return outcome{bytes: f.length}
}
