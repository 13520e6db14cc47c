package evict

import (
	"container/heap"
	"math"
)

// lfu evicts the entry with the fewest requests, and of those the earliest admitted. Counts
// outlive eviction. A hit only raises the count; the heap catches up when the entry reaches its top.
type lfu struct {
	capacity int
	count    []uint32
	cached   []bool
	ranks    lfuHeap
	admitted uint64
}

type lfuRank struct {
	id       ID
	count    uint32
	admitted uint64
}

func newLFU(config Config) *lfu {
	return &lfu{
		capacity: config.Capacity,
		count:    make([]uint32, config.IDs),
		cached:   make([]bool, config.IDs),
		ranks:    make(lfuHeap, 0, min(config.Capacity, config.IDs)),
	}
}

func (c *lfu) Contains(id ID) bool { return int(id) < len(c.cached) && c.cached[id] }

func (c *lfu) Access(id ID) (hit bool, evicted ID) {
	c.count, c.cached = Reach(c.count, id), Reach(c.cached, id)
	if c.count[id] < math.MaxUint32 {
		c.count[id]++
	}
	if c.cached[id] {
		return true, None
	}
	c.cached[id] = true
	c.admitted++
	rank := lfuRank{id, c.count[id], c.admitted}
	if len(c.ranks) < c.capacity {
		heap.Push(&c.ranks, rank)
		return false, None
	}
	top := &c.ranks[0]
	for top.count != c.count[top.id] {
		top.count = c.count[top.id]
		heap.Fix(&c.ranks, 0)
	}
	evicted, *top = top.id, rank
	c.cached[evicted] = false
	heap.Fix(&c.ranks, 0)
	return false, evicted
}

type lfuHeap []lfuRank

func (h *lfuHeap) Len() int      { return len(*h) }
func (h *lfuHeap) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *lfuHeap) Push(rank any) { *h = append(*h, rank.(lfuRank)) }

func (h *lfuHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h *lfuHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.count < b.count || a.count == b.count && a.admitted < b.admitted
}
