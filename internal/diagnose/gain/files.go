package gain

import (
	"hash/fnv"
	"time"
)

// mostFiles bounds the records of files. Past it, a share of them is followed, and each stands for several.
const mostFiles = 1 << 16

// file is what is known of one path.
type file struct {
	// What the engine found and did: spared counts the round trips of its look at the file, and inPlace counts the bytes that it loaded there.
	source        *Source
	size, inPlace float64
	sized         bool
	spared        int32
	listedAt      time.Duration
	listedFor     int32 // the last process to read that listing
	reason        Reason
	// ordinary says that it is on a fast disk, and was only looked at in case it had a copy.
	ordinary bool

	// fromCopy says how its last open was answered.
	fromCopy bool

	// What a plain run would have in its kernel.
	lookedUpAt time.Duration
	pages      [2]pages

	// Of a large file: the bytes used and served, and how many runs its first samples made.
	large               bool
	used, served        float64
	samples, sampleRuns float64
}

// files is the state of a plain run's caches.
type files struct {
	byKey map[uint64]*file
	// A small file is followed if its key has this many zeros at its end.
	zeros int
	// loaded is all that a plain run would have brought into its page cache, which holds memory.
	loaded, memory float64
	mappingsServed bool
	datasets       map[datasetKey]*Dataset
}

func newFiles() files {
	return files{byKey: map[uint64]*file{}, datasets: map[datasetKey]*Dataset{}, memory: 1 << 60}
}

func keyOf(path string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(path)) // never fails
	return h.Sum64() * 0x9e3779b97f4a7c15 >> 16
}

// file returns a path's record and the number of files that it stands for, or nil if it is not followed.
func (s *files) file(path string, large bool) (*file, float64) {
	key := keyOf(path)
	f := s.byKey[key]
	if f == nil && (large || key&(1<<s.zeros-1) == 0) {
		if len(s.byKey) >= mostFiles {
			s.thin()
		}
		f = &file{}
		s.byKey[key] = f
	}
	if f != nil && (large || f.large) {
		f.large = true
		return f, 1
	}
	if key&(1<<s.zeros-1) != 0 {
		return nil, 0
	}
	return f, float64(int64(1) << s.zeros)
}

// thin follows half as many small files. A large file that is dropped counts as new when it is next used.
func (s *files) thin() {
	large := 0
	for _, f := range s.byKey {
		if f.large {
			large++
		}
	}
	if large <= mostFiles/2 {
		s.zeros++
	}
	for key, f := range s.byKey {
		if f.large && large > mostFiles/4 {
			large--
			delete(s.byKey, key)
		} else if !f.large && key&(1<<s.zeros-1) != 0 {
			delete(s.byKey, key)
		}
	}
}

// LookedUp says that the engine has asked for a file's attributes, in so many round trips with those for its folders.
func (m *Model) LookedUp(path string, source *Source, size int64, roundTrips int32) {
	if f, _ := m.file(path, size > SmallFile); f != nil {
		f.source, f.size, f.sized, f.spared = source, float64(size), true, max(f.spared, roundTrips)
	}
}

// Listing says that the engine has begun to list a folder.
func (m *Model) Listing(path string, at time.Duration) {
	if f, _ := m.file(path, false); f != nil {
		f.listedAt, f.listedFor = at, 0
	}
}

// Knows reports whether the engine has looked at a file that may be data.
func (m *Model) Knows(path string) bool {
	f := m.byKey[keyOf(path)]
	return f != nil && f.sized && !f.ordinary
}

// Ordinary says whether the engine's look has shown a file to be none of its business.
func (m *Model) Ordinary(path string, ordinary bool) {
	if f := m.byKey[keyOf(path)]; f != nil {
		f.ordinary = ordinary
	}
}

// Brought says that the engine has read so many bytes of a file that it has looked up: for a copy, or to load them in place.
func (m *Model) Brought(path string, code bool, bytes int64, inPlace bool) {
	f, weight := m.file(path, false)
	if f == nil || f.source == nil {
		return
	}
	if inPlace {
		f.inPlace += float64(bytes)
	}
	m.dataset(&Call{Path: path, Source: f.source, Code: code}).FetchedBytes += weight * float64(bytes)
}

// Left says why the engine has left a file to the job, or with Unforeseen that it has not.
func (m *Model) Left(path string, reason Reason) {
	if f, _ := m.file(path, false); f != nil {
		f.reason = reason
	}
}
