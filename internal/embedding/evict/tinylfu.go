package evict

// tinyLFU is W-TinyLFU (Einziger, Friedman and Manes) with a fixed window. New entries pass through an LRU
// window of a hundredth of the cache. One that leaves it enters the main cache, a segmented LRU, only if it has
// lately been requested more often than the entry that it would displace. Ids are dense, so the counts are exact
// where the paper's come from a sketch.
type tinyLFU struct {
	capacity, windowLimit, protectedLimit int
	window, probation, protected          Queue
	counts                                []agedCount
	period                                uint32 // all counts halve when it rises
	counted                               int    // in this period
}

type agedCount struct{ count, period uint32 }

const (
	tinyMostCount = 15
	tinyPeriod    = 10 // in capacities
)

func newTinyLFU(config Config) *tinyLFU {
	c := &tinyLFU{
		window: NewQueue(config.IDs), probation: NewQueue(config.IDs), protected: NewQueue(config.IDs),
		counts: make([]agedCount, config.IDs),
	}
	c.Resize(config.Capacity, nil)
	return c
}

func (c *tinyLFU) Contains(id ID) bool {
	return c.protected.Contains(id) || c.probation.Contains(id) || c.window.Contains(id)
}

func (c *tinyLFU) size() int { return c.window.size + c.probation.size + c.protected.size }

func (c *tinyLFU) count(id ID) uint32 { return c.counts[id].count >> (c.period - c.counts[id].period) }

func (c *tinyLFU) Access(id ID) (hit bool, evicted ID) {
	c.counts = Reach(c.counts, id)
	if count := c.count(id); count < tinyMostCount {
		c.counts[id] = agedCount{count + 1, c.period}
		if c.counted++; c.counted >= tinyPeriod*c.capacity {
			c.counted, c.period = c.counted/2, c.period+1
		}
	}
	if c.protected.Remove(id) || c.probation.Remove(id) {
		c.protected.Push(id)
		c.protected.trim(c.protectedLimit, c.probation.Push)
		return true, None
	}
	hit, evicted = c.window.Remove(id), None
	c.window.Push(id)
	if c.size() > c.capacity {
		evicted = c.evict()
	}
	c.window.trim(c.windowLimit, c.probation.Push)
	return hit, evicted
}

func (c *tinyLFU) evict() ID {
	main := &c.probation
	if main.size == 0 {
		main = &c.protected
	}
	if c.window.size > c.windowLimit && (main.size == 0 || c.count(c.window.Front()) <= c.count(main.Front())) {
		return c.window.Pop()
	}
	return main.Pop()
}

func (c *tinyLFU) Resize(capacity int, evicted func(ID)) {
	c.capacity, c.windowLimit = capacity, max(capacity/100, 1)
	c.protectedLimit = (capacity - c.windowLimit) * 4 / 5
	for c.size() > capacity {
		evicted(c.evict())
	}
}

func (c *tinyLFU) Forget(id ID) {
	_ = c.window.Remove(id) || c.probation.Remove(id) || c.protected.Remove(id)
	if int(id) < len(c.counts) {
		c.counts[id].count = 0
	}
}
