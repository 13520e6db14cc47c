package predict

import (
	"hash/maphash"
	"math"
	"path"
)

// Item is something to read: a file, or with a Length, a range of it.
type Item struct {
	Path           string
	Offset, Length int64
}

// ID numbers the items that a Forecaster has met, from 1.
type ID uint32

// Past either limit, a Forecaster starts afresh.
const (
	ItemLimit = 1 << 22
	textLimit = 1 << 30
)

// catalog gives items their IDs. It holds each folder's path once and no pointer for a file, so
// that a million files take about 60 MB and cost the garbage collector nothing.
type catalog struct {
	seed      maphash.Seed
	folders   []string
	folderIDs map[string]uint32
	text      []byte
	textSize  int // with the folders'
	entries   []entry
	buckets   []ID // open addressing
}

type entry struct {
	hash, folder, start uint32
	size, reads         uint16
	offset, length      int64
}

func newCatalog() *catalog {
	return &catalog{seed: maphash.MakeSeed(), folderIDs: map[string]uint32{}, entries: make([]entry, 1), buckets: make([]ID, 256)}
}

func (c *catalog) full() bool { return len(c.entries) > ItemLimit || c.textSize > textLimit }

func (c *catalog) item(id ID) Item {
	e := &c.entries[id]
	return Item{c.folders[e.folder] + string(c.text[e.start:][:e.size]), e.offset, e.length}
}

func (c *catalog) id(item Item) ID {
	folder, name := path.Split(item.Path)
	hash := uint32(maphash.Comparable(c.seed, item))
	at := c.home(hash)
	for ; c.buckets[at] != 0; at = c.home(uint32(at + 1)) {
		e := &c.entries[c.buckets[at]]
		if e.hash == hash && e.offset == item.Offset && e.length == item.Length && string(c.text[e.start:][:e.size]) == name && c.folders[e.folder] == folder {
			return c.buckets[at]
		}
	}
	folderID, known := c.folderIDs[folder]
	if !known {
		folderID = uint32(len(c.folders))
		c.folders, c.folderIDs[folder] = append(c.folders, folder), folderID
		c.textSize += len(item.Path)
	}
	id, start := ID(len(c.entries)), len(c.text)
	c.text, c.textSize = append(c.text, name...), c.textSize+len(name)
	c.entries = append(c.entries, entry{hash, folderID, uint32(start), uint16(len(name)), 0, item.Offset, item.Length})
	if c.buckets[at] = id; len(c.entries) > len(c.buckets)/2 {
		c.grow()
	}
	return id
}

// read counts a read of an item.
func (c *catalog) read(id ID) ID {
	if e := &c.entries[id]; e.reads < math.MaxUint16 {
		e.reads++
	}
	return id
}

func (c *catalog) home(hash uint32) int { return int(hash) & (len(c.buckets) - 1) }

func (c *catalog) grow() {
	c.buckets = make([]ID, 2*len(c.buckets))
	for id := 1; id < len(c.entries); id++ {
		at := c.home(c.entries[id].hash)
		for c.buckets[at] != 0 {
			at = c.home(uint32(at + 1))
		}
		c.buckets[at] = ID(id)
	}
}
