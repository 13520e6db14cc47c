package readahead

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
)

// Loading a whole file is paid for by the job's use of it, which shows as pages that the Reader did not load.
const (
	// Each byte that the job has read pays for one more, or for plannedFactor if a plan says that the samples lie in the file.
	plannedFactor = 32
	// allowance is how much more all files may load together. A planned one may draw on it at once,
	// and another up to unplannedFactor times its use.
	allowance       = 32 << 20
	unplannedFactor = 8
	// sampleBytes is about what a sample makes the job read from a file that is not in memory.
	sampleBytes = 128 << 10

	// On a mount that forgets pages, loading waits until the job has not opened the file for opensOver.
	opensOver = 150 * time.Millisecond
	// After so long a wait the summary says so.
	opensNoteAfter = 2 * time.Second
)

// whole loads a file that fits in memory. A round lasts until what it has loaded is lost.
// Only the goroutine that watches the file uses it.
type whole struct {
	file              *file
	reserved, stopped bool
	waitingSince      time.Time
	round             *round
	losses            int
	wasted            int64 // bytes that were lost before the job can have used them
}

type round struct {
	before  []int64 // the bytes of each spot that were in memory at the start
	carried int64   // use that was seen before the file's lanes were opened
	samples int64   // the job's count at the start
	opens   int     // likewise
	account account
	stop    func() // nil until the lanes have started
}

// advance measures the job's use, lets the loading go as far as that pays for, and reports whether anything is going on.
func (w *whole) advance(ctx context.Context, job jobUse) (active bool) {
	f := w.file
	if w.stopped || job.planned && !w.reserve(true) || !w.reserved && f.reader.Bytes()+f.size() > f.reader.board.MemoryBudget.Load() {
		return false
	}
	if f.open() != nil {
		return false
	}
	if w.round != nil && w.lost() {
		w.endRound(job.planned)
		return true
	}
	if w.round == nil {
		if w.awaitsOpens(job) {
			return true
		}
		w.round = w.newRound(0)
	}
	use, complete := w.measure(job.planned)
	active = w.round.account.update(use, job.planned)
	if w.round.stop == nil && !complete && (job.planned || use*unplannedFactor >= step) && w.reserve(job.planned) {
		w.start(ctx, use, job.planned)
		return true
	}
	return active
}

func (w *whole) reserve(planned bool) bool {
	f, r := w.file, w.file.reader
	if w.reserved = w.reserved || r.reserve(f.size()); !w.reserved && planned {
		r.notedSize.Do(func() {
			left := max(0, r.board.MemoryBudget.Load()-r.Bytes())
			r.options.Note(fmt.Sprintf("%q (%s) does not fit in the memory that is left (%s), so it is prefetched only where the coming ranges can be known",
				f.path, humanize.Bytes(uint64(f.size())), humanize.Bytes(uint64(left))))
		})
	}
	return w.reserved
}

// awaitsOpens reports whether the job is still opening a file whose pages each open drops, as a loader's workers do at their start.
func (w *whole) awaitsOpens(job jobUse) bool {
	if time.Since(job.openedAt) >= opensOver || job.opens >= frequentOpens && w.file.keepsPages() {
		w.waitingSince = time.Time{}
		return false
	}
	if w.waitingSince.IsZero() {
		w.waitingSince = time.Now()
	}
	if time.Since(w.waitingSince) > opensNoteAfter {
		w.file.noteLoss()
	}
	return true
}

func (w *whole) newRound(carried int64) *round {
	f := w.file
	r := &round{carried: carried, samples: f.reader.board.Counters.Samples.Load(), opens: f.jobUse().opens}
	r.account.allowance = &f.reader.allowance
	for i := 0; f.view != nil && i < len(f.spots.states); i++ {
		r.before = append(r.before, f.view.Resident(f.spots.offset(i), step))
	}
	return r
}

// measure estimates how many bytes the job has used in this round, and reports whether nothing seems to be missing.
// The job's reads of loaded pages cannot be seen, and are taken to be as dense as those of the rest.
func (w *whole) measure(planned bool) (use int64, complete bool) {
	f, r := w.file, w.round
	if f.view == nil {
		if !planned {
			return 0, false
		}
		return (f.reader.board.Counters.Samples.Load() - r.samples) * sampleBytes / 4, false
	}
	var fresh, seen, missing int64
	for i := range r.before {
		state, offset := &f.spots.states[i], f.spots.offset(i)
		if state.Load() == loadedByUs && r.stop != nil {
			continue
		}
		length, resident := min(step, f.size()-offset), f.view.Resident(offset, step)
		missing += length - resident
		if state.Load() == untouched {
			r.before[i] = min(r.before[i], resident)
			fresh, seen = fresh+resident-r.before[i], seen+length
		}
	}
	if seen == 0 {
		return r.carried, missing == 0
	}
	// A few spots that are left over say little about the rest.
	seen = max(seen, int64(len(r.before))*step/8)
	return r.carried + int64(float64(fresh)/float64(seen)*float64(f.size())), missing == 0
}

// start opens the lanes, which may drop the job's pages, and so measures anew from there.
func (w *whole) start(ctx context.Context, use int64, planned bool) {
	f := w.file
	if f.view == nil {
		f.keepsPages() // the first answer for a mount takes a few opens
	}
	if f.streams(); f.openLanes() != nil {
		return
	}
	r := w.newRound(use)
	r.account.update(use, planned)
	ctx, cancel := context.WithCancel(ctx)
	var lanes sync.WaitGroup
	lanes.Go(func() {
		_, _ = f.load(ctx, 0, f.size(), func(ctx context.Context, missing int64, read func() error) error { // a failure has been counted
			if err := r.account.spend(ctx, missing); err != nil {
				return err
			}
			select {
			case f.reader.wholeReads <- struct{}{}:
				defer func() { <-f.reader.wholeReads }()
				return read()
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	r.stop = func() {
		cancel()
		lanes.Wait()
	}
	w.round = r
}

// lost reports whether most of what this round has loaded is gone.
func (w *whole) lost() bool {
	f, loaded, gone := w.file, 0, 0
	for i := 0; w.round.stop != nil && i < len(f.spots.states); i++ {
		if f.spots.states[i].Load() == loadedByUs {
			loaded++
			if f.dropped(f.spots.offset(i), w.round.opens) {
				gone++
			}
		}
	}
	return 2*gone > loaded
}

// endRound stops for good once more than the whole file has been loaded in vain. A loss at the end of an epoch is no waste.
func (w *whole) endRound(planned bool) {
	f, r := w.file, w.round
	r.stop()
	w.round = nil
	for i := range f.spots.states {
		f.spots.states[i].Store(untouched)
	}
	var used int64
	if planned {
		used = (f.reader.board.Counters.Samples.Load() - r.samples) * sampleBytes
	}
	if r.account.spent <= used {
		return
	}
	w.losses++
	w.wasted += r.account.spent - used
	if w.losses >= 2 && w.wasted > f.size() {
		w.end()
		f.noteLoss()
	}
}

// end stops the loading and gives the file's memory back to the budget.
func (w *whole) end() {
	if w.round != nil && w.round.stop != nil {
		w.round.stop()
	}
	if w.reserved {
		w.file.reader.reserved.Add(-w.file.size())
	}
	w.round, w.reserved, w.stopped = nil, false, true
}

// account is what one round may load. It is safe for concurrent use.
type account struct {
	allowance *quota

	mu           sync.Mutex
	planned      bool
	use          int64
	spent, drawn int64 // in all, and from the allowance
	spentBefore  int64 // at the last update
	raised       chan struct{}
}

// update takes a new measure of the job's use, and reports whether that has grown or anything has been spent since the last.
func (a *account) update(use int64, planned bool) (active bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	raised := use > a.use || planned != a.planned
	if raised && a.raised != nil {
		close(a.raised)
		a.raised = nil
	}
	active = raised || a.spent > a.spentBefore
	a.use, a.planned, a.spentBefore = max(a.use, use), planned, a.spent
	return active
}

// spend waits until so many bytes may be loaded.
func (a *account) spend(ctx context.Context, bytes int64) error {
	for {
		raised := a.try(bytes)
		if raised == nil {
			return nil
		}
		select {
		case <-raised:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// try spends the bytes if it may. Otherwise it returns a channel that is closed when it is worth trying again.
func (a *account) try(bytes int64) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	earned := a.use
	if a.planned {
		earned *= plannedFactor
	}
	switch {
	case a.spent-a.drawn+bytes <= earned:
	case (a.planned || a.spent+bytes <= unplannedFactor*a.use) && a.allowance.take(bytes):
		a.drawn += bytes
	default:
		if a.raised == nil {
			a.raised = make(chan struct{})
		}
		return a.raised
	}
	a.spent += bytes
	return nil
}
