package disk

import (
	"errors"
	"math/bits"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// errUnreadable is also what the index's methods panic with when they meet damage. Store.update recovers.
var errUnreadable = errors.New("the cache's index is unreadable")

// The pages of a table with fewer entries than prefaultedTable are mostly writable already.
const prefaultedTable = 1 << 17

// index is the mapped hash table, with linear probing. Its methods need the index lock, but see Store.peek.
type index struct {
	*header
	table  []entry
	memory []byte
	fd     int
	file   fileID
}

func mapIndex(sys system, fd int, path string, size int) (*index, error) {
	memory, err := sys.mmap(fd, path, size)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	table := unsafe.Slice((*entry)(unsafe.Pointer(&memory[headerSize])), (size-headerSize)/entrySize)
	return &index{(*header)(unsafe.Pointer(&memory[0])), table, memory, fd, idOfOpen(fd)}, nil
}

func openIndex(sys system, path string) (*index, error) {
	fd, err := sys.open(path, unix.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Size < int64(headerSize+smallestTable*entrySize) {
		_ = unix.Close(fd)
		return nil, errUnreadable
	}
	x, err := mapIndex(sys, fd, path, int(info.Size))
	if err == nil && (x.magic != indexMagic || x.capacity != uint64(len(x.table)) || bits.OnesCount64(x.capacity) != 1) {
		x.close()
		return nil, errUnreadable
	}
	return x, err
}

// createIndex writes zeros rather than leave holes, since a store into a hole on a full disk is a SIGBUS.
func createIndex(sys system, path string, capacity int) (*index, error) {
	fd, err := sys.open(path, unix.O_RDWR|unix.O_CREAT|unix.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	size := headerSize + capacity*entrySize
	// Large writes would get large folios, and each changed entry would then dirty a whole one.
	zeros := make([]byte, 16<<10)
	for at := 0; at < size; at += len(zeros) {
		if err := sys.write(fd, path, zeros[:min(len(zeros), size-at)], int64(at)); err != nil {
			_ = unix.Close(fd)
			return nil, err
		}
	}
	x, err := mapIndex(sys, fd, path, size)
	if err == nil {
		x.magic, x.capacity, x.serial = indexMagic, uint64(capacity), uint64(time.Now().UnixNano())
	}
	return x, err
}

func (x *index) close() {
	_ = unix.Munmap(x.memory)
	_ = unix.Close(x.fd)
}

// prefault makes a key's page writable, which in a large table takes longer than the change itself. It needs no lock:
// it reads and writes nothing, so it does no harm if the index has been closed. Kernels before 5.14 refuse it.
func (x *index) prefault(key Key) {
	if len(x.table) >= prefaultedTable {
		at := (headerSize + int(key.Low)&(len(x.table)-1)*entrySize) &^ (unix.Getpagesize() - 1)
		_ = unix.Madvise(x.memory[at:at+entrySize], unix.MADV_POPULATE_WRITE)
	}
}

// probe returns the key's place: its entry, or the empty one where it belongs.
func (x *index) probe(key Key) int {
	mask := len(x.table) - 1
	at := int(key.Low) & mask
	for range x.table {
		if x.table[at].state == empty || x.table[at].key == key {
			return at
		}
		at = (at + 1) & mask
	}
	panic(errUnreadable) // a sound table is never full
}

func (x *index) find(key Key) *entry {
	e := &x.table[x.probe(key)]
	if e.state == empty {
		return nil
	}
	if !e.intact() {
		panic(errUnreadable)
	}
	return e
}

// pinned returns the bytes that cannot be evicted.
func (x *index) pinned() (bytes int64) {
	for i := range x.datasets {
		bytes += x.datasets[i].pinned
	}
	return bytes
}

// reserved returns the bytes that no entry accounts for: drafts, and victims that are being unlinked.
func (x *index) reserved() (bytes int64) {
	for i := range x.slots {
		bytes += x.slots[i].reserved
	}
	return bytes
}

// occupied returns a bit for each slot that is taken.
func (x *index) occupied() (slots uint64) {
	for i := range x.slots {
		if x.slots[i].heartbeat != 0 {
			slots |= 1 << i
		}
	}
	return slots
}

// count adds an entry to the totals, or with a sign of -1 takes it out.
func (x *index) count(e *entry, sign int64) {
	charge, set := sign*Charge(e.size), &x.datasets[e.dataset]
	x.bytes += charge
	x.entries += sign
	set.bytes += charge
	set.files += sign
	if e.pinned != 0 {
		set.pinned += charge
	}
}

func (x *index) insert(e entry) {
	e.seal = e.sealed()
	x.table[x.probe(e.key)] = e
	x.count(&e, 1)
}

// remove deletes an entry and closes the gap, which moves other entries.
func (x *index) remove(key Key) {
	mask, gap := len(x.table)-1, x.probe(key)
	x.count(&x.table[gap], -1)
	for start, at := gap, (gap+1)&mask; x.table[at].state != empty; at = (at + 1) & mask {
		if at == start {
			panic(errUnreadable)
		}
		if home := int(x.table[at].key.Low) & mask; (at-home)&mask >= (at-gap)&mask {
			x.table[gap], gap = x.table[at], at
		}
	}
	x.table[gap] = entry{}
}

// fill copies the header and the sound entries of an old index, and works the totals out afresh.
// It returns how many entries were damaged.
func (x *index) fill(old *index, rebooted bool) (damaged int) {
	x.datasets, x.orphans = old.datasets, old.orphans
	if !rebooted {
		x.slots = old.slots
	}
	slots := x.occupied()
	for i := range x.datasets {
		set := &x.datasets[i]
		set.bytes, set.files, set.pinned, set.slots = 0, 0, 0, set.slots&slots
	}
	x.serial = max(x.serial, old.serial)
	for _, e := range old.table {
		switch {
		case e.state == empty:
		case !e.intact():
			damaged++
		case e.state == claimed && slots>>e.owner&1 == 0 || x.find(e.key) != nil:
			x.orphans |= 1
		default:
			if e.leases &= slots; rebooted {
				e.state = unverified
			}
			if !e.isSample() {
				x.serial = max(x.serial, e.serial+1)
			}
			x.insert(e)
		}
	}
	if rebooted || damaged > 0 || x.entries != old.entries {
		x.leftOrphan()
	}
	return damaged
}

// leftOrphan asks for orphans to be collected. It counts, so that a collection that is under way can tell that it came too early.
func (x *index) leftOrphan() { x.orphans = max(x.orphans+1, 1) }
