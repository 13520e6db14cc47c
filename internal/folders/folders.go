// Package folders lists remote folders ahead of the job. A listing of a folder that has long been still answers the
// job's readdir, and its questions about files that do not exist. Attributes are only asked for early, which leaves
// them in the kernel's cache for as long as the mount allows.
package folders

import (
	"context"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	atOnce = 48 // requests
	// knownLimit bounds the folders that are remembered.
	knownLimit = 1 << 17
	// Names that are absent from a folder are answered only if it has so many entries, or a loader asks. Its files are then no results that nodes exchange.
	bulkEntries = 256
	// installedAfter is the age from which a folder of installed packages is still. Python itself lists each only once.
	installedAfter = 10 * time.Minute
	// leastTrust is enough to list a folder just ahead of a walk.
	leastTrust = 2 * time.Second
	// relistAfter is the least time between two listings of a folder that the job cannot be given.
	relistAfter = time.Minute
)

// Source is the way to the folders. fetch.Fetcher is one.
type Source interface {
	Locate(path string) (source.Place, error)
	Backend(name string) source.Backend
	Limits() *source.Limits
}

// Options configure a Lister.
type Options struct {
	Source Source
	// Publish puts a slot on the board, and wakes those who wait for it. Any goroutine may call it.
	Publish func(protocol.Key, protocol.Slot)
	// Ignored reports whether a path is to be left alone, and Declared whether the user has said that nobody writes there.
	Ignored, Declared func(path string) bool
}

// Lister is safe for concurrent use.
type Lister struct {
	options Options
	board   *protocol.Board
	ctx     context.Context
	events  chan protocol.Event
	arena   func() (*arena, error)
	turns   chan struct{}

	mu    sync.Mutex
	known map[string]*folder
	walk  walk
	// lookedInto counts the folders in which the job has asked for the attributes of several files.
	lookedInto int
}

// folder is what is known of one. Lister.mu guards it.
type folder struct {
	path    string
	listing bool
	// entries, and the subfolders among them, are as of listedAt. A job may be given them until trustedUntil.
	entries                entries
	below                  *subfolders
	place                  int64 // in the arena, or 0
	listedAt, trustedUntil int64
	generation             uint32
	opened                 bool
	attributes             attributes
}

// New returns a Lister whose work ends with the context.
func New(ctx context.Context, board *protocol.Board, options Options) *Lister {
	return &Lister{
		options: options, board: board, ctx: ctx, events: make(chan protocol.Event, 4096), turns: make(chan struct{}, atOnce),
		arena: sync.OnceValues(func() (*arena, error) { return newArena(board) }), known: map[string]*folder{},
	}
}

// Handle takes an event of kind Listing or Looked. It returns at once.
func (l *Lister) Handle(event *protocol.Event) {
	select {
	case l.events <- *event:
	default:
	}
}

// Run works until the context ends.
func (l *Lister) Run() {
	for {
		select {
		case event := <-l.events:
			if event.Kind == protocol.Listing {
				l.opened(event.Text, uint64(event.A))
			} else if folder := path.Dir(event.Text); l.remote(folder) {
				l.looked(folder, path.Base(event.Text), event.A)
			}
		case <-l.ctx.Done():
			return
		}
	}
}

// remote takes a folder below one that the job has opened for remote too, which saves a request for each.
func (l *Lister) remote(name string) bool {
	if name == "/" || l.options.Ignored(name) {
		return false
	}
	l.mu.Lock()
	seen := l.known[name] != nil || l.known[path.Dir(name)] != nil
	l.mu.Unlock()
	if seen {
		return true
	}
	place, err := l.options.Source.Locate(name + "/-")
	return err == nil && place.Mount.Kind() == host.Remote
}

// folder needs l.mu.
func (l *Lister) folder(name string) *folder {
	f := l.known[name]
	if f == nil {
		if len(l.known) >= knownLimit {
			l.forgetAllButAncestorsOf(name)
		}
		f = &folder{path: name}
		l.known[name] = f
	}
	return f
}

func (l *Lister) forgetAllButAncestorsOf(name string) {
	kept := map[string]*folder{}
	for ; name != "/"; name = path.Dir(name) {
		if f := l.known[name]; f != nil {
			kept[name] = f
		}
	}
	l.known = kept
}

// Prepare lists a folder that the job is expected to open, and returns when that is done.
func (l *Lister) Prepare(name string) {
	if !l.remote(name) {
		return
	}
	l.mu.Lock()
	f := l.folder(name)
	due := l.due(f)
	f.listing = f.listing || due
	l.mu.Unlock()
	if due {
		l.list(f)
	}
}

// due reports whether a folder has no listing that is still of use. It needs l.mu.
func (l *Lister) due(f *folder) bool {
	now := protocol.Now()
	if f.trustedUntil > f.listedAt {
		return !f.listing && (now > f.trustedUntil || f.generation != l.board.Generation.Load())
	}
	return !f.listing && (f.listedAt == 0 || now-f.listedAt > int64(relistAfter))
}

// start lists a folder in the background if it is due. It needs l.mu.
func (l *Lister) start(f *folder) {
	if l.due(f) {
		f.listing = true
		go l.list(f)
	}
}

// request makes one when it is its turn.
func (l *Lister) request(do func() error) error {
	select {
	case l.turns <- struct{}{}:
		defer func() { <-l.turns }()
		return do()
	case <-l.ctx.Done():
		return l.ctx.Err()
	}
}

func (l *Lister) list(f *folder) {
	key, slot := l.board.KeyOf(f.path+"/"), protocol.Slot{State: protocol.Source}
	memory, noArena := l.arena() // from here on the job marks the folders that it changes
	var all entries
	var info source.File
	err := l.request(func() (err error) {
		slot.Generation, slot.Checked = l.board.Generation.Load(), protocol.Now()
		l.options.Publish(key, protocol.Slot{State: protocol.Pending, Checked: slot.Checked})
		// A folder that changes later has other times than these, which the job compares with its own descriptor's.
		if info, err = l.options.Source.Backend(f.path).Stat(l.ctx, f.path, func(source.Place) bool { return true }); err != nil {
			return err
		}
		return l.options.Source.Limits().Request(l.ctx, func() (err error) {
			all, err = readEntries(l.ctx, f.path)
			return err
		})
	})
	place := int64(0)
	if trust := l.trust(f.path, &info); err == nil && noArena == nil && trust > 0 && info.Mount.Kind() == host.Remote {
		if place = memory.add(all, f.place, l.board.MemoryBudget.Load()/4); place != 0 {
			slot.State, slot.Serial, slot.Trust, slot.Stat = protocol.Listed, uint64(place), trust, info.Stat
			slot.Stat.Blocks, all = int64(memory.id), memory.entries(place)
			if memory.head(place).Count >= bulkEntries || l.options.Declared(f.path) || protocol.NotData(f.path+"/") {
				slot.Flags = protocol.Bulk
			}
			l.board.Folders.ListingsMade.Add(1)
		}
	}
	if place == 0 {
		all = append(entries(nil), all...) // without the room that was left for more
	}
	l.options.Publish(key, slot)
	below := subfoldersOf(all)
	l.mu.Lock()
	defer l.mu.Unlock()
	f.listing, f.entries, f.below, f.place = false, all, below, place
	f.listedAt, f.trustedUntil, f.generation = max(slot.Checked, 1), slot.Checked+int64(slot.Trust), slot.Generation
	l.lookAhead(f)
	if len(below.stored) > 0 {
		l.walkAhead()
	}
}

// trust is 0 unless no name has come or gone for a day. One that was unpacked since then earns an eighth of that time, and at least leastTrust.
func (l *Lister) trust(name string, info *source.File) time.Duration {
	switch {
	case info.Stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		return 0
	case l.options.Declared(name):
		return l.board.Revalidate()
	case protocol.NotData(name+"/") && time.Since(time.Unix(0, info.Stat.Modified)) >= installedAfter:
	case time.Since(time.Unix(0, info.Stat.Modified)) < source.StillAfter:
		return 0
	}
	return min(max(time.Since(time.Unix(0, info.Stat.Changed))/8, leastTrust), l.board.Revalidate()).Truncate(time.Millisecond)
}
