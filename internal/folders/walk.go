package folders

import (
	"iter"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
)

const (
	// A walk earns a lead of leadFactor folders for each that it has opened, up to longestLead.
	leadFactor, longestLead = 4, 192
	// leastFit is the fit of an order that the last four or so folders have come in.
	leastFit = 3
)

// The orders in which programs go through a folder's subfolders.
const (
	byName = iota
	asStored
	reversed
	orders
)

// subfolders are a folder's, by name and in the mount's order.
type subfolders struct {
	stored []string
	sorted []int32 // places in stored
}

func subfoldersOf(all entries) *subfolders {
	s := &subfolders{}
	for name, kind := range all.all() {
		if kind == unix.DT_DIR {
			s.stored, s.sorted = append(s.stored, string(name)), append(s.sorted, int32(len(s.stored)))
		}
	}
	slices.SortFunc(s.sorted, func(a, b int32) int { return strings.Compare(s.stored[a], s.stored[b]) })
	return s
}

func (s *subfolders) at(place, order int) string {
	switch order {
	case byName:
		return s.stored[s.sorted[place]]
	case reversed:
		return s.stored[len(s.stored)-1-place]
	}
	return s.stored[place]
}

// placeOf returns -1 for a name that is not there.
func (s *subfolders) placeOf(name string, order int) int {
	place, found := slices.BinarySearchFunc(s.sorted, name, func(i int32, name string) int { return strings.Compare(s.stored[i], name) })
	switch {
	case !found:
		return -1
	case order == byName:
		return place
	case order == reversed:
		return len(s.stored) - 1 - int(s.sorted[place])
	}
	return int(s.sorted[place])
}

// walk follows a job that opens folder after folder, depth first.
type walk struct {
	// at is the latest folder. Root is the highest that the walk has opened, and depth that of the deepest.
	at, root string
	depth    int
	// steps counts the folders that it has opened below the root, and fit how well each order has lately told which.
	steps int
	fit   [orders]float32
	// lastBelow is the subfolder that was opened last, by its parent.
	lastBelow map[string]string
	// aheadAt is the step at which the folders ahead were last gone through.
	aheadAt int
}

func depthOf(name string) int { return strings.Count(name, "/") }

// opened takes a folder that the job has begun to list. It is on the device, and has no link in its path.
// A process that awaits a listing must be answered.
func (l *Lister) opened(name string, device uint64, awaited bool) {
	if remote, sure := l.locate(name); !remote {
		if sure {
			l.options.Publish(l.board.DeviceKey(device), protocol.Slot{State: protocol.Local, Checked: protocol.Now()})
		}
		if awaited {
			l.options.Publish(l.board.KeyOf(name+"/"), protocol.Slot{State: protocol.Source, Checked: protocol.Now()})
		}
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	f, parent, w := l.folder(name), l.known[path.Dir(name)], &l.walk
	if awaited {
		l.share(f)
	}
	if f.opened {
		return // by another rank, or again
	}
	if f.opened = true; parent == nil || !parent.opened {
		return
	}
	if w.root == "" || !strings.HasPrefix(name, w.root+"/") {
		*w = walk{root: parent.path, lastBelow: map[string]string{}}
		for above := l.known[path.Dir(w.root)]; above != nil && above.opened; above = l.known[path.Dir(w.root)] {
			w.root = above.path
		}
	}
	before, again := w.lastBelow[parent.path]
	if len(w.lastBelow) >= knownLimit {
		clear(w.lastBelow)
	}
	w.lastBelow[parent.path], w.at, w.depth = path.Base(name), name, max(w.depth, depthOf(name))
	// Only a second subfolder of one folder shows a walk: a job may go down to the one folder that it wants.
	if w.steps > 0 || again {
		w.steps++
	}
	for order := range orders {
		if w.fit[order] *= 0.9; again && parent.below != nil && parent.below.placeOf(path.Base(name), order) == parent.below.placeOf(before, order)+1 {
			w.fit[order]++
		}
	}
	if w.steps < longestLead || w.steps-w.aheadAt >= 16 {
		l.walkAhead()
	}
}

// walkAhead lists the folders that the walk will come to next, as far as the listings so far tell. It needs l.mu.
func (l *Lister) walkAhead() {
	w := &l.walk
	w.aheadAt = w.steps
	left := min(leadFactor*w.steps, longestLead)
	// Imports go from package to package in no order.
	if left == 0 || protocol.NotData(w.at+"/") && slices.Max(w.fit[:]) < leastFit {
		return
	}
	for name := w.at; len(name) >= len(w.root); name = path.Dir(name) {
		if f := l.folder(name); f.below == nil && depthOf(name) < w.depth {
			l.start(f, forNames)
		}
	}
	for f := range l.after(w.at, slices.Index(w.fit[:], slices.Max(w.fit[:]))) {
		if !f.opened && f.listedAt == 0 {
			l.start(f, forNames)
		}
		if left--; left == 0 {
			return
		}
	}
}

// after yields the folders that follow one in the walk's tree, depth first, as far as the listings so far tell. It needs l.mu.
func (l *Lister) after(at string, order int) iter.Seq[*folder] {
	w := &l.walk
	return func(yield func(*folder) bool) {
		var visit func(f *folder, from int) bool
		visit = func(f *folder, from int) bool {
			for place := from; f.below != nil && depthOf(f.path) < w.depth && place < len(f.below.stored); place++ {
				next := f.path + "/" + f.below.at(place, order)
				if protocol.ValidPath(next+"/-") && !l.options.Ignored(next) && (!yield(l.folder(next)) || !visit(l.folder(next), 0)) {
					return false
				}
			}
			return true
		}
		for name, below := at, ""; w.root != "" && len(name) >= len(w.root); name, below = path.Dir(name), path.Base(name) {
			if f := l.folder(name); f.below != nil && !visit(f, f.below.placeOf(below, order)+1) {
				return
			}
		}
	}
}
