package disk

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"unsafe"
)

// The stored format. Any change to these types or constants is a new version; see docs/cache-format.md.
const (
	// Folder is the one name that GoFetch makes in a cache directory.
	Folder = "gofetch-1"

	indexMagic    = 0x3130786469466f47 // "GoFidx01"
	slotCount     = 64
	datasetCount  = 256
	copyFolders   = 32
	copyMode      = 0o1400
	entryOverhead = 256
	smallestTable = 1 << 10
	largestCopy   = 1 << 50

	// BlockSize is the unit of a copy's checksum. Writes to a copy start at multiples of it.
	BlockSize = 256 << 10
)

// Key is the hash of a source's name.
type Key struct{ Low, High uint64 }

// KeyOf hashes a source's name.
func KeyOf(name string) Key {
	sum := sha256.Sum256([]byte(name))
	return Key{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])}
}

type header struct {
	magic    uint64
	boot     [40]byte
	capacity uint64 // entries in the table
	serial   uint64 // the next copy's
	bytes    int64  // charged to all entries
	entries  int64
	changing uint32 // an engine is in the middle of a change
	moved    uint32 // a newer index has taken this one's name
	orphans  uint32 // raised whenever a copy may have been left that no entry names
	_        [164]byte
	slots    [slotCount]engineSlot
	datasets [datasetCount]dataset
}

type engineSlot struct {
	budget    int64
	files     int64 // the most entries
	heartbeat int64 // CLOCK_MONOTONIC, in nanoseconds; 0 marks a free slot
	reserved  int64 // for the drafts that its job may write, and the victims that it has yet to unlink
}

// A dataset's row 0 takes the entries of all datasets for which no row is free.
type dataset struct {
	id     uint64
	slots  uint64 // a bit for each engine that reads it
	bytes  int64
	files  int64
	pinned int64 // bytes
	used   int64 // Unix seconds
	root   [208]byte
}

type entryState uint8

const (
	empty      entryState = iota
	claimed               // being written by the engine in the owner's slot
	unverified            // whole as far as an earlier boot knew
	ready
)

type entry struct {
	key      Key
	version  uint64
	serial   uint64
	size     int64
	leases   uint64 // a bit for each slot
	checksum uint32
	used     uint32 // Unix seconds
	seal     uint32 // guards key, version, serial and size against a torn write
	dataset  uint8
	state    entryState
	owner    uint8
	pinned   uint8
}

const (
	headerSize = int(unsafe.Sizeof(header{}))
	entrySize  = int(unsafe.Sizeof(entry{}))
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (e *entry) sealed() uint32 {
	return crc32.Checksum(unsafe.Slice((*byte)(unsafe.Pointer(e)), unsafe.Offsetof(e.leases)), castagnoli)
}

// intact reports whether an entry that is not empty can be believed.
func (e *entry) intact() bool {
	return e.state <= ready && e.size >= 0 && e.size <= largestCopy && e.seal == e.sealed()
}

// Charge returns what a file of the given size takes of the budget.
func Charge(size int64) int64 { return (size+4095)&^4095 + entryOverhead }

// blockSums returns what the data at a block-aligned offset adds to a copy's checksum.
func blockSums(data []byte, offset int64) (sum uint32) {
	for len(data) > 0 {
		n := min(len(data), BlockSize)
		mixed := (uint64(offset/BlockSize)<<32 | uint64(crc32.Checksum(data[:n], castagnoli))) * 0x9e3779b97f4a7c15
		sum += uint32((mixed ^ mixed>>29) * 0xbf58476d1ce4e5b9 >> 32)
		data, offset = data[n:], offset+int64(n)
	}
	return sum
}

func folderName(serial uint64) string { return fmt.Sprintf("%02x", serial%copyFolders) }

func copyName(serial uint64) string {
	var bytes [8]byte
	binary.BigEndian.PutUint64(bytes[:], serial)
	name := append(hex.AppendEncode(make([]byte, 0, 19), []byte{byte(serial % copyFolders)}), '/')
	return string(hex.AppendEncode(name, bytes[:]))
}
