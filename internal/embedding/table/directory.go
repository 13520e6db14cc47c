package table

import (
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"gofetch/internal/embedding/evict"
)

const (
	noSlot = -1
	// nowhere is the place of an id that is not in use.
	nowhere = math.MaxUint32
)

// entry is all that a hit needs of a row, so that it costs one miss of the processor's caches.
type entry struct {
	key  int64 // its number, from 1, with its class's tables laid end to end; 0 in an empty cell
	id   evict.ID
	slot int32 // where it is on the device, or noSlot
}

// directory gives rows the small dense ids that policies work with, and gives a removed row's id to another.
// It is an array for the lowest keys, which are those of the small tables, and a hash table with linear probing
// for the rest. Go's map would take longer than all else that a hit needs.
type directory struct {
	cells  []entry  // the array, and then the hash table, of which at most half are in use
	direct uint64   // the length of the array
	hashed uint64   // the keys in the hash table
	places []uint32 // by id: its index in cells
	named  []uint8  // by id: batch, if that has named it
	batch  uint8
	unused []evict.ID
}

func newDirectory(directKeys int64) directory {
	return directory{cells: zeroed[entry](int(directKeys) + 64), direct: uint64(directKeys), batch: 1}
}

const hugePage = 2 << 20

// zeroed returns a list. A large one is mapped, and gets huge pages where the kernel has them:
// lookups land all over it, and with small pages much of their time goes to translating addresses.
func zeroed[T any](length int) []T {
	size := length * int(unsafe.Sizeof(*new(T)))
	if size < hugePage {
		return make([]T, length)
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		panic(err) // as when Go's own heap is out of memory
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), length)
}

// known is the number of ids in use.
func (d *directory) known() int { return len(d.places) - len(d.unused) }

func (d *directory) inUse(id evict.ID) bool { return d.places[id] != nowhere }

// entry returns that of an id in use. It is valid until a key is added or removed.
func (d *directory) entry(id evict.ID) *entry { return &d.cells[d.places[id]] }

func (d *directory) inBatch(id evict.ID) bool { return d.named[id] == d.batch }

func (d *directory) nextBatch() {
	if d.batch++; d.batch == 0 {
		clear(d.named)
		d.batch = 1
	}
}

func (d *directory) buckets() uint64 { return uint64(len(d.cells)) - d.direct }

func home(key int64, buckets uint64) uint64 {
	return uint64(key) * 0x9e3779b97f4a7c15 >> 32 * buckets >> 32
}

func (d *directory) next(cell uint64) uint64 {
	if cell+1 == uint64(len(d.cells)) {
		return d.direct
	}
	return cell + 1
}

// find returns the cell that has a key, or the empty one where it belongs.
func (d *directory) find(key int64) uint64 {
	if uint64(key) < d.direct {
		return uint64(key)
	}
	cell := d.direct + home(key, d.buckets())
	for d.cells[cell].key != 0 && d.cells[cell].key != key {
		cell = d.next(cell)
	}
	return cell
}

func (d *directory) put(cell uint64, e entry) { d.cells[cell], d.places[e.id] = e, uint32(cell) }

// add returns a key's entry, and makes one if it has none.
func (d *directory) add(key int64) *entry {
	cell := d.find(key)
	if d.cells[cell].key != 0 {
		return &d.cells[cell]
	}
	id := evict.ID(len(d.places))
	if last := len(d.unused) - 1; last >= 0 {
		id, d.unused = d.unused[last], d.unused[:last]
	}
	d.places, d.named = evict.Reach(d.places, id), evict.Reach(d.named, id)
	d.put(cell, entry{key, id, noSlot})
	if d.named[id] = 0; cell >= d.direct {
		if d.hashed++; 2*d.hashed > d.buckets() {
			d.grow()
		}
	}
	return d.entry(id)
}

// grow inserts in the order of the ids, so that the rows that came first, which are mostly hot, stay in their first cells.
func (d *directory) grow() {
	old := d.cells
	d.cells = zeroed[entry](len(old) + int(d.buckets()/2))
	for _, cell := range d.places {
		if cell != nowhere {
			d.put(d.find(old[cell].key), old[cell])
		}
	}
	if memory := bytesOf(old); len(memory) >= hugePage {
		_ = unix.Munmap(memory)
	}
}

func (d *directory) remove(id evict.ID) {
	hole := uint64(d.places[id])
	if buckets := d.buckets(); hole >= d.direct {
		d.hashed--
		for cell := d.next(hole); d.cells[cell].key != 0; cell = d.next(cell) {
			first := d.direct + home(d.cells[cell].key, buckets)
			if (cell+buckets-first)%buckets >= (cell+buckets-hole)%buckets {
				d.put(hole, d.cells[cell])
				hole = cell
			}
		}
	}
	d.cells[hole], d.places[id] = entry{}, nowhere
	d.unused = append(d.unused, id)
}

// locate writes the id and the slot of each of a table's rows, and marks them as named by the batch. It appends to missing
// those with no slot that the batch had not named yet, and counts all that it had not.
func (d *directory) locate(rows []int64, firstKey int64, ids []evict.ID, slots []int32, missing []evict.ID) (_ []evict.ID, distinct int) {
	ids, slots = ids[:len(rows)], slots[:len(rows)]
	if uint64(firstKey) < d.direct {
		lookUpDirect(d.cells[firstKey:], rows, ids, slots)
	} else {
		lookUpHashed(d.cells[d.direct:], rows, firstKey, ids, slots)
	}
	for i := 0; ; i++ {
		ahead := slices.Index(slots[i:], noSlot)
		if ahead < 0 {
			return missing, distinct + mark(d.named, ids, d.batch)
		}
		i += ahead
		e := d.add(firstKey + rows[i])
		if ids[i], slots[i] = e.id, e.slot; e.slot == noSlot && !d.inBatch(e.id) {
			missing, d.named[e.id] = append(missing, e.id), d.batch
			distinct++
		}
	}
}

// lookUpDirect writes each row's id and slot, or noSlot. No branch depends on what it loads, so that the processor
// has many loads in flight. Inlined, it would run out of registers.
//
//go:noinline
func lookUpDirect(cells []entry, rows []int64, ids []evict.ID, slots []int32) {
	ids, slots = ids[:len(rows)], slots[:len(rows)]
	for i, row := range rows {
		e := &cells[row]
		ids[i], slots[i] = e.id, e.slot|int32(nonzero(uint64(e.key))-1)
	}
}

// lookUpHashed is lookUpDirect for the hash table. It finds only the rows that are in their first cell.
//
//go:noinline
func lookUpHashed(cells []entry, rows []int64, firstKey int64, ids []evict.ID, slots []int32) {
	ids, slots = ids[:len(rows)], slots[:len(rows)]
	for i, row := range rows {
		key := firstKey + row
		e := &cells[home(key, uint64(len(cells)))]
		ids[i], slots[i] = e.id, e.slot|-int32(nonzero(uint64(e.key^key)))
	}
}

// mark names ids, and counts those that had not been named.
//
//go:noinline
func mark(named []uint8, ids []evict.ID, batch uint8) (count int) {
	for _, id := range ids {
		count += nonzero(uint64(named[id] ^ batch))
		named[id] = batch
	}
	return count
}

func nonzero(n uint64) int { return int((n | -n) >> 63) }
