package predict

import (
	"path"
	"slices"
	"strings"
)

const (
	// leapLimit is how far on in a listing a read may be and still follow it, as in a pool of threads.
	leapLimit = 64
	// moveLimit bounds the search for the next file among other entries.
	moveLimit = 256
	// suffixMemory is how many reads later a suffix is still expected.
	suffixMemory = 64
)

// walker follows a program that goes through folders in order.
type walker struct {
	catalog *catalog
	list    func(folder string) *Listing

	last  string
	reads int
	// suffixes are those of the latest files, each with the number of its last read. A folder may have one transcript for many recordings.
	suffixes [periodLimit]struct {
		text   string
		readAt int
	}
	// root holds the files that were read in a row. The walk stays inside it, so that the end of a
	// dataset does not lead into its neighbours.
	root string
	// Programs often sort the folders, and take each one's files as they come.
	files, folders habit
	crossed        [2]string // the last two folders, until their parent's listing has come
	chance         float32   // that the stream follows a listing, or 0

	imagined string // the file that the walk has just passed
}

func (w *walker) read(s *step) {
	if s.Length > 0 || s.Path == w.last {
		return
	}
	folder, name := path.Split(s.Path)
	lastFolder, lastName := path.Split(w.last)
	familiar := w.wants(name)
	w.last = s.Path
	w.reads++
	w.rememberSuffix(path.Ext(name))
	if folder != lastFolder {
		if w.root == "" || w.chance == 0 || !familiar {
			w.root = folder
		}
		for !strings.HasPrefix(folder, w.root) {
			w.root, _ = split(w.root)
		}
		if w.chance > 0 {
			w.crossed = [2]string{lastFolder, folder}
		}
		if w.chance /= 2; w.chance < ruleChance/4 {
			w.chance = 0
		}
		return
	}
	w.chance = 0
	listing := w.list(folder)
	if listing == nil {
		return
	}
	if leap := w.files.see(listing, lastName, name); leap > periodLimit {
		w.chance = ruleChance / 2
	} else if leap > 0 {
		w.chance = ruleChance
	}
}

// wants reports whether the stream has lately read a file with the name's suffix.
func (w *walker) wants(name string) bool {
	for _, s := range w.suffixes {
		if s.readAt > 0 && w.reads-s.readAt < suffixMemory && s.text == path.Ext(name) {
			return true
		}
	}
	return false
}

func (w *walker) rememberSuffix(suffix string) {
	oldest := &w.suffixes[0]
	for i := range w.suffixes {
		if s := &w.suffixes[i]; s.text == suffix && s.readAt > 0 {
			oldest = s
			break
		} else if s.readAt < oldest.readAt {
			oldest = s
		}
	}
	oldest.text, oldest.readAt = suffix, w.reads
}

// habit is the sorting that a stream follows.
type habit struct {
	fit  [sortings]float32 // how well each has lately matched
	best int
}

// see takes in a move between two entries, and returns how far it leaps in the best sorting, or 0.
func (h *habit) see(listing *Listing, before, now string) int {
	var leaps [sortings]int
	for sorting := range sortings {
		from, knownFrom := listing.placeOf(before, sorting)
		to, knownTo := listing.placeOf(now, sorting)
		if h.fit[sorting] *= 0.9; knownFrom && knownTo && to > from && to-from <= leapLimit {
			leaps[sorting] = to - from
			h.fit[sorting] += 1 + 1/float32(to-from)
		}
	}
	h.best = slices.Index(h.fit[:], slices.Max(h.fit[:]))
	return leaps[h.best]
}

// seeCrossing reports whether the last move between folders has been learned from.
func (w *walker) seeCrossing() bool {
	from, to := w.crossed[0], w.crossed[1]
	if from == "" {
		return true
	}
	parent := from
	for !strings.HasPrefix(to, parent) {
		parent, _ = split(parent)
	}
	listing := w.list(parent)
	if listing == nil {
		return false
	}
	below := func(folder string) string {
		return folder[len(parent):][:strings.IndexByte(folder[len(parent):], '/')+1]
	}
	w.folders.see(listing, below(from), below(to))
	w.crossed[0] = ""
	return true
}

// split is path.Split for which a folder's final slash is part of its name.
func split(entry string) (folder, name string) {
	at := strings.LastIndexByte(entry[:max(len(entry)-1, 0)], '/') + 1
	return entry[:at], entry[at:]
}

func (w *walker) rewind() { w.imagined = w.last }

func (w *walker) next() (ID, float32) {
	if w.chance == 0 || !w.seeCrossing() {
		return 0, 0
	}
	folder, name := split(w.imagined)
	for range moveLimit {
		if !strings.HasPrefix(folder, w.root) {
			break
		}
		listing, place := w.list(folder), -1
		if listing == nil {
			break
		}
		sorting := w.files.best
		if strings.HasSuffix(name, "/") || name == "" && listing.Len() > 0 && strings.HasSuffix(listing.at(0, sorting), "/") {
			sorting = w.folders.best
		}
		if name != "" {
			var found bool
			if place, found = listing.placeOf(name, sorting); !found {
				break
			}
		}
		if place+1 == listing.Len() {
			if folder, name = split(folder); folder == "" {
				break
			}
		} else if name = listing.at(place+1, sorting); strings.HasSuffix(name, "/") {
			folder, name = folder+name, ""
		} else if w.imagined = folder + name; w.wants(name) {
			return w.catalog.id(Item{Path: w.imagined}), w.chance
		}
	}
	return 0, 0
}
