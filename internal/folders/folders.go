// Package folders lists remote folders ahead of the job. A listing of a folder that has long been still answers the
// job's readdir, and its questions about files that do not exist. Attributes are only asked for early, which leaves
// them in the kernel's cache for as long as the mount allows.
package folders

import (
	"bytes"
	"context"
	"errors"
	"path"
	"sync"
	"time"

	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	atOnce = 48 // requests
	// knownLimit bounds the folders that are remembered.
	knownLimit = 1 << 17
	// heapLimit bounds the entries that are kept only to ask for their attributes.
	heapLimit = 64 << 20
	// Names that are absent from a folder are answered only if it has so many entries, or a loader asks. Its files are then no results that nodes exchange.
	bulkEntries = 256
	// relistAfter is the least time between two listings of a folder that the job cannot be given.
	relistAfter = time.Minute
	// progressEvery is how often the job is told that a long listing, which it will be given, is still being made.
	progressEvery = 100 * time.Millisecond
)

var errNotStill = errors.New("the folder may be changing")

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
	// Listing, unless nil, is told when the reading of a folder begins, and its result when that ends.
	Listing func(folder *source.File) (done func(error))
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
	tour  tour
	// onHeap is the bytes of the entries that are not in the arena.
	onHeap int
	// lookedInto counts the folders in which the job has asked for the attributes of several files.
	lookedInto int
	// lastOrder is the one that it last did that in.
	lastOrder int
	// stretches wait for the goroutines that lookers counts.
	stretches []stretch
	lookers   int
}

// reason is why a folder is listed.
type reason int

const (
	// forNames needs the entries, whether or not the job can be given them. The others are of use only if it can.
	forNames reason = iota
	forAbsences
	forRanks
	forProfile
)

// folder is what is known of one. Lister.mu guards it.
type folder struct {
	path string
	// listing is closed when the one that is under way ends, and is nil if none is.
	listing chan struct{}
	// entries, and the subfolders among them, are as of listedAt. A job may be given them until trustedUntil.
	entries                entries
	below                  *subfolders
	place                  int64 // in the arena, or 0
	listedAt, trustedUntil int64
	// slot is the one that gives it to the job, or nil.
	slot *protocol.Slot
	// declinedAt is when it was found to be of no use to list.
	declinedAt int64
	// restUntil keeps a slow folder from being listed all the time.
	restUntil  int64
	generation uint32
	opened     bool
	attributes *attributes // nil until the job looks at a file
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
				l.opened(event.Text, uint64(event.A), event.B != 0)
			} else if folder := path.Dir(event.Text); l.remote(folder) {
				l.looked(l.spelling(folder, event.A), path.Base(event.Text), event.A)
			}
		case <-l.ctx.Done():
			return
		}
	}
}

// spelling is the name under which to keep a folder that the job has looked in. A miss will be answered by the job's own,
// and a walk knows it without links.
func (l *Lister) spelling(name string, how int64) string {
	if how&protocol.Missed == 0 {
		if place, err := l.options.Source.Locate(name + "/-"); err == nil {
			return path.Dir(place.Real)
		}
	}
	return name
}

// remote takes a folder below one that the job has opened for remote too, which saves a request for each.
func (l *Lister) remote(name string) bool {
	remote, _ := l.locate(name)
	return remote
}

// locate also reports whether the answer holds for the folder's whole mount.
func (l *Lister) locate(name string) (remote, sure bool) {
	if name == "/" || l.options.Ignored(name) {
		return false, false
	}
	l.mu.Lock()
	seen := l.known[name] != nil || l.known[path.Dir(name)] != nil
	l.mu.Unlock()
	if seen {
		return true, false
	}
	place, err := l.options.Source.Locate(name + "/-")
	return err == nil && place.Mount.Kind() == host.Remote, err == nil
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
	l.known, l.onHeap = kept, 0
}

// Prepare lists a folder that the job is expected to open, and returns when that is done.
func (l *Lister) Prepare(name string) {
	if !l.remote(name) {
		return
	}
	l.mu.Lock()
	f := l.folder(name)
	l.start(f, forProfile)
	done := f.listing
	l.mu.Unlock()
	if done != nil {
		<-done
	}
}

// share answers a rank that waits to be given a folder's listing, so that the others need make none. It needs l.mu.
func (l *Lister) share(f *folder) {
	slot := protocol.Slot{State: protocol.Source, Checked: protocol.Now()}
	if l.start(f, forRanks); f.listing != nil {
		return
	}
	if f.slot != nil && slot.Checked < f.trustedUntil && f.generation == l.board.Generation.Load() {
		slot = *f.slot // it has been overwritten on the board
	}
	l.options.Publish(l.board.KeyOf(f.path+"/"), slot)
}

// due reports whether a folder has no listing that is still of use. It needs l.mu.
func (l *Lister) due(f *folder) bool {
	now := protocol.Now()
	if f.trustedUntil > f.listedAt {
		return f.listing == nil && now > f.restUntil && (now > f.trustedUntil || f.generation != l.board.Generation.Load())
	}
	return f.listing == nil && (f.listedAt == 0 || now-f.listedAt > int64(relistAfter))
}

// start lists a folder in the background if it is due. It needs l.mu.
func (l *Lister) start(f *folder, why reason) {
	if l.due(f) && (why == forNames || f.declinedAt == 0 || protocol.Now()-f.declinedAt > int64(relistAfter)) {
		f.listing = make(chan struct{})
		go l.list(f, why)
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

func (l *Lister) list(f *folder, why reason) {
	key, slot := l.board.KeyOf(f.path+"/"), protocol.Slot{State: protocol.Source}
	memory, noArena := l.arena() // from here on the job marks the folders that it changes
	var all entries
	var info source.File
	var trust time.Duration
	err := l.request(func() (err error) {
		slot.Generation, slot.Checked = l.board.Generation.Load(), protocol.Now()
		pending := protocol.Slot{State: protocol.Pending, Checked: slot.Checked, Serial: uint64(l.board.Incarnation.Load())}
		l.options.Publish(key, pending)
		// A folder that changes later has other times than these, which the job compares with its own descriptor's.
		if info, err = l.options.Source.Backend(f.path).Stat(l.ctx, f.path, func(source.Place) bool { return true }); err != nil {
			return err
		}
		// Even the mount's own cache is not to be filled long before the job would.
		if trust = l.trust(f.path, &info); why != forNames && trust == 0 || why == forProfile && l.timesAreMadeUp(f.path, &info) {
			return errNotStill
		}
		return l.options.Source.Limits().Request(l.ctx, info.Real, func() (err error) {
			if l.options.Listing != nil {
				done := l.options.Listing(&info)
				defer func() { done(err) }()
			}
			all, err = readEntries(l.ctx, f.path, func() {
				if now := protocol.Now(); trust > 0 && now-pending.Checked > int64(progressEvery) {
					pending.Checked, pending.Flags = now, protocol.Bulk
					l.options.Publish(key, pending)
				}
			})
			return err
		})
	})
	if (trust > leastTrust || trust > 0 && why == forRanks) && l.timesAreMadeUp(f.path, &info) && !l.holdsOldData(f.path, all) {
		if trust = leastTrust; why == forRanks {
			trust = time.Nanosecond // it serves only those who were waiting: with no walk behind it, it may be a folder of checkpoints
		}
	}
	place := int64(0)
	if err == nil && noArena == nil && trust > 0 && all.fitDirents() && info.Mount.Kind() == host.Remote {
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
	if f.place == 0 {
		l.onHeap -= len(f.entries)
	}
	if place == 0 && l.onHeap+len(all) > heapLimit {
		all = nil
	} else if place == 0 {
		l.onHeap += len(all)
	}
	if f.attributes != nil && !bytes.Equal(all, f.entries) {
		f.attributes = &attributes{looks: f.attributes.looks}
	}
	close(f.listing)
	if f.listing, f.entries, f.below, f.place, f.slot = nil, all, below, place, nil; place != 0 {
		f.slot = &slot
	}
	if errors.Is(err, errNotStill) {
		f.below, f.declinedAt = nil, slot.Checked
		return
	}
	f.restUntil = protocol.Now() + 10*(protocol.Now()-slot.Checked)
	f.listedAt, f.trustedUntil, f.generation = max(slot.Checked, 1), slot.Checked+int64(slot.Trust), slot.Generation
	l.lookIntoNext(f)
	if len(below.stored) > 0 {
		l.walkAhead()
	}
}
