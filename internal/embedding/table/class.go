package table

import (
	"slices"
	"time"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

// class caches the rows of one type and width, of any number of tables, under one policy.
//
// Each row that it knows is in the policy, waiting or retired. A waiting row has a slot and a retired one has none.
// One in the policy has a slot unless none could be found for it, and is then loaded again when it is named.
type class struct {
	directory
	number    int
	rowBytes  int64
	rows      int64   // of its tables
	tables    []int   // in the order of their keys
	firstKeys []int64 // likewise
	policy    evict.Online
	guesser   nextrow.Guesser
	wasted    func(key int64)

	slots, capacity int
	fresh           []span // slots that have never been used
	free            []int32
	pages           []int64

	waiting evict.Queue // prefetched and not yet named, oldest first
	retired evict.Queue // remembered so that the policy knows them if they come back

	// What more room would be worth.
	evictions  uint32
	evictedAt  []uint32 // by id: evictions when it was retired, or 0
	nearRows   int      // a miss is near if fewer rows than this have been evicted after its own
	nearMisses int

	// The present batch.
	ids, missing, evicted []evict.ID
}

type span struct{ start, end int32 }

// spareShare of the slots are not the policy's.
const spareShare = 16

func (c *class) tableOf(key int64) int {
	after, _ := slices.BinarySearch(c.firstKeys, key+1)
	return c.tables[after-1]
}

// resize suits the policy to the slots. With fixed above 0, that is its capacity.
func (c *class) resize(fixed int) {
	switch {
	case fixed > 0:
		c.capacity = fixed
	case int64(c.slots) >= c.rows:
		c.capacity = int(c.rows)
	default:
		c.capacity = c.slots - c.slots/spareShare
	}
	if _, late := c.policy.(*evict.Background); late {
		c.capacity += min(evict.Slack(c.capacity), (c.slots-c.capacity)/2)
	}
	c.policy.Resize(c.capacity, func(id evict.ID) {
		c.retire(id)
		c.release(id)
	})
}

func (c *class) retire(id evict.ID) {
	c.retired.Push(id)
	c.evictions++
	c.evictedAt = evict.Reach(c.evictedAt, id)
	c.evictedAt[id] = c.evictions
}

func (c *class) release(id evict.ID) {
	if e := c.entry(id); e.slot != noSlot {
		c.free, e.slot = append(c.free, e.slot), noSlot
	}
}

func (c *class) dropWaiting(id evict.ID) {
	c.waiting.Remove(id)
	c.retired.Push(id)
	c.wasted(c.entry(id).key)
	c.release(id)
}

// take returns a free slot, or that of the oldest waiting row but the latest spared, or noSlot.
func (c *class) take(spared int) int32 {
	if len(c.free) == 0 && len(c.fresh) > 0 {
		slot := c.fresh[0].start
		if c.fresh[0].start++; c.fresh[0].start == c.fresh[0].end {
			c.fresh = c.fresh[1:]
		}
		return slot
	}
	if len(c.free) == 0 && c.waiting.Len() > spared {
		c.dropWaiting(c.waiting.Front())
	}
	if len(c.free) == 0 {
		return noSlot
	}
	slot := c.free[len(c.free)-1]
	c.free = c.free[:len(c.free)-1]
	return slot
}

// admit runs the policy over the batch, frees the slots of the rows that it evicts, and reports each row that was waiting.
func (c *class) admit(prefetched func(key int64)) {
	if c.guesser != nil {
		for _, id := range c.ids {
			c.guesser.Observe(id)
		}
	}
	c.evicted = c.evicted[:0]
	for rest := c.ids; ; rest = rest[1:] {
		if rest = rest[evict.AccessHits(c.policy, rest):]; len(rest) == 0 {
			break
		}
		id := rest[0]
		if _, evicted := c.policy.Access(id); evicted != evict.None {
			c.evicted = append(c.evicted, evicted)
		}
		if c.waiting.Remove(id) {
			prefetched(c.entry(id).key)
		}
		c.retired.Remove(id)
		if int(id) < len(c.evictedAt) && c.evictedAt[id] != 0 {
			if int(c.evictions-c.evictedAt[id]) < c.nearRows {
				c.nearMisses++
			}
			c.evictedAt[id] = 0
		}
	}
	if background, ok := c.policy.(*evict.Background); ok {
		background.Exchange(time.Now())
	}
	c.evicted = slices.DeleteFunc(c.evicted, func(id evict.ID) bool { // it came back, or is listed twice
		if c.policy.Contains(id) || c.retired.Contains(id) {
			return true
		}
		if c.retire(id); !c.inBatch(id) {
			c.release(id)
		}
		return false
	})
}

// prefetch gives a slot to a row that has none, if one can be had without dropping the latest spared waiting rows.
func (c *class) prefetch(id evict.ID, spared int) bool {
	e := c.entry(id)
	if e.slot != noSlot {
		return false
	}
	e.slot = c.take(spared)
	if !c.policy.Contains(id) {
		if c.retired.Remove(id); e.slot == noSlot {
			c.retired.Push(id)
		} else {
			c.waiting.Push(id)
		}
	}
	return e.slot != noSlot
}

// forget drops the oldest retired rows beyond a limit.
func (c *class) forget(limit int) {
	for c.retired.Len() > limit {
		id := c.retired.Pop()
		c.policy.Forget(id)
		if c.guesser != nil {
			c.guesser.Forget(id)
		}
		if int(id) < len(c.evictedAt) {
			c.evictedAt[id] = 0
		}
		c.remove(id)
	}
}
