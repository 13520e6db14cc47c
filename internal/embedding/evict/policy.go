// Package evict decides what a cache of equal-sized entries keeps. The simulator and the
// embedding tables run the same policies.
//
// Ids are small dense integers, so that a policy's state is a few flat arrays with no hashing
// and nothing for the garbage collector to scan. The arrays grow with the largest id seen.
package evict

import (
	"cmp"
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

// An Online policy needs no knowledge of the future, and so can run a table.
type Online interface {
	Policy
	// Resize changes the capacity to at least 1, and reports each entry that no longer fits.
	Resize(capacity int, evicted func(ID))
	// Forget drops id, cached or not, and all that is known of it. It may then name another entry.
	Forget(id ID)
}

// AccessHits records requests from the front of ids for as long as they hit, and returns how many did.
func AccessHits(policy Policy, ids []ID) int {
	if quick, ok := policy.(interface{ accessHits([]ID) int }); ok {
		return quick.accessHits(ids)
	}
	for i, id := range ids {
		if !policy.Contains(id) {
			return i
		}
		policy.Access(id)
	}
	return len(ids)
}

// Config holds what the policies are built from.
type Config struct {
	Capacity int
	IDs      int        // how many ids to make room for at once; optional
	Future   []ID       // for opt: every request that will be made, in order
	Model    *KeepModel // for learned and unguarded
}

var classic = map[string]func(Config) Online{
	"lru":     func(c Config) Online { return &lru{fifo{c.Capacity, NewQueue(c.IDs)}} },
	"lfu":     func(c Config) Online { return newLFU(c) },
	"fifo":    func(c Config) Online { return &fifo{c.Capacity, NewQueue(c.IDs)} },
	"arc":     func(c Config) Online { return newARC(c) },
	"s3fifo":  func(c Config) Online { return newS3FIFO(c) },
	"tinylfu": func(c Config) Online { return newTinyLFU(c) },
	"lirs":    func(c Config) Online { return newLIRS(c) },
}

// Names lists the policies.
func Names() []string {
	return []string{"opt", "lru", "lfu", "fifo", "arc", "s3fifo", "tinylfu", "lirs", "learned", "unguarded"}
}

// NeedsModel reports whether the policy of that listed name runs a KeepModel.
func NeedsModel(name string) bool { return name == "learned" || name == "unguarded" }

// Canonical gives the listed name for a spelling such as "S3-FIFO" or "Belady".
func Canonical(name string) (string, error) {
	plain := strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(name))
	plain = cmp.Or(map[string]string{"belady": "opt", "wtinylfu": "tinylfu"}[plain], plain)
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
	switch {
	case name == "opt" && len(config.Future) == 0:
		return nil, fmt.Errorf("policy %s needs the whole trace in advance", name)
	case name == "opt":
		return newOPT(config), nil
	case !NeedsModel(name):
		return classic[name](config), nil
	case config.Model == nil:
		return nil, fmt.Errorf("policy %s needs a model from `gofetch train caching`", name)
	case name == "unguarded":
		return NewLearned(config), nil
	default:
		return NewGuard(config), nil
	}
}

// Reach extends a slice indexed by id with zeros until id is a valid index.
func Reach[T any](byID []T, id ID) []T {
	if int(id) < len(byID) {
		return byID
	}
	return append(byID, make([]T, int(id)+1-len(byID))...)
}
