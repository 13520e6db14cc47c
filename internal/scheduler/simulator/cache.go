package simulator

import (
	"slices"

	"gofetch/internal/cache/eviction"
	"gofetch/internal/fetch"
)

// entry is one copy in the cache.
type entry struct {
	object  *object
	version int
	serial  uint64
	// Neither a leased nor an open copy is evicted. One that is being written is leased.
	leases, opens int
	// earlier says that another job made it, and that this one has not leased it.
	earlier bool
}

// cache is the disk tier. It evicts in the real one's order, as far as that concerns one job.
type cache struct {
	budget, used int64
	// entries are oldest first.
	entries  []*entry
	current  map[*object]*entry
	bySerial map[uint64]*entry
	serial   uint64
	offers   eviction.Order[*entry]
	// busyOffers could not be evicted when their turn came.
	busyOffers []*entry
	epochDone  bool
	evictions  int
}

func newCache(budget Bytes) *cache {
	return &cache{budget: int64(budget), current: map[*object]*entry{}, bySerial: map[uint64]*entry{}}
}

// find returns the copy of a version of a file, or nil.
func (c *cache) find(o *object, version int) *entry {
	if e := c.current[o]; e != nil && e.version == version {
		return e
	}
	return nil
}

// claim returns a leased entry to write a copy to, or nil if there is no room at that priority.
func (c *cache) claim(o *object, version int, priority fetch.Priority) *entry {
	if old := c.current[o]; old != nil {
		c.evict(old)
	}
	for c.used+o.size > c.budget {
		if !c.evictOne(priority) {
			return nil
		}
	}
	c.serial++
	e := &entry{object: o, version: version, serial: c.serial, leases: 1}
	c.entries, c.current[o], c.bySerial[e.serial] = append(c.entries, e), e, e
	c.used += o.size
	return e
}

func (c *cache) evictOne(priority fetch.Priority) bool {
	if c.epochDone && c.evictFirst(c.entries, func(e *entry) bool { return e.earlier }) {
		return true
	}
	if priority == fetch.Background {
		return false
	}
	c.busyOffers = slices.DeleteFunc(c.busyOffers, func(e *entry) bool { return c.bySerial[e.serial] == nil || e.leases > 0 })
	if c.evictFirst(c.busyOffers, nil) {
		return true
	}
	for c.offers.Len() > 0 && (priority == fetch.Urgent || c.offers.Spare()) {
		e := c.offers.Pop().Value
		if c.evict(e) {
			return true
		}
		c.busyOffers = append(c.busyOffers, e)
	}
	return priority == fetch.Urgent && c.evictFirst(c.entries, nil)
}

func (c *cache) evictFirst(among []*entry, wanted func(*entry) bool) bool {
	for _, e := range among {
		if (wanted == nil || wanted(e)) && c.evict(e) {
			return true
		}
	}
	return false
}

// evict reports whether the copy could be removed.
func (c *cache) evict(e *entry) bool {
	if e.leases > 0 || e.opens > 0 || c.bySerial[e.serial] == nil {
		return false
	}
	c.remove(e)
	c.evictions++
	return true
}

func (c *cache) remove(e *entry) {
	c.entries = slices.DeleteFunc(c.entries, func(other *entry) bool { return other == e })
	delete(c.bySerial, e.serial)
	if c.current[e.object] == e {
		delete(c.current, e.object)
	}
	c.used -= e.object.size
}

// lease takes a further lease of a copy.
func (c *cache) lease(e *entry, id uint64) {
	e.leases++
	e.earlier = false
	c.offers.Remove(id)
}

// leases counts those of all copies.
func (c *cache) leases() (count int) {
	for _, e := range c.entries {
		count += e.leases
	}
	return count
}
