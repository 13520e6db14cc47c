package evict

import (
	"container/heap"
	"math"
	"slices"
)

// lfu evicts the entry with the fewest requests, and of those the earliest admitted. Counts outlive eviction.
// A hit only raises the count, and Forget only marks the entry; the heap catches up when that reaches its top.
type lfu struct {
	capacity, size int
	count          []uint32
	admitted       []uint64 // by id: the number of its admission if it is cached, or 0
	ranks          lfuHeap
	admissions     uint64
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
		admitted: make([]uint64, config.IDs),
		ranks:    make(lfuHeap, 0, min(config.Capacity, config.IDs)),
	}
}

func (c *lfu) Contains(id ID) bool { return int(id) < len(c.admitted) && c.admitted[id] != 0 }

func (c *lfu) Access(id ID) (hit bool, evicted ID) {
	c.count, c.admitted = Reach(c.count, id), Reach(c.admitted, id)
	if c.count[id] < math.MaxUint32 {
		c.count[id]++
	}
	if c.admitted[id] != 0 {
		return true, None
	}
	c.admissions++
	rank := lfuRank{id, c.count[id], c.admissions}
	if c.size < c.capacity {
		evicted = None
		heap.Push(&c.ranks, rank)
	} else {
		evicted = c.evictTop()
		c.ranks[0] = rank
		heap.Fix(&c.ranks, 0)
	}
	c.admitted[id] = c.admissions
	c.size++
	return false, evicted
}

func (c *lfu) gone(rank lfuRank) bool { return c.admitted[rank.id] != rank.admitted }

// evictTop brings the victim to the top of the heap, and leaves its rank there.
func (c *lfu) evictTop() ID {
	for {
		switch top := &c.ranks[0]; {
		case c.gone(*top):
			heap.Pop(&c.ranks)
		case top.count != c.count[top.id]:
			top.count = c.count[top.id]
			heap.Fix(&c.ranks, 0)
		default:
			c.admitted[top.id] = 0
			c.size--
			return top.id
		}
	}
}

func (c *lfu) Resize(capacity int, evicted func(ID)) {
	for c.capacity = capacity; c.size > capacity; {
		evicted(c.evictTop())
	}
}

func (c *lfu) Forget(id ID) {
	if c.Contains(id) {
		c.admitted[id] = 0
		c.size--
	}
	if int(id) < len(c.count) {
		c.count[id] = 0
	}
	if len(c.ranks) > 2*c.size {
		c.ranks = slices.DeleteFunc(c.ranks, c.gone)
		heap.Init(&c.ranks)
	}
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
