package readahead

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/source"
)

// A lane reads one run of a file in order. On a streaming mount each handle has one HTTP stream, and
// a read out of sequence abandons it, with about restartCost bytes on their way. So there lanes are few and long.
const (
	step = pagecache.Step

	mostLanes, leastRun             = 32, 1 << 20
	mostStreamLanes, leastStreamRun = 8, 16 << 20
	restartCost                     = 2 << 20
)

// handles are a file's descriptors.
type handles struct {
	mu   sync.Mutex
	all  []*handle
	idle chan struct{} // holds a token for each handle that no lane has
}

type handle struct {
	fd    int
	lanes int   // that are using it
	next  int64 // where its last lane stopped
}

func (hs *handles) add(fd int) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.idle == nil {
		hs.idle = make(chan struct{}, mostLanes)
	}
	hs.all = append(hs.all, &handle{fd: fd})
	hs.idle <- struct{}{}
}

func (hs *handles) first() int {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return hs.all[0].fd
}

func (hs *handles) count() int64 {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return int64(len(hs.all))
}

// use runs a lane on the least busy handle, and if it can on one that stopped at the lane's offset.
// If exclusive is set it waits for a handle that no lane has; a file's lanes must agree on that.
func (hs *handles) use(ctx context.Context, offset, end int64, exclusive bool, lane func(fd int) error) error {
	if exclusive {
		select {
		case <-hs.idle:
			defer func() { hs.idle <- struct{}{} }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	hs.mu.Lock()
	h := hs.all[0]
	for _, other := range hs.all {
		if other.lanes < h.lanes || other.lanes == h.lanes && other.next == offset {
			h = other
		}
	}
	h.lanes++
	hs.mu.Unlock()
	defer func() {
		hs.mu.Lock()
		defer hs.mu.Unlock()
		h.lanes--
		h.next = end
	}()
	return lane(h.fd)
}

// close returns how many handles there were beyond the first.
func (hs *handles) close() int64 {
	for _, h := range hs.all {
		_ = unix.Close(h.fd)
	}
	return int64(max(len(hs.all)-1, 0))
}

func (f *file) onFUSE() bool { return f.remote && f.info.Mount.IsFUSE() }

// openLanesOnce opens all further handles at once, since each open may drop what has been loaded.
// Only a FUSE server can tell handles apart.
func (f *file) openLanesOnce() error {
	if !f.onFUSE() {
		return nil
	}
	wanted := min(f.size()/leastRun, mostLanes)
	if f.streams() {
		wanted = min(max(f.size()/(4<<20), 2), 2*mostStreamLanes) // half are for ranges
	}
	var opens errgroup.Group
	for n := int64(1); n < wanted && f.reader.extraHandles.take(1); n++ {
		opens.Go(func() error {
			fd, err := f.openHandle(f.ctx)
			if err != nil {
				f.reader.extraHandles.Add(1)
				return err
			}
			f.handles.add(fd)
			return nil
		})
	}
	_ = opens.Wait() // with fewer handles there are fewer lanes
	return f.ctx.Err()
}

// lanesFor returns into how many lanes a length is best cut.
func (f *file) lanesFor(length int64) int64 {
	switch {
	case f.streams():
		return max(min(length/leastStreamRun, mostStreamLanes, f.handles.count()/2), 1)
	case f.onFUSE():
		return max(min(length/leastRun, f.handles.count()), 1)
	}
	return max(min(length/leastRun, mostLanes), 1)
}

// gate decides when a step of a load may be read. It is told how many of its bytes are missing.
type gate func(ctx context.Context, missing int64, read func() error) error

func atOnce(_ context.Context, _ int64, read func() error) error { return read() }

// load brings what is missing of a range into memory, and returns how many bytes that was.
func (f *file) load(ctx context.Context, offset, length int64, pass gate) (int64, error) {
	if f.streams() || length >= 2*leastRun {
		if err := f.openLanes(); err != nil {
			return 0, err
		}
	}
	var loaded atomic.Int64
	lanes, ctx := errgroup.WithContext(ctx)
	count := f.lanesFor(length)
	run := (length + count*step - 1) / (count * step) * step
	for from := offset; from < offset+length; from += run {
		end := min(from+run, offset+length)
		lanes.Go(func() error {
			return f.handles.use(ctx, from, end, f.streams(), func(fd int) error { return f.lane(ctx, fd, from, end, pass, &loaded) })
		})
	}
	err := lanes.Wait()
	if err != nil {
		f.reader.options.Source.Failed(err)
	}
	return loaded.Load(), err
}

// lane reads a run in order. On a streaming mount it gives up if the pages that the job has read in
// between cost more in new streams than the lane loads, as when the job reads the same run.
func (f *file) lane(ctx context.Context, fd int, from, end int64, pass gate, loaded *atomic.Int64) error {
	limits, margin := f.reader.options.Source.Limits(), int64(2*restartCost)
	for at := from; at < end && margin >= 0; at += step {
		length := min(step, end-at)
		missing := f.missing(fd, at, length)
		if missing == 0 {
			continue
		}
		err := pass(ctx, missing, func() error {
			if missing = f.missing(fd, at, length); missing == 0 {
				return nil
			}
			f.spots.mark(at, length, loading)
			if err := limits.Spend(ctx, missing); err != nil {
				return err
			}
			return limits.Request(ctx, f.path, func() error {
				return f.reader.options.Source.Load(&f.info, missing, at == from && loaded.Load() > 0, func() error {
					if f.remote && !f.streams() {
						_ = unix.Fadvise(fd, at, length, unix.FADV_WILLNEED) // its requests then go out at once, and not in turn
					}
					return pagecache.Load(fd, at, length, !f.remote)
				})
			})
		})
		if err != nil {
			return err
		}
		f.spots.mark(at, length, loadedByUs)
		loaded.Add(missing)
		f.reader.board.Counters.WarmedBytes.Add(missing)
		if f.streams() && (missing < length || at != from) {
			margin -= restartCost
		}
		margin += missing
		from = at + length // where the handle's stream stands
	}
	return nil
}

// missing returns how many bytes of a step are not known to be in memory.
func (f *file) missing(fd int, offset, length int64) int64 {
	if f.view != nil {
		return length - f.view.Resident(offset, length)
	}
	// The first and last pages may have come with the neighbouring rows, so they alone prove nothing.
	if pagecache.Resident(fd, offset+length/2) && pagecache.Resident(fd, offset) && pagecache.Resident(fd, offset+length-1) {
		return 0
	}
	return length
}

// streamTest is the answer for one mount.
type streamTest struct {
	mu             sync.Mutex
	known, streams bool
}

// streamsOnce reports whether the file's mount streams. Where that cannot be told, it is the safer answer.
// It needs the file to be open.
func (f *file) streamsOnce() bool {
	if streams, known := f.knownToStream(); known {
		return streams
	}
	entry, _ := f.reader.streaming.LoadOrStore(f.info.Mount, &streamTest{})
	test := entry.(*streamTest)
	test.mu.Lock()
	defer test.mu.Unlock()
	if !test.known {
		_ = f.handles.use(f.ctx, 0, 0, false, func(fd int) error {
			test.streams, test.known = f.timeSeeks(fd)
			return nil
		})
	}
	return test.streams || !test.known
}

// knownToStream answers without opening the file, if it can.
func (f *file) knownToStream() (streams, known bool) {
	if !f.onFUSE() || source.Streams(f.info.Mount) {
		return f.onFUSE(), true
	}
	entry, found := f.reader.streaming.Load(f.info.Mount)
	if !found {
		return false, false
	}
	test := entry.(*streamTest)
	test.mu.Lock()
	defer test.mu.Unlock()
	return test.streams, test.known
}

// timeSeeks reports whether a read that continues the last takes less than a quarter as long as one at a new place.
// It compares the quickest of each kind, since a busy machine can only add time.
func (f *file) timeSeeks(fd int) (streams, known bool) {
	const piece, rounds, fromMemory = 32 << 10, 4, 50 * time.Microsecond
	if f.size() < MinSize {
		return false, false
	}
	seek, next := time.Hour, time.Hour
	for round := range int64(rounds) {
		offset := f.size() / (rounds + 1) * (round + 1) / piece * piece
		_ = unix.Fadvise(fd, offset, 3*piece, unix.FADV_DONTNEED)
		defer unix.Fadvise(fd, offset, 3*piece, unix.FADV_DONTNEED) //nolint:errcheck // or they would count as the job's use
		for i := int64(0); i < 3 && (i == 0 || 4*next >= seek); i++ {
			began := time.Now()
			if f.ctx.Err() != nil || pagecache.Load(fd, offset+i*piece, piece, false) != nil {
				return false, false
			}
			if i == 0 {
				seek = min(seek, time.Since(began))
			} else {
				next = min(next, time.Since(began))
			}
		}
		if 4*next >= seek {
			return false, seek > fromMemory
		}
	}
	return true, true
}
