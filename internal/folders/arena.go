package folders

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
)

// arena is the memory from which the job reads listings. Nothing in it ever changes, so it needs no lock there.
// It begins with its id. A listing is a protocol.ListingHead, the entries as getdents64 gave them, and a table of their names' hashes.
type arena struct {
	mu     sync.Mutex
	file   *os.File
	memory []byte
	id     uint64
	used   int64
}

func newArena(board *protocol.Board) (*arena, error) {
	fd, err := unix.MemfdCreate("gofetch-listings", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	a := &arena{file: os.NewFile(uintptr(fd), "listings"), id: rand.Uint64() | 1, used: 8}
	if err = a.file.Chmod(0o600); err == nil {
		err = a.file.Truncate(protocol.ListingsSize)
	}
	if err == nil {
		a.memory, err = unix.Mmap(fd, 0, protocol.ListingsSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		_ = a.file.Close()
		return nil, err
	}
	binary.LittleEndian.PutUint64(a.memory, a.id)
	board.SetListings(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd))
	return a, nil
}

const headSize = int64(unsafe.Sizeof(protocol.ListingHead{}))

func (a *arena) head(at int64) *protocol.ListingHead {
	return (*protocol.ListingHead)(unsafe.Pointer(&a.memory[at]))
}

func (a *arena) entries(at int64) entries { return a.memory[at+headSize:][:a.head(at).Bytes] }

// add returns where a listing is, or 0 if there is no room within the limit. It is `before` if that holds the same.
func (a *arena) add(all entries, before, limit int64) int64 {
	if before != 0 && bytes.Equal(a.entries(before), all) {
		return before
	}
	count := all.count()
	hashes := int64(1) << bits.Len(uint(count+count/2+1))
	size := headSize + int64(len(all)) + 4*hashes
	a.mu.Lock()
	at := a.used
	fits := at+size <= min(limit, protocol.ListingsSize)
	if fits {
		a.used += size
	}
	a.mu.Unlock()
	if !fits {
		return 0
	}
	*a.head(at) = protocol.ListingHead{Count: int64(count), Bytes: int64(len(all)), Hashes: hashes}
	copy(a.entries(at), all)
	table := unsafe.Slice((*uint32)(unsafe.Pointer(&a.memory[at+headSize+int64(len(all))])), hashes)
	for name := range all.all() {
		hash := nameHash(name)
		place := int64(hash) % hashes
		for table[place] != 0 && table[place] != hash {
			place = (place + 1) % hashes
		}
		table[place] = hash
	}
	return at
}

// nameHash is FNV-1a, and never 0. It ignores case, as some mounts do.
func nameHash(name []byte) uint32 {
	hash := uint32(2166136261)
	for _, c := range name {
		hash = (hash ^ uint32(c|0x20)) * 16777619
	}
	return max(hash^hash>>15, 1)
}
