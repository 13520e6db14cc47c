package profile

import (
	"context"
	"path"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/fetch"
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
type replay struct {
	keeper *Keeper
	steps  []Step
	// places count the steps before each that are not of libraries.
	places []int
	// Only the Keeper's goroutine uses this.
	coming map[Step]int

	mu               sync.Mutex
	moved            *sync.Cond
	matched, reached int
}

func newReplay(k *Keeper, steps []Step) *replay {
	r := &replay{keeper: k, steps: steps, coming: map[Step]int{}}
	r.moved = sync.NewCond(&r.mu)
	place := 0
	for i, s := range steps {
		if r.places = append(r.places, place); s.Kind != Load {
			r.coming[s] = i
			place++
		}
	}
	return r
}

// saw takes one of the job's steps, and returns the looks that came just before it last time.
func (r *replay) saw(s Step) []Step {
	at, expected := r.coming[s]
	if !expected {
		return nil
	}
	delete(r.coming, s)
	r.mu.Lock()
	// One step that comes early does not bring on all before it.
	r.matched, r.reached = r.matched+1, max(r.reached, min(r.places[at], r.reached+leadFactor))
	r.mu.Unlock()
	r.moved.Broadcast()
	from := at
	for from > 0 && r.steps[from-1].Kind == Look {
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
	for i, s := range r.steps {
		if libraries != (s.Kind == Load) {
			continue
		}
		bytes += s.Length
		r.mu.Lock()
		for ctx.Err() == nil && (r.places[i] >= r.reached+min(firstLead+leadFactor*r.matched, longestLead) || bytes > firstBytes && r.matched < provenAfter) {
			r.moved.Wait()
		}
		passed := !libraries && r.places[i] < r.reached
		r.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if !passed {
			running.Go(func() error { r.take(ctx, s); return nil })
		}
	}
}

func (r *replay) take(ctx context.Context, s Step) {
	o := &r.keeper.options
	switch {
	case o.Ignored(s.Path):
	case s.Kind == Look:
		o.Look(s.Path)
	case s.Kind == List:
		o.List(s.Path)
	case s.Kind == Load:
		r.load(ctx, s)
	case s.Kind == Open && path.Base(path.Dir(s.Path)) == "__pycache__" && path.Ext(s.Path) == ".pyc":
		module, _, _ := strings.Cut(path.Base(s.Path), ".")
		o.Look(path.Dir(path.Dir(s.Path)) + "/" + module + ".py")
		r.serve(ctx, s.Path)
	case s.Kind == Open && path.Ext(s.Path) == ".py":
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

// load brings a range into memory, unless the job's open would drop it.
func (r *replay) load(ctx context.Context, s Step) {
	f := r.keeper.options.Fetcher
	file, err := f.Stat(ctx, s.Path)
	if err != nil || !file.Regular() {
		return
	}
	ctx, leave := f.OpenFiles().Enter(ctx, &file.Stat)
	defer leave()
	length := min(s.Length, file.Stat.Size-s.Offset)
	if length <= 0 || !f.KeepsPages(ctx, &file) || f.Limits().Spend(ctx, length) != nil {
		return
	}
	_ = f.Limits().Request(ctx, func() error { // the job will meet an error for itself
		fd, err := source.Open(s.Path)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // or each run's profile would have a little more
		return pagecache.Load(fd, s.Offset, length, true)
	})
}
