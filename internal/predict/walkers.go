package predict

import (
	"path"
	"slices"
)

// walkers follows a program that goes through several folders side by side, as through images and their labels.
// Each such folder has a walker of its own, so a file that only some samples have does no harm.
type walkers struct {
	// recent holds the one that was read from last at its end.
	recent []*strand
	reads  int
	turn   int
}

type strand struct {
	walker
	readAt int
	// interleaved says that the program has come back to it from another.
	interleaved bool
	// streak counts the reads in a row that were next in its folder.
	streak int
}

func newWalkers(c *catalog, list func(string) *Listing) *walkers {
	return &walkers{recent: []*strand{{walker: walker{catalog: c, list: list}}}}
}

func (w *walkers) read(s *step) {
	if s.Length > 0 {
		return
	}
	latest := len(w.recent) - 1
	at := slices.IndexFunc(w.recent, func(x *strand) bool { return path.Dir(x.last) == path.Dir(s.Path) })
	var next *strand
	returned := at >= 0 && at != latest
	if at >= 0 {
		next = w.recent[at]
		next.interleaved = next.interleaved || returned
		w.recent = slices.Delete(w.recent, at, at+1)
	} else {
		// It goes on from the latest strand of its kind, which is kept in case that is not over.
		at = latest
		for i, x := range w.recent {
			if path.Ext(x.last) == path.Ext(s.Path) {
				at = i
			}
		}
		next = new(*w.recent[at])
		w.recent[at].interleaved = false
		w.recent = w.recent[max(len(w.recent)-periodLimit, 0):]
	}
	w.reads++
	next.read(s)
	if next.streak++; next.chance < ruleChance {
		next.streak = 0
	}
	// A program that goes from folder to folder at random comes back a little further on now and then.
	if returned && next.streak < 2 {
		next.chance = 0
	}
	next.readAt, w.recent = w.reads, append(w.recent, next)
}

func (w *walkers) active(i int) bool {
	x := w.recent[i]
	return i == len(w.recent)-1 || x.interleaved && x.chance > 0 && w.reads-x.readAt <= 4*periodLimit
}

func (w *walkers) rewind() {
	w.turn = 0
	for _, x := range w.recent {
		x.rewind()
	}
}

// next takes the strands in turn, starting with the one that has waited longest.
func (w *walkers) next() (ID, float32) {
	for range w.recent {
		i := w.turn % len(w.recent)
		if w.turn++; w.active(i) {
			if id, chance := w.recent[i].next(); id != 0 {
				return id, chance
			}
		}
	}
	return 0, 0
}
