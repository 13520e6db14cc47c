// Package sample checks the entries in which jobs store decoded and prepared samples. An entry
// names itself and carries its own checksums, so it can be trusted wherever it has been.
// docs/cache-format.md gives the layout; preload/samples/store.c and python/gofetch/_sample_cache/store.py write it.
package sample

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"golang.org/x/crypto/blake2b"
)

// Kind says what an entry holds.
type Kind uint8

// The kinds. Their numbers are stored.
const (
	Decoded Kind = iota + 1
	Prepared
)

func (k Kind) String() string { return [...]string{"", "decoded", "prepared"}[k] }

const (
	// Limit is the size of the largest entry.
	Limit = 256 << 20

	headerSize = 64
	sumsSize   = 16
)

var (
	magics     = map[string]Kind{"GfD1": Decoded, "GfP1": Prepared}
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	// ErrDamaged means that the bytes are not a whole entry of this version.
	ErrDamaged = errors.New("not a whole sample entry")
)

// Header is what an entry says of itself.
type Header struct {
	Kind Kind
	// Key covers the encoded bytes, the decoder, its version and its options.
	Key [16]byte
	// Content is ContentOf the encoded bytes alone.
	Content [16]byte
}

// Check returns the header of an entry that is whole.
func Check(entry []byte) (Header, error) {
	if len(entry) < headerSize || len(entry) > Limit || sums(entry[sumsSize:]) != [sumsSize]byte(entry) {
		return Header{}, ErrDamaged
	}
	kind, known := magics[string(entry[16:20])]
	if !known || int64(binary.LittleEndian.Uint32(entry[20:])) > int64(len(entry)-headerSize) {
		return Header{}, ErrDamaged
	}
	return Header{kind, [16]byte(entry[24:]), [16]byte(entry[40:])}, nil
}

// Make returns an entry with no description, for tests.
func Make(h Header, payload []byte) []byte {
	entry := append(make([]byte, headerSize, headerSize+len(payload)), payload...)
	for magic, kind := range magics {
		if kind == h.Kind {
			copy(entry[16:], magic)
		}
	}
	copy(entry[24:], h.Key[:])
	copy(entry[40:], h.Content[:])
	all := sums(entry[sumsSize:])
	copy(entry, all[:])
	return entry
}

// sums has a checksum for each quarter, because a processor can work on four at once.
func sums(data []byte) (all [sumsSize]byte) {
	part := len(data) / 32 * 8
	for i := range 4 {
		quarter := data[i*part:]
		if i < 3 {
			quarter = quarter[:part]
		}
		binary.LittleEndian.PutUint32(all[4*i:], crc32.Checksum(quarter, castagnoli))
	}
	return all
}

// ContentOf hashes an encoded file as the job does.
func ContentOf(encoded []byte) [16]byte {
	hash, _ := blake2b.New(16, nil) // the size is valid
	hash.Write(encoded)
	return [16]byte(hash.Sum(nil))
}
