package protocol

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"time"
)

// LongestRange is the most bytes in an extent that is not a chunk.
const LongestRange = 1 << (ChunkLevel - 1)

// VersionOf returns the number under which a file's extents are listed. The interposer makes it from the job's own descriptor.
func (b *Board) VersionOf(s *Stat) uint64 {
	var facts []byte
	for _, fact := range []uint64{s.Device, s.Inode, uint64(s.Size), uint64(s.Modified), uint64(s.Changed)} {
		facts = binary.LittleEndian.AppendUint64(facts, fact)
	}
	return b.KeyOf(string(facts)).Low | 1
}

// Extent is a part of a file, and the copy that holds it.
type Extent struct {
	Offset, Length int64
	// Cell is 0 for a range. For a chunk it is a power of two, at least 1<<ChunkLevel and Length, of which Offset is a multiple.
	Cell   int64
	Serial uint64
}

// Extents writes the board's table of extents, which is a cache: a full set loses its oldest entry. It is safe for concurrent use.
type Extents struct {
	board *Board
	mu    sync.Mutex
}

// NewExtents returns the table's one writer.
func NewExtents(board *Board) *Extents { return &Extents{board: board} }

func scramble(x uint64) uint64 {
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	x = (x ^ x>>29) * 0x9e3779b97f4a7c15
	return x ^ x>>32
}

func (t *Extents) set(version uint64, level uint16, cell int64) []extent {
	const sets = extents / extentWays / 2
	index := scramble(version+(uint64(cell)<<6|uint64(level))) % sets
	if level == 0 || level >= ChunkLevel {
		index += sets
	}
	return t.board.extents[index*extentWays:][:extentWays]
}

// place returns the entry in a set that matches, or else the one to overwrite.
func place(set []extent, matches func(*extent) bool) (e *extent, found bool) {
	e = &set[0]
	for i := range set {
		if matches(&set[i]) {
			return &set[i], true
		}
		if set[i].listed < e.listed {
			e = &set[i]
		}
	}
	return e, false
}

func (x Extent) level() uint16 { return uint16(max(bits.Len64(uint64(max(x.Cell, x.Length)-1)), 1)) }

func (t *Extents) placeFor(version uint64, x Extent) (e *extent, found bool) {
	level := x.level()
	return place(t.set(version, level, x.Offset>>level), func(e *extent) bool {
		return e.version == version && e.level == level && e.offset == x.Offset && e.length == x.Length
	})
}

func (e *extent) write(change func()) {
	odd := e.sequence.Load() | 1 // it is odd already if an engine died here
	e.sequence.Store(odd)
	e.sequence.Load() // orders the store before the plain writes on every architecture
	change()
	e.listed = Now()
	e.sequence.Store(odd + 1)
}

// updateFile changes a file's own entry, which it makes if there is none. It needs t.mu.
func (t *Extents) updateFile(version uint64, mask, flags ServingFlags, change func(*extent)) {
	e, found := place(t.set(version, 0, 0), func(e *extent) bool { return e.version == version && e.level == 0 })
	e.write(func() {
		if !found {
			e.version, e.level, e.flags, e.offset, e.length, e.serial = version, 0, uint16(AskServer), 0, 0, uint64(Now())
		}
		if (ServingFlags(e.flags)^flags)&mask&Scattered != 0 {
			e.serial++ // so that the chunks that are mapped get new advice
		}
		e.flags = e.flags&^uint16(mask) | uint16(flags)
		change(e)
	})
	t.board.published.Store(1)
	if !found {
		t.board.Wake(Key{High: version})
	}
}

// List gives a file its entry, for which the job may be waiting, and adds extents. Of its flags, only those in the mask change.
// Trust is how long the job may go without a look at the file's attributes.
func (t *Extents) List(version uint64, trust time.Duration, mask, flags ServingFlags, all ...Extent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	levels, news := int64(0), false
	for _, x := range all {
		level := x.level()
		e, found := t.placeFor(version, x)
		levels, news = levels|1<<level, news || x.Cell > 0 && (!found || e.serial != x.Serial)
		e.write(func() {
			e.version, e.level, e.flags, e.offset, e.length, e.serial = version, level, 0, x.Offset, x.Length, x.Serial
		})
	}
	t.updateFile(version, mask, flags, func(e *extent) {
		if e.offset, e.length = e.offset|levels, int64(trust); news {
			e.serial++
		}
	})
}

// SetFlags gives a file its entry if it has none, and changes the flags in the mask.
func (t *Extents) SetFlags(version uint64, mask, flags ServingFlags) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.updateFile(version, mask, flags, func(*extent) {})
}

// Withdraw takes a chunk off the list, if it is on it.
func (t *Extents) Withdraw(version uint64, x Extent) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e, found := t.placeFor(version, x); found {
		e.write(func() { e.version = 0 })
		e.listed = 0
	}
}

// Clear empties the table.
func (t *Extents) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.board.extents {
		if e := &t.board.extents[i]; e.version != 0 {
			e.write(func() { e.version = 0 })
			e.listed = 0
		}
	}
}

// HasChunk reports whether a listed chunk holds an offset.
func (t *Extents) HasChunk(version uint64, offset int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	own, listed := place(t.set(version, 0, 0), func(e *extent) bool { return e.version == version && e.level == 0 })
	for level := uint16(ChunkLevel); listed && own.offset>>level != 0; level++ {
		if _, found := place(t.set(version, level, offset>>level), func(e *extent) bool {
			return e.version == version && e.level == level && e.offset == offset>>level<<level
		}); found {
			return true
		}
	}
	return false
}
