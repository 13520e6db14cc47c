// Package shared is the tier between the source and each machine's disk: a Valkey or Redis server
// or cluster, or a bucket. Membership and replication are the store's own affair.
//
// Invariants:
//
//  1. A key names bytes that never change: a chunk of one version of one file. So nothing is ever
//     invalidated, and any write may be lost, repeated or overtaken.
//  2. No value is used unless its checksum, which covers its key, is right.
//  3. A file comes from the store only after it has been opened at its source.
//  4. Every wait has a bound, and every failure of the store ends in a read of the source.
//  5. A lease only saves work. It lapses unless it is renewed, and lies at the key that its value will take
//     in all but some buckets.
//
// Read tier.go for the connection, chunks.go for a file's way through the store, and identity.go for its name.
package shared

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"time"

	"github.com/zeebo/xxh3"
)

// store is a connection to a back end. Its errors hold no secrets.
type store interface {
	// get returns nil if there is nothing at the key, or only a lease that has lapsed.
	get(ctx context.Context, k key) ([]byte, error)
	// claim takes the lease for a key that get has found empty, and reports whether it was the first to.
	claim(ctx context.Context, k key) (bool, error)
	renew(ctx context.Context, k key) error
	put(ctx context.Context, k key, value []byte) error
	// remove gives up a lease.
	remove(ctx context.Context, k key) error
	close()
}

// refusal is a store's answer to a write when it still serves reads.
type refusal string

func (r refusal) Error() string { return string(r) }

const errFull refusal = "is full, so it keeps what it has and the rest is read from the source"

func refused(err error) bool { return errors.As(err, new(refusal)) }

// The version of the format is in each key and each value.
const (
	keyPrefix  = "gofetch-1"
	entryMagic = "GFe1"
	lease      = "GFl1"
	headerSize = len(entryMagic) + 16

	leaseTime = 3 * time.Second
)

type key [20]byte

func keyOf(name string) key {
	sum := sha256.Sum256([]byte(name))
	return key(sum[:])
}

func (k key) String() string { return hex.EncodeToString(k[:]) }

// blank returns an entry whose payload is yet to be filled in and sealed.
func blank(size int64) (entry, payload []byte) {
	entry = make([]byte, int64(headerSize)+size)
	return entry, entry[headerSize:]
}

func header(k key, payload []byte) []byte {
	sum := xxh3.Hash128Seed(payload, binary.LittleEndian.Uint64(k[:])).Bytes()
	return append([]byte(entryMagic), sum[:]...)
}

func seal(k key, entry []byte) { copy(entry, header(k, entry[headerSize:])) }

func unseal(k key, entry []byte) (payload []byte, sound bool) {
	if len(entry) < headerSize || !bytes.Equal(entry[:headerSize], header(k, entry[headerSize:])) {
		return nil, false
	}
	return entry[headerSize:], true
}
