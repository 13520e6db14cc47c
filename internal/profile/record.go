package profile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/fetch"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// A start is over after so long, and is saved this often until then.
	startTime, saveEvery = 5 * time.Minute, 10 * time.Second
	// The libraries of a process that keeps opening code are looked for this often.
	librariesEvery = 250 * time.Millisecond
	longestLoad    = 2 << 20
	// blindLoad is how much of a library is loaded if the kernel does not tell which of its pages were used.
	blindLoad = 64 << 20
)

// Options configure a Keeper.
type Options struct {
	Fetcher *fetch.Fetcher
	// Look and List ask for a file's attributes and a folder's entries, and return when that is done.
	Look, List func(path string)
	// Publish is as in package folders.
	Publish func(protocol.Key, protocol.Slot)
	Ignored func(path string) bool
	Note    func(sentence string)
}

// Keeper replays the profile of a job's command, and records its successor.
type Keeper struct {
	options Options
	board   *protocol.Board
	seen    chan seen

	// Only Run uses the rest.
	steps    []Step
	has      map[Step]bool
	text     int
	remote   map[string]bool // by folder
	lookedAt map[int32]time.Time
}

type seen struct {
	Step
	pid int32
}

// New does no I/O.
func New(board *protocol.Board, options Options) *Keeper {
	return &Keeper{
		options: options, board: board, seen: make(chan seen, 8192),
		has: map[Step]bool{}, remote: map[string]bool{}, lookedAt: map[int32]time.Time{},
	}
}

// Saw takes something that the job did. It returns at once. Of files only code counts, since the cache keeps data itself.
func (k *Keeper) Saw(kind Kind, name string, pid int32) {
	if kind != List && !protocol.NotData(name) {
		return
	}
	select {
	case k.seen <- seen{Step{Kind: kind, Path: name}, pid}:
	default:
	}
}

// Run works until the start is over or the context ends. A daemon has no command, and a second engine has missed the start.
func (k *Keeper) Run(ctx context.Context) {
	folder, err := os.Getwd()
	store := k.options.Fetcher.Await(ctx)
	if err != nil || store == nil || k.board.Command() == "" || k.board.Incarnation.Load() > 1 {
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
	generation, matched, interrupt := k.board.Generation.Load(), 1-provenAfter, r.start(replaying)
	go r.run(replaying, true, libraryLanes)
	saved := 0
	save := func() {
		// A run that failed early leaves the longer profile. At its end a job touches further pages of its libraries.
		if len(k.steps) > 0 && (len(k.steps) > saved || ctx.Err() != nil) && (2*len(k.steps) > len(before.Steps) || 2*r.matched < len(k.steps)) {
			saved = len(k.steps)
			_ = (&Profile{Name: name, Steps: k.withLibraries()}).save(store.Root()) // the next start is then only slower
		}
	}
	defer save()
	for saves, over := time.Tick(saveEvery), time.After(startTime); ; {
		select {
		case s := <-k.seen:
			// The job does not report a look that it no longer waits for, so those are kept from the last profile.
			for _, look := range r.saw(s.Step) {
				k.add(look)
			}
			k.record(ctx, s)
			if now := k.board.Generation.Load(); now != generation && r.matched >= matched+provenAfter {
				interrupt()
				generation, matched, interrupt = now, r.matched, r.start(replaying)
			}
		case <-saves:
			save()
		case <-over:
			return
		case <-ctx.Done():
			return
		}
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

func (k *Keeper) add(s Step) bool {
	if k.has[s] || len(k.steps) >= stepLimit/2 || k.text >= textLimit/2 || !k.isRemote(s.Path) {
		return false
	}
	k.has[s], k.steps, k.text = true, append(k.steps, s), k.text+len(s.Path)
	return true
}

// record finds shared libraries among a process's mappings, since the dynamic loader opens them unseen.
func (k *Keeper) record(ctx context.Context, s seen) {
	if !k.add(s.Step) || s.Kind != Open || time.Since(k.lookedAt[s.pid]) < librariesEvery {
		return
	}
	k.lookedAt[s.pid] = time.Now()
	if !k.keepsPages(ctx, s.Path) { // the first answer for a mount takes some opens, which a module can spare
		return
	}
	process, _ := procfs.NewProc(int(s.pid))
	maps, _ := process.ProcMaps() // one that has ended has none
	for _, m := range maps {
		library := Step{Kind: Load, Path: m.Pathname}
		if m.Perms.Execute && protocol.ValidPath(library.Path) && !k.has[library] && k.isRemote(library.Path) && k.keepsPages(ctx, library.Path) {
			k.add(library)
		}
	}
}

// keepsPages is false where a look at a library would drop the pages that the job is running.
func (k *Keeper) keepsPages(ctx context.Context, name string) bool {
	file, err := k.options.Fetcher.Stat(ctx, name)
	return err == nil && k.options.Fetcher.KeepsPages(ctx, &file)
}

// withLibraries gives each library the ranges of it that are in memory.
func (k *Keeper) withLibraries() (all []Step) {
	for _, s := range k.steps {
		if s.Kind == Load {
			all = append(all, k.usedRanges(s.Path)...)
		} else {
			all = append(all, s)
		}
	}
	return all[:min(len(all), stepLimit)]
}

func (k *Keeper) usedRanges(library string) (ranges []Step) {
	const piece = 128 << 10
	fd, err := source.Open(library)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // with no size there are no ranges
	view := pagecache.NewView(fd, stat.Size)
	if view != nil {
		defer view.Close()
	}
	for at := int64(0); at < stat.Size; at += piece {
		switch last := len(ranges) - 1; {
		case view == nil && at >= blindLoad, view != nil && view.Resident(at, piece) == 0:
		case last >= 0 && ranges[last].Offset+ranges[last].Length == at && ranges[last].Length < longestLoad:
			ranges[last].Length += piece
		default:
			ranges = append(ranges, Step{Kind: Load, Offset: at, Length: piece, Path: library})
		}
	}
	return ranges
}
