package profile

import (
	"context"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	lanes = 32
	// A step costs its bytes and requestCost. A replay may spend firstCredit, and then hitCredit for each step that the job repeats.
	requestCost, firstCredit, hitCredit = 32 << 10, 16 << 20, 2 << 20
	// largestCode is the size up to which a file of code is fetched.
	largestCode = 4 << 20
)

// replay takes a profile's steps in order, as far as the job's own steps pay for.
type replay struct {
	keeper *Keeper
	steps  []Step
	credit atomic.Int64
	earned chan struct{}
	// Only the Keeper's goroutine uses these.
	coming  map[Step]int
	matched int
}

func newReplay(k *Keeper, steps []Step) *replay {
	r := &replay{keeper: k, steps: steps, earned: make(chan struct{}, 1), coming: map[Step]int{}}
	r.credit.Store(firstCredit)
	for i, s := range steps {
		r.coming[s] = i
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
	r.matched++
	r.credit.Add(hitCredit)
	select {
	case r.earned <- struct{}{}:
	default:
	}
	from := at
	for from > 0 && r.steps[from-1].Kind == Look {
		from--
	}
	return r.steps[from:at]
}

func (r *replay) run(ctx context.Context) {
	turns := make(chan struct{}, lanes)
	var running sync.WaitGroup
	defer running.Wait()
	for _, s := range r.steps {
		for r.credit.Add(-requestCost - s.Length); r.credit.Load() < 0; {
			select {
			case <-r.earned:
			case <-ctx.Done():
				return
			}
		}
		select {
		case turns <- struct{}{}:
		case <-ctx.Done():
			return
		}
		running.Go(func() {
			defer func() { <-turns }()
			r.take(ctx, s)
		})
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
	case s.Kind == Open && path.Base(path.Dir(s.Path)) == "__pycache__":
		module, _, _ := strings.Cut(path.Base(s.Path), ".")
		o.Look(path.Dir(path.Dir(s.Path)) + "/" + module + ".py")
		r.serve(ctx, s.Path)
	case s.Kind == Open:
		r.credit.Add(-r.load(ctx, Step{Path: s.Path, Length: largestCode}))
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
	r.credit.Add(-result.SourceBytes)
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

// load brings a range into memory, unless the job's open would drop it. It returns the range's length.
func (r *replay) load(ctx context.Context, s Step) int64 {
	f := r.keeper.options.Fetcher
	file, err := f.Stat(ctx, s.Path)
	if err != nil || !file.Regular() {
		return 0
	}
	ctx, leave := f.OpenFiles().Enter(ctx, &file.Stat)
	defer leave()
	length := min(s.Length, file.Stat.Size-s.Offset)
	if length <= 0 || !f.KeepsPages(ctx, &file) || f.Limits().Spend(ctx, length) != nil {
		return 0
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
	return length
}
