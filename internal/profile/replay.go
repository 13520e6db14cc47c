package profile

import (
	"cmp"
	"context"
	"path"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/fetch"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// Libraries have lanes of their own, so that their many bytes hold up no module.
	lanes, libraryLanes = 24, 12
	// A replay starts firstLead steps ahead of the job, and earns leadFactor more for each that the job repeats.
	firstLead, leadFactor, longestLead = 128, 8, 2048
	// Until the job has repeated provenAfter steps, only firstBytes of libraries are loaded.
	provenAfter, firstBytes = 16, 32 << 20
	// largestCode is the size up to which a file of code is fetched.
	largestCode = 4 << 20
)

// replay takes a profile's steps in order, a bounded distance ahead of the job.
// Reads of data are left to the predictors, which fetch only for as long as they are right.
type replay struct {
	keeper *Keeper
	steps  []Step
	// places count the steps before each that are not of libraries, and count is all of those.
	places []int
	count  int
	reads  []predict.Access
	// Only the Keeper's goroutine uses these. Reread counts the reads that the job has made again.
	coming map[Step]int
	reread int

	mu               sync.Mutex
	moved            *sync.Cond
	matched, reached int
}

func newReplay(k *Keeper, steps []Step) *replay {
	r := &replay{keeper: k, coming: map[Step]int{}}
	r.moved = sync.NewCond(&r.mu)
	for _, s := range steps {
		if s.Kind == Read {
			// A live reader's number is positive.
			r.reads = append(r.reads, predict.Access{Item: predict.Item{Path: s.Path, Offset: s.Offset, Length: s.Length}, Reader: -s.Reader, Worker: -1})
			r.coming[Step{Kind: Read, Path: s.Path}] = 0
			continue
		}
		if r.steps, r.places = append(r.steps, s), append(r.places, r.count); s.Kind != Load {
			r.coming[s] = len(r.steps) - 1
			r.count++
		}
	}
	return r
}

// edge is the place of the first step that may not be taken yet. It needs r.mu.
func (r *replay) edge() int { return r.reached + min(firstLead+leadFactor*r.matched, longestLead) }

// saw takes one of the job's steps, and returns the looks and misses that came just before it last time.
func (r *replay) saw(s Step) []Step {
	if s.Kind == Read {
		s = Step{Kind: Read, Path: s.Path}
	}
	at, expected := r.coming[s]
	if !expected {
		return nil
	}
	if delete(r.coming, s); s.Kind == Read {
		r.reread++
		return nil
	}
	r.mu.Lock()
	// One step that comes early does not bring on all before it. But a job that waits for a look at the edge has passed them unheard.
	place := r.places[at]
	if atEdge := s.Kind == Look && place >= r.edge() && place < r.edge()+leadFactor; !atEdge {
		place = min(place, r.reached+leadFactor)
	}
	r.matched, r.reached = r.matched+1, max(r.reached, place)
	r.mu.Unlock()
	r.moved.Broadcast()
	from := at
	for from > 0 && (r.steps[from-1].Kind == Look || r.steps[from-1].Kind == Miss) && !r.keeper.has[r.steps[from-1]] {
		from--
	}
	return r.steps[from:at]
}

// start takes the steps that are not of libraries in the background, until stop is called.
// It is needed again when the board's generation rises, which makes all that was published too old.
func (r *replay) start(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go r.run(ctx, false, lanes)
	return stop
}

// run takes either the steps of libraries or the others.
func (r *replay) run(ctx context.Context, libraries bool, lanes int) {
	defer context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.moved.Broadcast()
	})()
	var running errgroup.Group
	running.SetLimit(lanes)
	bytes := int64(0)
	for i, end := 0, 0; i < len(r.steps); i = end {
		s, size := r.steps[i], r.steps[i].Length
		// Ranges of one library share an open.
		for end = i + 1; s.Kind == Load && end < len(r.steps) && r.steps[end].Path == s.Path && size+r.steps[end].Length <= longestLoad; end++ {
			size += r.steps[end].Length
		}
		if libraries != (s.Kind == Load) {
			continue
		}
		if bytes += size; libraries && bytes > max(r.keeper.board.MemoryBudget.Load()/4, firstBytes) {
			break
		}
		r.mu.Lock()
		for ctx.Err() == nil && (r.places[i] >= r.edge() || bytes > firstBytes && r.matched < provenAfter) {
			r.moved.Wait()
		}
		passed := !libraries && r.places[i] < r.reached
		r.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if !passed {
			steps := r.steps[i:end]
			running.Go(func() error { r.take(ctx, steps); return nil })
		}
	}
}

// take is given one step, or several ranges of one library.
func (r *replay) take(ctx context.Context, steps []Step) {
	o, s := &r.keeper.options, steps[0]
	switch {
	case o.Ignored(s.Path):
	case s.Kind == Look:
		o.Look(s.Path)
	case s.Kind == List, s.Kind == Miss:
		o.List(s.Path)
	case s.Kind == Load:
		r.load(ctx, steps...)
	case s.Kind == Open && path.Base(path.Dir(s.Path)) == "__pycache__" && path.Ext(s.Path) == ".pyc":
		module, _, _ := strings.Cut(path.Base(s.Path), ".")
		o.Look(path.Dir(path.Dir(s.Path)) + "/" + module + ".py")
		r.serve(ctx, s.Path)
	case s.Kind == Open && (path.Ext(s.Path) == ".py" || protocol.NotData(path.Dir(s.Path)+"/")):
		r.load(ctx, Step{Path: s.Path, Length: largestCode})
	}
}

// serve has the job read a compiled module from a copy. Python compares that with the real source file, so it is never
// stale in effect. A source file is never served: a stale one would be compiled, and kept.
func (r *replay) serve(ctx context.Context, name string) {
	k := r.keeper
	slot := protocol.Slot{State: protocol.Copy, Flags: protocol.Code, Generation: k.board.Generation.Load(), Checked: protocol.Now()}
	key := k.board.KeyOf(name)
	result := k.options.Fetcher.Fetch(ctx, fetch.Request{
		Path: name, ID: key.Low, Purpose: fetch.Answer, Priority: fetch.Background, Dataset: environmentOf(name), Generation: slot.Generation, MaxSize: largestCode,
	}, nil)
	if !result.Lease.Valid() {
		return
	}
	slot.Serial, slot.Stat = result.Lease.Serial, result.Check.Stat
	slot.Trust = k.board.Revalidate()
	if result.Check.ThroughLink {
		slot.Flags |= protocol.ThroughLink
	}
	k.options.Publish(key, slot)
	k.options.Fetcher.Release(result.Lease, 0)
	k.options.Fetcher.Done(key.Low, 0)
}

// environmentOf returns the folder under which the cache lists a module.
func environmentOf(name string) string {
	if before, _, found := strings.Cut(name, "/lib/python"); found {
		return before
	}
	return ""
}

// load brings ranges of one file into memory, unless the job's open would drop them.
func (r *replay) load(ctx context.Context, ranges ...Step) {
	f := r.keeper.options.Fetcher
	file, err := f.Stat(ctx, ranges[0].Path)
	if err != nil || !file.Regular() {
		return
	}
	ctx, leave := f.OpenFiles().Enter(ctx, &file.Stat)
	defer leave()
	lengthOf, total := func(s Step) int64 { return max(min(s.end(), file.Stat.Size)-s.Offset, 0) }, int64(0)
	for _, s := range ranges {
		total += lengthOf(s)
	}
	if total == 0 || !f.KeepsPages(ctx, &file) || f.Limits().Spend(ctx, total) != nil {
		return
	}
	_ = f.Limits().Request(ctx, file.Real, func() error { // the job will meet an error for itself
		fd, err := source.Open(file.Path)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // or each run's profile would have a little more
		missing, view := int64(0), pagecache.NewView(fd, file.Stat.Size)
		if view != nil {
			defer view.Close()
		}
		for _, s := range ranges {
			if length := lengthOf(s); length > 0 && (view == nil || 2*view.Resident(s.Offset, length) < length) {
				if missing += length; s.Kind == Load && view != nil && r.keeper.options.Loaded != nil {
					r.keeper.options.Loaded(s.Path, length)
				}
			}
		}
		return f.Load(&file, missing, false, func() error {
			for _, s := range ranges[1:] {
				_ = unix.Fadvise(fd, s.Offset, max(lengthOf(s), 1), unix.FADV_WILLNEED) // so that they are on their way together
			}
			for _, s := range ranges {
				err = cmp.Or(err, pagecache.Load(fd, s.Offset, lengthOf(s), true))
			}
			return err
		})
	})
}
