package profile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/fetch"
	"gofetch/internal/host"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
)

// A start is over after so long, and is saved this often until then.
const startTime, saveEvery = 5 * time.Minute, 10 * time.Second

// The end of the job waits for the last steps, and then for the survey of its libraries, on a mount that may hang.
const drainWithin, surveyWithin = 200 * time.Millisecond, time.Second

// Options configure a Keeper.
type Options struct {
	// Loaded, unless nil, is told of each part of a shared library that a replay brings into memory.
	Loaded  func(path string, bytes int64)
	Fetcher *fetch.Fetcher
	// Look and List ask for a file's attributes and a folder's entries, and return when that is done.
	Look, List func(path string)
	// Learn is given the last start's reads of data. It must not wait.
	Learn func([]predict.Access)
	// Publish, Ignored and Declared are as in package folders.
	Publish           func(protocol.Key, protocol.Slot)
	Ignored, Declared func(path string) bool
	Note              func(sentence string)
}

// Keeper replays the profile of a job's command, and records its successor.
type Keeper struct {
	options Options
	board   *protocol.Board
	seen    chan seen

	// Only Run uses the rest.
	steps, reads section
	has          map[Step]bool
	remote       map[string]bool // by folder
	readers      map[int64]int64
	surveys      map[int32]survey
}

// section is a part of a profile with limits of its own, so that no kind of step crowds out another.
type section struct {
	steps []Step
	text  int
}

func (c *section) full() bool { return len(c.steps) >= stepLimit/4 || c.text >= textLimit/4 }

func (c *section) add(s Step) { c.steps, c.text = append(c.steps, s), c.text+len(s.Path) }

type seen struct {
	Step
	pid int32
}

// New does no I/O.
func New(board *protocol.Board, options Options) *Keeper {
	return &Keeper{
		options: options, board: board, seen: make(chan seen, 8192),
		has: map[Step]bool{}, remote: map[string]bool{}, readers: map[int64]int64{}, surveys: map[int32]survey{},
	}
}

// Saw takes something that the job did, and returns at once. Of opens it takes only those of code.
func (k *Keeper) Saw(kind Kind, name string, pid int32) {
	if kind == Miss {
		name = path.Dir(name)
	}
	if kind != Open || protocol.NotData(name) {
		k.offer(seen{Step{Kind: kind, Path: name}, pid})
	}
}

// SawRead takes a read of data that no plan had named, and returns at once.
func (k *Keeper) SawRead(a predict.Access) {
	k.offer(seen{Step: Step{Kind: Read, Offset: a.Offset, Length: a.Length, Reader: a.Reader, Path: a.Path}})
}

func (k *Keeper) offer(s seen) {
	select {
	case k.seen <- s:
	default:
	}
}

// Run replays until ctx ends, and records until afterEvents does or the start is over.
// A daemon has no command, and a second engine has missed the start.
func (k *Keeper) Run(ctx, afterEvents context.Context) {
	folder, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", os.Getppid())) // the supervisor's, since the engine has left it
	store := k.options.Fetcher.Await(ctx)
	if err != nil || store == nil || k.board.Command() == "" || k.board.Command() == protocol.DaemonCommand || k.board.Incarnation.Load() > 1 {
		return
	}
	name := NameOf(folder, k.board.Command())
	before, err := read(pathOf(store.Root(), name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.options.Note(fmt.Sprintf("the profile of this command's last start was ignored, and a new one is made: %v", err))
		_ = os.Remove(pathOf(store.Root(), name))
	}
	replaying, stop := context.WithCancel(ctx)
	defer stop()
	r := newReplay(k, before.Steps)
	k.options.Learn(r.reads)
	generation, matched, interrupt := k.board.Generation.Load(), 1-provenAfter, r.start(replaying)
	go r.run(replaying, true, libraryLanes)
	saved := 0
	save := func() {
		// A run that failed early leaves the longer profile. At its end a job touches further pages of its libraries.
		count := len(k.steps.steps) + len(k.reads.steps)
		if count > 0 && (count > saved || ctx.Err() != nil) && (2*count > len(r.reads)+r.count || 2*(r.matched+r.reread) < count) {
			steps, surveyed := surveyInTime(afterEvents, k.steps.steps)
			if !surveyed {
				return
			}
			saved = count
			steps = append(steps[:min(len(steps), stepLimit-len(k.reads.steps))], k.reads.steps...)
			_ = (&Profile{Name: name, Steps: steps}).save(store.Root()) // the next start is then only slower
		}
	}
	defer save()
	take := func(s seen) {
		// The job does not report a look that it no longer waits for, so those are kept from the last profile.
		for _, look := range r.saw(s.Step) {
			k.add(look)
		}
		k.record(ctx, s)
	}
	for saves, over := time.Tick(saveEvery), time.After(startTime); ; {
		select {
		case s := <-k.seen:
			take(s)
			if now := k.board.Generation.Load(); now != generation && r.matched >= matched+provenAfter {
				interrupt()
				generation, matched, interrupt = now, r.matched, r.start(replaying)
			}
		case <-saves:
			save()
		case <-over:
			return
		case <-afterEvents.Done():
			for began := time.Now(); len(k.seen) > 0 && time.Since(began) < drainWithin; {
				take(<-k.seen)
			}
			return
		}
	}
}

func (k *Keeper) record(ctx context.Context, s seen) {
	switch {
	case s.Kind == Read:
		if !k.reads.full() && k.isRemote(s.Path) && k.isStill(s.Path) {
			if k.readers[s.Reader] == 0 {
				k.readers[s.Reader] = int64(len(k.readers) + 1)
			}
			s.Reader = k.readers[s.Reader]
			k.reads.add(s.Step)
		}
	case s.Kind != Open && !protocol.NotData(s.Path) && !protocol.NotData(s.Path+"/"):
		// Half of the room is left to code.
		if len(k.steps.steps) < stepLimit/8 && !k.has[s.Step] && k.isRemote(s.Path) && k.isStill(s.Path) {
			k.add(s.Step)
		}
	case k.add(s.Step) && s.Kind == Open:
		k.findLibraries(ctx, s)
	}
}

func (k *Keeper) isRemote(name string) bool {
	folder := path.Dir(name)
	remote, known := k.remote[folder]
	if !known && len(k.remote) < stepLimit {
		place, err := k.options.Fetcher.Locate(name)
		remote = err == nil && place.Mount.Kind() == host.Remote
		k.remote[folder] = remote
	}
	return remote && !k.options.Ignored(name)
}

// isStill keeps checkpoints and results out of a profile: the next run is not to look at them before the job does.
// The kernel has the answer, since the job has just asked.
func (k *Keeper) isStill(name string) bool {
	if k.options.Declared(name) {
		return true
	}
	stat, err := host.Statx(unix.AT_FDCWD, name, unix.AT_STATX_DONT_SYNC, unix.STATX_MTIME)
	return err == nil && time.Since(time.Unix(0, host.Nanoseconds(stat.Mtime))) >= protocol.StillAfter
}

func (k *Keeper) add(s Step) bool {
	if k.has[s] || k.steps.full() || !protocol.ValidPath(s.Path) || !k.isRemote(s.Path) {
		return false
	}
	k.has[s] = true
	k.steps.add(s)
	return true
}
