package predict

import (
	"path"
	"slices"
	"strings"
	"sync"
)

const (
	// A text file is looked into once the job has read manifestAfter other files since, and only so many in a run.
	manifestAfter, manifestLimit = 6, 8
	// ManifestSize is the size of the largest that is looked into.
	ManifestSize = 32 << 20
	// wordLimit bounds the words of all manifests, which take about 120 bytes each.
	wordLimit = 1 << 21
	// wordLeap is how many words on a read may be and still follow a manifest.
	wordLeap = 1024
)

var manifestSuffixes = []string{".txt", ".csv", ".tsv", ".json", ".jsonl", ".lst", ".list", ".scp"}

// word is a run of a manifest's text between separators.
type word struct {
	text   string
	column int32
}

// Manifest is a text that may name files. Its format does not matter.
type Manifest struct {
	words  []word
	byStem map[string][]int32
}

func stemOf(name string) string { return strings.TrimSuffix(path.Base(name), path.Ext(name)) }

// NewManifest cuts a text at the characters that separate fields in lists, tables and JSON.
// It keeps at most so many words, and no fractions.
func NewManifest(text string, most int) *Manifest {
	m := &Manifest{byStem: map[string][]int32{}}
	for line := range strings.Lines(text) {
		column := int32(0)
		for field := range strings.FieldsFuncSeq(line, func(c rune) bool { return strings.ContainsRune(" \t\r\n,;|\"'[]{}", c) }) {
			if field = strings.TrimPrefix(field, "./"); len(m.words) < most && (!strings.Contains(field, ".") || strings.Trim(field, "0123456789.e-") != "") {
				m.byStem[stemOf(field)] = append(m.byStem[stemOf(field)], int32(len(m.words)))
				m.words, column = append(m.words, word{field, column}), column+1
			}
		}
	}
	return m
}

// alike reports whether two words seem to be the same field of two records.
func (w word) alike(other word) bool {
	suffix := path.Ext(w.text)
	return suffix == path.Ext(other.text) && strings.Count(w.text, "/") == strings.Count(other.text, "/") && (suffix != "" || w.column == other.column)
}

// find returns the place of the word that names a path: the first from the given place on, or else the first of all.
func (m *Manifest) find(name string, from int32) (place int32, found bool) {
	places := m.byStem[stemOf(name)]
	after, _ := slices.BinarySearch(places, from)
	for i := range min(len(places), wordLeap) {
		place = places[(after+i)%len(places)]
		if text := m.words[place].text; strings.Contains(name, text) || strings.Contains(name, strings.TrimSuffix(text, path.Ext(text))) || len(places) == 1 {
			return place, true
		}
	}
	return 0, false
}

// manifests are the text files that the job has read before others. All streams share them.
type manifests struct {
	// load returns a file's text, or "" if that cannot be had.
	load     func(path string) string
	reads    int
	waiting  map[string]int // by path, the count of reads at its own
	families map[string]bool
	tried    int

	mu     sync.Mutex
	loaded []*Manifest
}

// saw takes each of the job's reads once. Only the first text file of a folder is a candidate, since the others are labels.
func (ms *manifests) saw(name string) {
	ms.reads++
	family := path.Dir(name) + "/" + path.Ext(name)
	if slices.Contains(manifestSuffixes, path.Ext(name)) && ms.tried+len(ms.waiting) < manifestLimit {
		if !ms.families[family] || len(ms.waiting) == 0 && ms.reads < manifestAfter {
			ms.families[family], ms.waiting[name] = true, ms.reads
		}
	}
	latest := stemOf(name)
	for name, at := range ms.waiting {
		if ms.reads-at >= manifestAfter {
			delete(ms.waiting, name)
			ms.tried++
			go ms.add(name, latest)
		}
	}
}

// add keeps a text only if it names the stem of a file that the job has read since.
func (ms *manifests) add(name, stem string) {
	text, room := ms.load(name), wordLimit
	for _, m := range ms.all() {
		room -= len(m.words)
	}
	if !strings.Contains(text, stem) {
		return
	}
	if m := NewManifest(text, room); len(m.words) >= 4*manifestAfter && m.byStem[stem] != nil {
		ms.mu.Lock()
		defer ms.mu.Unlock()
		ms.loaded = append(ms.loaded, m)
	}
}

func (ms *manifests) all() []*Manifest {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.loaded
}

// spelling makes a path of a manifest's word. A sample has one for each of its files.
type spelling struct {
	before, after string
	part          int // which of a word's parts
	usedAt        int
}

// parts are a word, the same without its suffix, and without its folders too.
func (w word) parts() [3]string {
	return [3]string{w.text, strings.TrimSuffix(w.text, path.Ext(w.text)), stemOf(w.text)}
}

// lister follows a program that reads files in the order in which a manifest names them.
type lister struct {
	catalog   *catalog
	manifests *manifests

	manifest  *Manifest
	place     int32
	follows   bool
	reads     int
	spellings []spelling // in the order of their last use

	imagined int32
	turn     int
}

func (l *lister) read(s *step) {
	if s.Length > 0 {
		return
	}
	l.reads++
	for _, m := range l.manifests.all() {
		place, found := m.find(s.Path, l.place)
		if !found || m != l.manifest && l.follows {
			continue
		}
		if m != l.manifest {
			l.imagined = place
		}
		if m != l.manifest || place != l.place {
			l.follows = m == l.manifest && place > l.place && place-l.place <= wordLeap
		}
		l.manifest, l.place = m, place
		for part, text := range m.words[place].parts() {
			if at := strings.LastIndex(s.Path, text); at >= 0 {
				l.spell(spelling{s.Path[:at], s.Path[at+len(text):], part, l.reads})
				break
			}
		}
		return
	}
	l.follows = l.follows && len(l.spellings) > 0 && l.reads-l.spellings[len(l.spellings)-1].usedAt < periodLimit
}

func (l *lister) spell(s spelling) {
	l.spellings = append(slices.DeleteFunc(l.spellings, func(old spelling) bool {
		return old.before == s.before && old.after == s.after || l.reads-old.usedAt > 2*periodLimit
	}), s)
}

func (l *lister) rewind() { l.imagined, l.turn = l.place, 0 }

func (l *lister) next() (ID, float32) {
	if !l.follows || len(l.spellings) == 0 {
		return 0, 0
	}
	words := l.manifest.words
	if l.turn%len(l.spellings) == 0 {
		ahead := words[l.imagined+1 : min(int(l.imagined)+1+wordLeap, len(words))]
		leap := slices.IndexFunc(ahead, words[l.place].alike)
		if leap < 0 {
			return 0, 0
		}
		l.imagined += int32(leap) + 1
	}
	s := l.spellings[l.turn%len(l.spellings)]
	l.turn++
	return l.catalog.id(Item{Path: s.before + words[l.imagined].parts()[s.part] + s.after}), ruleChance
}
