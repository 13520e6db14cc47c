package folders

import (
	"bytes"
	"slices"
	"strings"

	"gofetch/internal/protocol"
)

const (
	// After leastLooks slow looks at files in one folder, each that keeps to an order earns early looks at lookFactor more.
	leastLooks, lookFactor = 3, 32
	// A look keeps to the order if it is within longestStep names of the last, or of the end of the early ones.
	longestStep = 16
	// A job that has waited for one in unorderedShare of a folder's files, in whatever order, is taken to want them all.
	unorderedShare, leastUnordered = 8, 32
	// Once the job has looked into so many folders, those ahead of its walk get that credit at once.
	habitAfter = 2
)

// attributes is the state of asking early for those of a folder's files.
type attributes struct {
	// strays counts the looks that kept to no order.
	looks, strays int
	// early says that the first were asked for before the job came to the folder.
	early   bool
	cursors [asStored + 1]cursor
}

// cursor follows looks through one order of a folder's entries.
type cursor struct {
	offsets []int32
	// The job last waited for the entry at `at`, and next is the first that has not been asked for.
	at, next int
	// kept says that the look before kept to the order too.
	kept bool
}

// looked takes a stat that the job waited for.
func (l *Lister) looked(name, base string, how int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.folder(name)
	if how&protocol.Missed != 0 {
		l.start(f, forAbsences)
		return
	}
	// A walk looks at subfolders, whether or not it wants files.
	ofFile := l.known[name+"/"+base] == nil && (f.below == nil || f.below.placeOf(base, byName) < 0)
	if ofFile {
		l.followTour(f)
	}
	a := f.looks()
	if a.looks++; a.looks < leastLooks {
		return
	} else if a.looks == leastLooks && ofFile {
		l.lookedInto++
	}
	if f.entries == nil {
		l.start(f, forNames)
		return
	}
	a.index(f.entries)
	sorted, stored := &a.cursors[byName], &a.cursors[asStored]
	place, found := slices.BinarySearchFunc(sorted.offsets, []byte(base), func(at int32, name []byte) int { return bytes.Compare(f.entries.nameAt(at), name) })
	if !found {
		return
	}
	storedPlace, _ := slices.BinarySearch(stored.offsets, sorted.offsets[place])
	switch inSorted, inStored := sorted.follow(place), stored.follow(storedPlace); {
	case inSorted:
		l.lastOrder = byName
		l.lookAhead(f, sorted, lookFactor)
	case inStored:
		l.lastOrder = asStored
		l.lookAhead(f, stored, lookFactor)
	default:
		if a.strays++; a.strays == max(len(stored.offsets)/unorderedShare, leastUnordered) {
			l.lookAhead(f, &cursor{offsets: stored.offsets}, len(stored.offsets))
		}
	}
}

func (f *folder) looks() *attributes {
	if f.attributes == nil {
		f.attributes = &attributes{}
	}
	return f.attributes
}

func (a *attributes) index(all entries) {
	if a.cursors[asStored].offsets != nil {
		return
	}
	stored := all.offsets()
	sorted := slices.Clone(stored)
	slices.SortFunc(sorted, func(x, y int32) int { return bytes.Compare(all.nameAt(x), all.nameAt(y)) })
	a.cursors[byName].offsets, a.cursors[asStored].offsets = sorted, stored
}

// follow reports whether this look and the one before have kept to the order. Threads and ranks may be a little out of step.
func (c *cursor) follow(place int) bool {
	near := func(to int) bool { return max(place-to, to-place) <= longestStep }
	keeps, kept := near(c.at) || near(c.next) || c.kept && place > c.at && place < c.next, c.kept
	if c.at, c.kept = place, keeps; !keeps || c.next <= place {
		c.next = place + 1
	}
	return keeps && kept
}

// lookIntoNext asks for the first attributes of a folder that a walk has yet to come to, if it has wanted those of others. It needs l.mu.
func (l *Lister) lookIntoNext(f *folder) {
	if l.lookedInto >= habitAfter && !f.opened {
		l.lookInto(f)
	}
}

// lookInto asks for a folder's first attributes, unless any have been, and returns how many. It needs l.mu.
func (l *Lister) lookInto(f *folder) int {
	if f.attributes != nil || f.entries == nil {
		return 0
	}
	f.looks().index(f.entries)
	c := &f.attributes.cursors[l.lastOrder]
	c.kept, f.attributes.early = true, true
	l.lookAhead(f, c, lookFactor)
	return c.next
}

// tour follows a job that has walked a tree, and then goes through it again for its files' attributes.
type tour struct {
	// at is the latest folder in which it waited, and edge the last that was looked into ahead of it.
	at, edge string
	// streak counts the folders in a row that came in the order.
	streak, order int
}

// followTour takes a folder in which the job has waited for a look. It needs l.mu.
func (l *Lister) followTour(f *folder) {
	t := &l.tour
	if f.path == t.at || !f.opened || l.walk.at == f.path || !strings.HasPrefix(f.path, l.walk.root+"/") {
		return
	}
	early := f.attributes != nil && f.attributes.early
	switch {
	case early, l.comesSoon(f, t.at, t.order), l.comesSoon(f, t.edge, t.order):
		t.streak++
	case l.comesSoon(f, t.at, byName+asStored-t.order):
		t.streak, t.order = 1, byName+asStored-t.order
	default:
		t.streak = 0
	}
	if t.at = f.path; !early || t.edge == "" {
		t.edge = f.path
	}
	if t.streak < habitAfter {
		return
	}
	left := 2 * lookFactor
	for next := range l.after(t.edge, t.order) {
		if !next.opened || left <= 0 {
			return
		}
		t.edge, left = next.path, left-max(l.lookInto(next), 1)
	}
}

// comesSoon reports whether a folder is one of the few after another. It needs l.mu.
func (l *Lister) comesSoon(f *folder, before string, order int) bool {
	left := longestStep / 4
	for next := range l.after(before, order) {
		if left--; next == f || left == 0 {
			return next == f
		}
	}
	return false
}

// stretch is files of one folder whose attributes have yet to be asked for.
type stretch struct {
	folder  string
	entries entries
	offsets []int32
}

// lookAhead asks for the attributes of so many more of a folder's files. It needs l.mu.
func (l *Lister) lookAhead(f *folder, c *cursor, count int) {
	offsets := c.offsets[c.next:min(c.next+count, len(c.offsets))]
	if c.next += len(offsets); len(offsets) > 0 {
		l.stretches = append(l.stretches, stretch{f.path, f.entries, offsets})
	}
	for range min(len(offsets), atOnce-l.lookers) {
		l.lookers++
		go func() {
			for name := l.nextLook(); name != ""; name = l.nextLook() {
				l.Look(name)
			}
		}()
	}
}

// nextLook returns "" to a goroutine that is to end. A long stretch takes turns with the others.
func (l *Lister) nextLook() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.stretches) == 0 || l.ctx.Err() != nil {
		l.stretches = nil
		l.lookers--
		return ""
	}
	s := &l.stretches[0]
	name := s.folder + "/" + string(s.entries.nameAt(s.offsets[0]))
	if s.offsets = s.offsets[1:]; len(s.offsets) == 0 {
		l.stretches = l.stretches[1:]
	} else if len(s.offsets)%lookFactor == 0 {
		l.stretches = append(l.stretches[1:], *s)
	}
	return name
}

// Look asks for a file's attributes, so that the kernel has them when the job does.
func (l *Lister) Look(name string) {
	_ = l.request(func() error { // the job will meet an error for itself
		_, err := l.options.Source.Backend(name).Stat(l.ctx, name, nil)
		return err
	})
}
