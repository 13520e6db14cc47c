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
	// Once the job has looked into so many folders, those ahead of its walk get that credit at once.
	habitAfter = 2
)

// attributes is the state of asking early for those of a folder's files.
type attributes struct {
	looks, credit int
	// names are in the job's order. It last waited for the one before at, and next is the first that has not been asked for.
	names      [][]byte
	at, next   int
	strays     int // looks in a row that did not keep to the order
	last       string
	descending bool // the job has been seen to go to a name that sorts earlier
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
	a := &f.attributes
	if base < a.last && !a.descending {
		a.descending, a.names = true, nil
	}
	if a.last, a.looks = base, a.looks+1; a.looks < leastLooks {
		return
	} else if a.looks == leastLooks {
		l.lookedInto++
	}
	switch {
	case f.listedAt == 0:
		l.start(f, forNames)
	case a.strays < longestStep:
		a.sort(f.entries)
		a.follow(base)
		l.lookAhead(f)
	}
}

func (a *attributes) sort(all entries) {
	if a.names != nil {
		return
	}
	for name := range all.all() {
		a.names = append(a.names, name)
	}
	if a.at, a.next = 0, 0; !a.descending {
		slices.SortFunc(a.names, bytes.Compare)
	}
}

func (a *attributes) follow(base string) {
	named := func(name []byte) bool { return string(name) == base }
	step := slices.IndexFunc(a.names[a.at:min(a.next+longestStep, len(a.names))], named)
	if step >= 0 && (step < longestStep || a.at+step >= a.next-longestStep) {
		a.at, a.strays, a.credit = a.at+step+1, 0, a.credit+lookFactor
		a.next = max(a.next, a.at)
	} else if place := slices.IndexFunc(a.names, named); place >= a.next || place >= 0 && a.next == a.at {
		a.at, a.next, a.strays = place+1, place+1, a.strays+1
	} else {
		a.strays++
	}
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
	a.sort(f.entries)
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
