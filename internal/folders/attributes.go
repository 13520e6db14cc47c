package folders

import (
	"bytes"
	"slices"
	"sync/atomic"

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
	cursors       [asStored + 1]cursor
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
	a := f.looks()
	if a.looks++; a.looks < leastLooks {
		return
	} else if a.looks == leastLooks {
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
	if l.lookedInto >= habitAfter && !f.opened && f.attributes == nil && f.entries != nil {
		f.looks().index(f.entries)
		c := &f.attributes.cursors[l.lastOrder]
		c.kept = true
		l.lookAhead(f, c, lookFactor)
	}
}

// lookAhead asks for the attributes of so many more of a folder's files. It needs l.mu.
func (l *Lister) lookAhead(f *folder, c *cursor, count int) {
	all, offsets := f.entries, c.offsets[c.next:min(c.next+count, len(c.offsets))]
	c.next += len(offsets)
	var taken atomic.Int64
	for range min(len(offsets), atOnce/2) {
		go func() {
			for i := taken.Add(1) - 1; i < int64(len(offsets)) && l.ctx.Err() == nil; i = taken.Add(1) - 1 {
				l.Look(f.path + "/" + string(all.nameAt(offsets[i])))
			}
		}()
	}
}

// Look asks for a file's attributes, so that the kernel has them when the job does.
func (l *Lister) Look(name string) {
	_ = l.request(func() error { // the job will meet an error for itself
		_, err := l.options.Source.Backend(name).Stat(l.ctx, name, nil)
		return err
	})
}
