// Package samples keeps the cache's decoded and prepared samples, and divides the cache between
// them and the copies of files.
package samples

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
	applyEvery = 25 * time.Millisecond
	// leastCredit lasts a job for the time that its events take to arrive. A faster one is given more.
	leastCredit = 96 << 20
	inboxLimit  = 1 << 16
	// clearWithin bounds the clearing of prepared samples at the end. The rest are the first to be evicted.
	clearWithin = 3 * time.Second
	// retryAfter is how long the job gets no credit after a failure of the disk.
	retryAfter = 3 * time.Second
)

// Options configure a Keeper.
type Options struct {
	// Disabled says that there is no disk cache.
	Disabled bool
	// DecodedSize is the bytes to give to decoded samples. A negative size leaves the choice to the Keeper.
	DecodedSize int64
	// Store returns the disk cache, or nil while there is none.
	Store func() *disk.Store
	// DatasetName returns the name under which the cache lists a plan's root.
	DatasetName func(root string) string
	// Peers is nil unless samples are shared between machines.
	Peers Peers
	// Note adds a sentence to the run's summary.
	Note func(sentence string)
}

// Keeper gives the job room for samples. The job reads them by name and writes them as drafts, so
// neither waits for the engine. The Keeper reserves room beforehand, hands it to the job as credit,
// and publishes the drafts that the job reports. Its methods are safe for concurrent use, and only Run waits.
type Keeper struct {
	options  Options
	board    *protocol.Board
	counters *protocol.DecodedCounters
	tasks    chan func(context.Context)
	resident atomic.Int64 // bytes of memory

	mu     sync.Mutex // guards all down to looked
	inbox  []protocol.Event
	root   string
	source sourceMeter
	looked map[protocol.Key]struct{} // files whose samples the peers have been asked for

	// The rest belong to Run.
	store    *disk.Store
	drafting bool
	rows     [sample.Prepared + 1]disk.Dataset
	owed     [sample.Prepared + 1]int64 // reserved: the job's credit, and its drafts
	written  int64                      // since the last grant
	failedAt int64
	noted    bool
	split    split
}

// New returns a Keeper, and withdraws any credit that an earlier engine left on the board.
func New(board *protocol.Board, options Options) *Keeper {
	k := &Keeper{options: options, board: board, counters: &board.Decoded, tasks: make(chan func(context.Context), taskLimit)}
	k.reset(nil)
	if options.Disabled || options.DecodedSize == 0 {
		k.counters.Looking.Store(protocol.LookNever)
	}
	if options.Peers != nil {
		k.counters.Sharing.Store(1)
	}
	return k
}

func (k *Keeper) credit(kind sample.Kind) *atomic.Int64 { return &k.counters.Credit[kind-1] }

// reset withdraws the credit that an earlier engine or store gave.
func (k *Keeper) reset(store *disk.Store) {
	k.credit(sample.Decoded).Store(0)
	k.credit(sample.Prepared).Store(0)
	k.store, k.drafting = store, false
	clear(k.rows[:])
	clear(k.owed[:])
}

// Run works until the context ends, and then applies the last events. The store must stay open until it returns.
func (k *Keeper) Run(ctx context.Context) {
	if k.options.Disabled {
		return
	}
	k.runTasks(ctx)
	for ticks := time.Tick(applyEvery); ctx.Err() == nil; {
		if store := k.options.Store(); store != k.store {
			k.reset(store)
		}
		if k.store != nil {
			k.applyEvents()
			k.divide(protocol.Now())
			k.grant(sample.Prepared)
			k.grant(sample.Decoded)
			k.written -= k.written / 8
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
	k.finish()
}

func (k *Keeper) finish() {
	if k.store == nil {
		return
	}
	k.applyEvents()
	k.measureRoom()
	for began := time.Now(); k.rows[sample.Prepared] != 0 && time.Since(began) < clearWithin; {
		if dropped, _ := k.store.DropSamples(sample.Prepared, began.Add(time.Hour), 256); dropped < 256 {
			break
		}
	}
	k.reset(nil)
}

// Handle queues an event of kind Decoded.
func (k *Keeper) Handle(event *protocol.Event) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// Drafts are bounded by the credit, and are never dropped.
	if len(k.inbox) < inboxLimit || event.Text == protocol.WroteDecoded || event.Text == protocol.WrotePrepared {
		k.inbox = append(k.inbox, *event)
	}
}

// Copy describes a fetch that ended with a copy in the cache, whether new or reused.
type Copy struct {
	// Path is as the job spells it, and Root is the folder of the plan that holds it, or empty.
	Path, Root string
	Serial     uint64
	Size       int64
	// SourceBytes is how many bytes the fetch read from the source, and Began when it began, on the board's clock.
	SourceBytes, Began int64
	// Planned says that the job has yet to read the file.
	Planned bool
}

// Fetched is to be called as each fetch ends with a copy.
func (k *Keeper) Fetched(c Copy) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.root = cmp.Or(k.root, c.Root)
	k.source.saw(c.Size)
	if c.SourceBytes > 0 {
		k.source.fetched(c.Began, protocol.Now(), c.SourceBytes)
	}
	if c.Planned {
		k.askPeers(c)
	}
}

// Memory returns how much of the memory budget the samples take.
func (k *Keeper) Memory() int64 { return k.resident.Load() }

// LeftForCopies returns the part of the cache's budget that the samples leave to copies.
// A larger window of files fetched ahead would push out every copy that is kept.
func (k *Keeper) LeftForCopies(budget int64) int64 {
	return max(budget-k.counters.Kept[0].Load()-k.counters.Kept[1].Load(), budget/8)
}

func (k *Keeper) applyEvents() {
	k.mu.Lock()
	events := k.inbox
	k.inbox = nil
	k.mu.Unlock()
	var read []disk.Key
	for i := range events {
		event := &events[i]
		key := disk.Key{Low: uint64(event.A), High: uint64(event.B)}
		switch event.Text {
		case protocol.SampleRead:
			read = append(read, key)
		case protocol.WroteDecoded:
			if k.adopt(sample.Decoded, key) {
				k.tellPeers(key)
			}
		case protocol.WrotePrepared:
			k.adopt(sample.Prepared, key)
		case fromPeers:
			if k.adopt(sample.Decoded, key) {
				k.counters.FromShared.Add(1)
			}
		case protocol.SampleDamaged:
			k.counters.Damaged.Add(1)
			k.check(k.store.DiscardSample(key))
		case protocol.WriteFailed:
			cause := unix.Errno(event.B)
			k.check(k.store.Unreserve(0, cause == unix.ENOSPC || cause == unix.EDQUOT))
			k.check(cause)
			k.drafting = k.drafting && cause != unix.ENOENT
		}
	}
	if len(read) > 0 {
		k.check(k.store.UseSamples(read))
	}
}

func (k *Keeper) adopt(kind sample.Kind, key disk.Key) bool {
	if k.owed[kind] == 0 || !k.check(k.openRow(kind)) {
		return false // it was written on an earlier engine's credit
	}
	charge, err := k.store.Adopt(key, k.rows[kind])
	k.owed[kind] = max(k.owed[kind]-charge, 0)
	k.split.room.Used[kind] += charge
	k.written += charge
	if kind == sample.Decoded {
		k.split.payback.stored += charge
	}
	return !errors.Is(err, fs.ErrNotExist) && k.check(err)
}

func (k *Keeper) openRow(kind sample.Kind) (err error) {
	if k.rows[kind] != 0 {
		return nil
	}
	k.mu.Lock()
	root := k.root
	k.mu.Unlock()
	name := k.options.DatasetName(root)
	if kind == sample.Prepared {
		name = fmt.Sprintf("process %d", k.board.JobPID.Load())
	}
	k.rows[kind], err = k.store.SampleRow(kind, name)
	return err
}

// check reports whether a step worked. After a failure no credit is given for a while.
func (k *Keeper) check(err error) bool {
	if err != nil {
		k.failedAt = protocol.Now()
		if !k.noted && !errors.Is(err, disk.ErrGone) {
			k.noted = true
			k.options.Note(fmt.Sprintf("some samples could not be kept in the cache directory: %v", err))
		}
	}
	return err == nil
}

// grant brings the job's credit to what it may need next, within the kind's share.
func (k *Keeper) grant(kind sample.Kind) {
	credit := k.credit(kind)
	wanted := min(k.split.shares[kind]-k.split.room.Used[kind]-k.owed[kind]+credit.Load(), max(leastCredit, 2*k.written))
	if k.failedAt != 0 && protocol.Now()-k.failedAt < int64(retryAfter) || kind == sample.Decoded && k.split.payback.paused {
		wanted = 0
	}
	switch has := credit.Load(); {
	case has > max(2*wanted, 0) && credit.CompareAndSwap(has, 0):
		k.owed[kind] = max(k.owed[kind]-has, 0)
		_ = k.store.Unreserve(has, false) // on failure it lapses when the store is closed
	case wanted > has && (k.drafting || k.openDrafts()):
		// Until the job has shown that it will store something, it gets only room that nobody needs.
		need := disk.Spare
		if kind == sample.Prepared || k.storing() {
			need = disk.Urgent
		}
		granted, err := k.store.Reserve(wanted-has, need)
		k.check(err)
		k.owed[kind] += granted
		credit.Add(granted)
	}
}

func (k *Keeper) storing() bool {
	return k.counters.Repeating.Load() != 0 || k.counters.Looking.Load() == protocol.LookEager
}

func (k *Keeper) openDrafts() bool {
	folder, err := k.store.OpenDrafts()
	k.counters.Drafts.Store(int64(folder))
	k.drafting = k.check(err)
	return k.drafting
}
