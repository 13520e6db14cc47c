package evict

import (
	"math/bits"
	"slices"
)

// opt is Belady's policy: it always inserts, and evicts the entry whose next request is furthest
// away. A cached entry is filed under the position of that request, so the victim is the largest
// member of a set of positions, found in O(log N).
type opt struct {
	capacity, size int
	future         []ID
	next           []uint32
	now            int
	awaited        positions
	finished       []ID // cached, and never requested again
	cached         []bool
}

// NextUses gives for each request the position of the next one for the same id, or None.
func NextUses(requests []ID) []uint32 {
	next := make([]uint32, len(requests))
	if len(requests) == 0 {
		return next
	}
	upcoming := slices.Repeat([]uint32{None}, int(slices.Max(requests))+1)
	for at, id := range slices.Backward(requests) {
		next[at], upcoming[id] = upcoming[id], uint32(at)
	}
	return next
}

func newOPT(config Config) *opt {
	return &opt{
		capacity: config.Capacity,
		future:   config.Future,
		next:     NextUses(config.Future),
		awaited:  newPositions(len(config.Future)),
		finished: make([]ID, 0, min(config.Capacity, config.IDs)),
		cached:   make([]bool, slices.Max(config.Future)+1),
	}
}

func (c *opt) Contains(id ID) bool { return int(id) < len(c.cached) && c.cached[id] }

// Access must be given the requests of Config.Future, in order.
func (c *opt) Access(id ID) (hit bool, evicted ID) {
	hit, evicted = c.awaited.remove(uint32(c.now)), None
	if !hit {
		if c.size < c.capacity {
			c.size++
		} else {
			evicted = c.evict()
			c.cached[evicted] = false
		}
		c.cached[id] = true
	}
	if next := c.next[c.now]; next == None {
		c.finished = append(c.finished, id)
	} else {
		c.awaited.add(next)
	}
	c.now++
	return hit, evicted
}

func (c *opt) evict() ID {
	if last := len(c.finished) - 1; last >= 0 {
		id := c.finished[last]
		c.finished = c.finished[:last]
		return id
	}
	furthest := c.awaited.largest()
	c.awaited.remove(furthest)
	return c.future[furthest]
}

// positions is a set of integers: a bitmap, under levels that mark the non-zero words of the one below.
type positions [][]uint64

func newPositions(limit int) (levels positions) {
	for {
		limit = (limit + 63) / 64
		levels = append(levels, make([]uint64, limit))
		if limit == 1 {
			return levels
		}
	}
}

func (p positions) add(n uint32) {
	for _, level := range p {
		level[n/64] |= 1 << (n % 64)
		n /= 64
	}
}

func (p positions) remove(n uint32) bool {
	if p[0][n/64]&(1<<(n%64)) == 0 {
		return false
	}
	for _, level := range p {
		if level[n/64] &^= 1 << (n % 64); level[n/64] != 0 {
			break
		}
		n /= 64
	}
	return true
}

func (p positions) largest() (n uint32) {
	for _, level := range slices.Backward(p) {
		n = n*64 + uint32(bits.Len64(level[n])-1)
	}
	return n
}
