// Package evict decides what a cache of equal-sized entries keeps. The simulator and the
// embedding tables run the same policies.
//
// Ids are small dense integers, so that a policy's state is a few flat arrays with no hashing
// and nothing for the garbage collector to scan. The arrays grow with the largest id seen.
package evict

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// ID names an entry.
type ID = uint32

// None is the ID of no entry.
const None ID = math.MaxUint32

// A Policy tracks the contents of one cache. It is not safe for concurrent use.
type Policy interface {
	// Access records a request. A miss always inserts id, and evicts one other entry if and
	// only if the cache was full; otherwise evicted is None.
	Access(id ID) (hit bool, evicted ID)
	// Contains reports whether id is cached, and changes nothing.
	Contains(id ID) bool
}

// Config holds what the policies are built from.
type Config struct {
	Capacity int
	IDs      int        // how many ids to make room for at once; optional
	Future   []ID       // for opt: every request that will be made, in order
	Model    *KeepModel // for learned
}

// Names lists the policies.
func Names() []string { return []string{"opt", "lru", "lfu", "fifo", "arc", "s3fifo", "learned"} }

// Canonical gives the listed name for a spelling such as "S3-FIFO" or "Belady".
func Canonical(name string) (string, error) {
	plain := strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(name))
	if plain == "belady" {
		plain = "opt"
	}
	if !slices.Contains(Names(), plain) {
		return "", fmt.Errorf("unknown policy %q; choose from %s", name, strings.Join(Names(), ", "))
	}
	return plain, nil
}

// New returns an empty cache under the named policy.
func New(name string, config Config) (Policy, error) {
	name, err := Canonical(name)
	if err != nil {
		return nil, err
	}
	if config.Capacity < 1 {
		return nil, fmt.Errorf("a capacity of %d holds nothing; it must be at least 1", config.Capacity)
	}
	switch name {
	case "opt":
		if len(config.Future) == 0 {
			return nil, fmt.Errorf("policy %s needs the whole trace in advance", name)
		}
		return newOPT(config), nil
	case "lru":
		return &lru{capacity: config.Capacity, order: newQueue(config.IDs)}, nil
	case "lfu":
		return newLFU(config), nil
	case "fifo":
		return &fifo{capacity: config.Capacity, order: newQueue(config.IDs)}, nil
	case "arc":
		return newARC(config), nil
	case "s3fifo":
		return newS3FIFO(config), nil
	default:
		if config.Model == nil {
			return nil, fmt.Errorf("policy %s needs a model from `gofetch train caching`", name)
		}
		return NewLearned(config), nil
	}
}

// Reach extends a slice indexed by id with zeros until id is a valid index.
func Reach[T any](byID []T, id ID) []T {
	if int(id) < len(byID) {
		return byID
	}
	return append(byID, make([]T, int(id)+1-len(byID))...)
}
