package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/sample"
	"gofetch/internal/protocol"
)

const (
	settleEvery = 25 * time.Millisecond
	// leastCredit lasts a job for the time that its events take to arrive. A faster one is given more.
	leastCredit = 96 << 20
	inboxLimit  = 1 << 16
	// leaveWithin bounds the clearing of prepared samples at the end. The rest are the first to be evicted.
	leaveWithin = 3 * time.Second
)

// decoded keeps the cache's decoded and prepared samples. The job reads them by name and writes
// them as drafts, so neither waits for the engine. The engine reserves room beforehand, hands it to
// the job as credit, and publishes the drafts that the job reports. split.go decides how much room.
type decoded struct {
	engine   *Engine
	counters *protocol.DecodedCounters
	peers    sampleStore // nil unless samples are shared between machines
	errands  chan func(context.Context)
	held     atomic.Int64 // bytes of memory

	mu     sync.Mutex // guards all down to looked
	inbox  []protocol.Event
	root   string
	source sourceMeter
	looked map[protocol.Key]struct{} // files whose samples the peers have been asked for

	// The rest belong to tend.
	store    *disk.Store
	drafting bool
	rows     [sample.Prepared + 1]disk.Dataset
	owed     [sample.Prepared + 1]int64 // reserved: the job's credit, and its drafts
	written  int64                      // since the last grant
	failedAt int64
	noted    bool
	split    split
}

func newDecoded(e *Engine) *decoded {
	d := &decoded{engine: e, counters: &e.board.Decoded, errands: make(chan func(context.Context), errandLimit)}
	d.reset(nil)
	if e.settings.CacheSize == 0 || e.settings.Decoding.Size == 0 {
		d.counters.Looking.Store(protocol.LookNever)
	}
	return d
}

func (d *decoded) credit(kind sample.Kind) *atomic.Int64 { return &d.counters.Credit[kind-1] }

// reset withdraws the credit that an earlier engine or store gave.
func (d *decoded) reset(store *disk.Store) {
	d.credit(sample.Decoded).Store(0)
	d.credit(sample.Prepared).Store(0)
	d.store, d.drafting = store, false
	clear(d.rows[:])
	clear(d.owed[:])
}

// tend runs until the engine stops, which waits for it. The store stays open until then.
func (d *decoded) tend(ctx context.Context, handled <-chan struct{}) {
	defer close(d.engine.cache.released)
	if d.engine.settings.CacheSize == 0 {
		return
	}
	d.runErrands(ctx)
	d.engine.cache.await(ctx)
	for ticks := time.Tick(settleEvery); ctx.Err() == nil; {
		if store := d.engine.cache.current(); store != d.store {
			d.reset(store)
		}
		if d.store != nil {
			d.settle()
			d.divide(protocol.Now())
			d.grant(sample.Prepared)
			d.grant(sample.Decoded)
			d.written -= d.written / 8
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
	<-handled
	d.leave()
}

func (d *decoded) leave() {
	if d.store == nil {
		return
	}
	d.settle()
	d.measureRoom()
	for began := time.Now(); d.rows[sample.Prepared] != 0 && time.Since(began) < leaveWithin; {
		if dropped, _ := d.store.DropSamples(sample.Prepared, began.Add(time.Hour), 256); dropped < 256 {
			break
		}
	}
	d.reset(nil)
}

// handle is called under the engine's lock.
func (d *decoded) handle(event *protocol.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Drafts are bounded by the credit, and are never dropped.
	if len(d.inbox) < inboxLimit || event.Text == protocol.WroteDecoded || event.Text == protocol.WrotePrepared {
		d.inbox = append(d.inbox, *event)
	}
}

// fetched is called under the engine's lock as each fetch ends.
func (d *decoded) fetched(f *file, o *order, r *outcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.root = cmp.Or(d.root, o.root)
	if r.verdict.State == protocol.Copy {
		if d.source.saw(r.seen.Stat.Size); r.bytes > 0 {
			d.source.fetched(o.task.began, protocol.Now(), r.bytes)
		}
		if o.planned {
			d.askPeers(f.key, r)
		}
	}
}

// memory is how much of the memory budget decoded samples take.
func (d *decoded) memory() int64 { return d.held.Load() }

// leftForCopies keeps the window of files fetched ahead in proportion, or it would push out every copy that is kept.
func (d *decoded) leftForCopies(budget int64) int64 {
	return max(budget-d.counters.Kept[0].Load()-d.counters.Kept[1].Load(), budget/8)
}

func (d *decoded) settle() {
	d.mu.Lock()
	events := d.inbox
	d.inbox = nil
	d.mu.Unlock()
	var read []disk.Key
	for i := range events {
		event := &events[i]
		key := disk.Key{Low: uint64(event.A), High: uint64(event.B)}
		switch event.Text {
		case protocol.SampleRead:
			read = append(read, key)
		case protocol.WroteDecoded:
			if d.adopt(sample.Decoded, key) {
				d.tellPeers(key)
			}
		case protocol.WrotePrepared:
			d.adopt(sample.Prepared, key)
		case fromPeers:
			if d.adopt(sample.Decoded, key) {
				d.counters.FromShared.Add(1)
			}
		case protocol.SampleDamaged:
			d.counters.Damaged.Add(1)
			d.check(d.store.DiscardSample(key))
		case protocol.WriteFailed:
			cause := unix.Errno(event.B)
			d.check(d.store.Unreserve(0, cause == unix.ENOSPC || cause == unix.EDQUOT))
			d.check(cause)
			d.drafting = d.drafting && cause != unix.ENOENT
		}
	}
	if len(read) > 0 {
		d.check(d.store.UseSamples(read))
	}
}

func (d *decoded) adopt(kind sample.Kind, key disk.Key) bool {
	if d.owed[kind] == 0 || !d.check(d.openRow(kind)) {
		return false // it was written on an earlier engine's credit
	}
	charge, err := d.store.Adopt(key, d.rows[kind])
	d.owed[kind] = max(d.owed[kind]-charge, 0)
	d.split.room.Used[kind] += charge
	d.written += charge
	return !errors.Is(err, fs.ErrNotExist) && d.check(err)
}

func (d *decoded) openRow(kind sample.Kind) (err error) {
	if d.rows[kind] != 0 {
		return nil
	}
	d.mu.Lock()
	root := d.root
	d.mu.Unlock()
	name := d.engine.cache.datasetName(root)
	if kind == sample.Prepared {
		name = fmt.Sprintf("process %d", d.engine.board.JobPID.Load())
	}
	d.rows[kind], err = d.store.SampleRow(kind, name)
	return err
}

// check reports whether a step worked. After a failure no credit is given for a while.
func (d *decoded) check(err error) bool {
	if err != nil {
		d.failedAt = protocol.Now()
		if !d.noted && !errors.Is(err, disk.ErrGone) {
			d.noted = true
			d.engine.note(fmt.Sprintf("some samples could not be kept in the cache directory: %v", err))
		}
	}
	return err == nil
}

// grant brings the job's credit to what it may need next, within the kind's share.
func (d *decoded) grant(kind sample.Kind) {
	credit := d.credit(kind)
	wanted := min(d.split.shares[kind]-d.split.room.Used[kind]-d.owed[kind]+credit.Load(), max(leastCredit, 2*d.written))
	if d.failedAt != 0 && protocol.Now()-d.failedAt < int64(retryAfter) {
		wanted = 0
	}
	switch has := credit.Load(); {
	case has > max(2*wanted, 0) && credit.CompareAndSwap(has, 0):
		d.owed[kind] = max(d.owed[kind]-has, 0)
		_ = d.store.Unreserve(has, false) // on failure it lapses with the seat
	case wanted > has && (d.drafting || d.openDrafts()):
		// Until the job has shown that it will store something, it gets only room that nobody needs.
		need := disk.Spare
		if kind == sample.Prepared || d.storing() {
			need = disk.Urgent
		}
		granted, err := d.store.Reserve(wanted-has, need)
		d.check(err)
		d.owed[kind] += granted
		credit.Add(granted)
	}
}

func (d *decoded) storing() bool {
	return d.counters.Repeating.Load() != 0 || d.counters.Looking.Load() == protocol.LookEager
}

func (d *decoded) openDrafts() bool {
	folder, err := d.store.OpenDrafts()
	d.counters.Drafts.Store(int64(folder))
	d.drafting = d.check(err)
	return d.drafting
}
