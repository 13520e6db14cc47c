package folders

import (
	"bytes"
	"slices"
	"sync/atomic"

	"gofetch/internal/protocol"
)

const (
	// After leastLooks slow looks at files in one folder, each earns early looks at lookFactor more.
	leastLooks, lookFactor = 3, 32
	// Once the job has looked into so many folders, those ahead of its walk get that credit at once.
	habitAfter = 2
)

// attributes is the state of asking early for those of a folder's files.
type attributes struct {
	looks, credit int
	// names are in the job's order, and next is the first that has not been asked for.
	names      [][]byte
	next       int
	last       string
	descending bool // the job has been seen to go to a name that sorts earlier
}

// looked takes a stat that the job waited for.
func (l *Lister) looked(name, base string, how int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.folder(name)
	if how&protocol.Missed != 0 {
		l.start(f)
		return
	}
	a := &f.attributes
	if base < a.last && !a.descending {
		a.descending, a.names = true, nil
	}
	if a.last, a.looks = base, a.looks+1; a.looks < leastLooks {
		return
	} else if a.looks == leastLooks {
		l.lookedInto++
	}
	if a.credit += lookFactor; f.listedAt == 0 {
		l.start(f)
	}
	l.lookAhead(f)
}

// lookAhead asks for attributes as far as the folder's credit goes. It needs l.mu.
func (l *Lister) lookAhead(f *folder) {
	a := &f.attributes
	if a.looks == 0 && l.lookedInto >= habitAfter && !f.opened && a.names == nil {
		a.credit = lookFactor
	}
	if a.credit == 0 || f.entries == nil {
		return
	}
	if a.names == nil {
		for name := range f.entries.all() {
			a.names = append(a.names, name)
		}
		if !a.descending {
			slices.SortFunc(a.names, bytes.Compare)
		}
		a.next = slices.IndexFunc(a.names, func(name []byte) bool { return string(name) == a.last }) + 1
	}
	names := a.names[a.next:min(a.next+a.credit, len(a.names))]
	a.next, a.credit = a.next+len(names), 0
	var taken atomic.Int64
	for range min(len(names), atOnce/3) {
		go func() {
			for i := taken.Add(1) - 1; i < int64(len(names)); i = taken.Add(1) - 1 {
				l.Look(f.path + "/" + string(names[i]))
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
