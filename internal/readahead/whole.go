package readahead

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"gofetch/internal/protocol"
)

const (
	// sampleBytes is about what a sample makes the job read from a file that is not in memory.
	sampleBytes = 128 << 10

	// A file that is opened once, with no plan, may only be glanced at. Its use counts in full after provenAfter.
	provenAfter = 4 * time.Second
	// scatteredRun is the longest run of a reader to whom the disk's readahead is of no use.
	scatteredRun = 256 << 10

	// On a mount that forgets pages, loading waits until the job has not opened the file for opensOver.
	opensOver = 150 * time.Millisecond
	// After so long a wait the summary says so.
	opensNoteAfter = 2 * time.Second
)

// whole brings all of a file to the disk, or else into memory, or else a part of it to the disk. The job's use pays for that:
// what it reports, and the pages in memory that the Reader did not load. A round lasts until what it has loaded is lost.
// Only the goroutine that watches the file uses it.
type whole struct {
	file              *file
	chunks            chunks
	toDisk            bool // of the round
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
	// filledAt is when the copying of chunks was last started.
	began, filledAt time.Time
}

// advance measures the job's use, lets the loading go as far as that pays for, and reports whether anything is going on.
func (w *whole) advance(ctx context.Context, job jobUse) (active bool) {
	f, c := w.file, &w.chunks
	served := c.possible(ctx)
	if served {
		w.advise(job)
	}
	if served && len(c.missing) == 0 || c.busy {
		return false
	}
	inMemory := w.reserved || !w.stopped && f.reader.Bytes()+f.size() <= f.reader.board.MemoryBudget.Load()
	if toDisk := served && !job.immovable && !w.reserved && (c.fit() || !inMemory); toDisk != w.toDisk {
		w.dropRound()
		w.toDisk = toDisk
	}
	if w.toDisk {
		return f.open() == nil && w.advanceToDisk(ctx, job)
	}
	if w.stopped || job.planned && !w.reserve(true) || !inMemory || f.open() != nil {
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
	terms := terms{use: use, planned: job.planned, size: f.size(), eager: job.planned || job.immovable}
	if job.immovable && f.view == nil {
		terms.use = job.bytes
	}
	active = w.round.account.update(terms)
	if w.round.stop == nil && !complete && (job.planned || terms.use*unplannedFactor >= step) && w.reserve(job.planned) {
		w.start(ctx, terms, job.immovable)
		return true
	}
	return active
}

// advanceToDisk counts each request as sampleBytes while the files fit, since their chunks will then save all requests.
func (w *whole) advanceToDisk(ctx context.Context, job jobUse) (active bool) {
	f, c := w.file, &w.chunks
	if w.round == nil {
		w.round = w.newRound(0)
	}
	r := w.round
	use, complete := w.measure(job.planned)
	terms := terms{use: max(use, job.bytes), size: f.size()}
	if c.fit() {
		terms.use, terms.planned, terms.eager = max(use, job.bytes+job.runs*sampleBytes), job.planned, true
		if lasted := float64(time.Since(r.began)) / float64(provenAfter); !job.planned && job.opens < frequentOpens && lasted < 1 {
			terms.use = int64(float64(terms.use) * lasted * lasted)
		}
	} else if job.planned {
		w.noteSize()
	}
	if terms.planned {
		samples := f.reader.board.Counters.Samples.Load() - r.samples
		terms.use = max(terms.use, int64(float64(samples*sampleBytes)*float64(f.size())/float64(f.reader.wanted.Load())))
	}
	active = r.account.update(terms)
	if !complete && !c.running.Load() && c.foundAt.After(r.filledAt) {
		ctx, cancel := context.WithCancel(ctx)
		var filling sync.WaitGroup
		missing := c.missing
		if r.stop != nil {
			r.stop()
		}
		c.running.Store(true)
		filling.Go(func() { c.fill(ctx, missing, &r.account) })
		r.filledAt, r.stop = time.Now(), func() {
			cancel()
			filling.Wait()
		}
	}
	return active
}

// advise tells the job how to treat the file's chunks. Where they exceed memory, the disk's readahead
// round a page that is read at random would push out the pages in use.
func (w *whole) advise(job jobUse) {
	f, r := w.file, w.file.reader
	var flags protocol.ServingFlags
	crowded := r.wanted.Load() > r.board.MemoryBudget.Load()
	if crowded || w.round != nil && f.view == nil {
		flags |= protocol.MeasureUse
	}
	if !crowded {
		flags |= protocol.FitsMemory
	}
	if crowded && job.runLength > 0 && job.runLength <= scatteredRun {
		flags |= protocol.Scattered
	}
	r.options.Cache.Extents().SetFlags(r.board.VersionOf(&f.info.Stat), protocol.MeasureUse|protocol.FitsMemory|protocol.Scattered, flags)
}

func (w *whole) reserve(planned bool) bool {
	if w.reserved = w.reserved || w.file.reader.reserve(w.file.size()); !w.reserved && planned {
		w.noteSize()
	}
	return w.reserved
}

func (w *whole) noteSize() {
	f, r := w.file, w.file.reader
	r.notedSize.Do(func() {
		room, rest := fmt.Sprintf("the memory that is left (%s)", humanize.Bytes(uint64(max(0, r.board.MemoryBudget.Load()-r.Bytes())))), ""
		if w.toDisk {
			room += fmt.Sprintf(" or, with the other files in use, in the cache (%s)", humanize.Bytes(uint64(r.options.Cache.CacheRoom())))
			rest = "cached in part, and "
		}
		r.options.Note(fmt.Sprintf("%q (%s) does not fit in %s, so it is %sprefetched only where the coming ranges can be known",
			f.path, humanize.Bytes(uint64(f.size())), room, rest))
	})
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
	r := &round{began: time.Now(), carried: carried, samples: f.reader.board.Counters.Samples.Load(), opens: f.jobUse().opens}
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
func (w *whole) start(ctx context.Context, terms terms, save bool) {
	f := w.file
	if f.view == nil {
		f.keepsPages() // the first answer for a mount takes a few opens
	}
	if f.streams(); f.openLanes() != nil {
		return
	}
	r := w.newRound(terms.use)
	r.account.update(terms)
	ctx, cancel := context.WithCancel(ctx)
	var lanes sync.WaitGroup
	lanes.Go(func() {
		_, err := f.load(ctx, 0, f.size(), func(ctx context.Context, missing int64, read func() error) error { // a failure has been counted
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
		if err == nil && save {
			f.save(0, f.size())
		}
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
	w.dropRound()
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

func (w *whole) dropRound() {
	if w.round == nil {
		return
	}
	if w.round.stop != nil {
		w.round.stop()
	}
	w.round = nil
	for i := range w.file.spots.states {
		w.file.spots.states[i].Store(untouched)
	}
}

// end stops the loading and gives the file's room back.
func (w *whole) end() {
	w.dropRound()
	w.chunks.end()
	if w.reserved {
		w.file.reader.reserved.Add(-w.file.size())
	}
	w.reserved, w.stopped = false, true
}
