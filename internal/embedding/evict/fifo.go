package evict

// fifo evicts the entry that was inserted longest ago.
type fifo struct {
	capacity int
	order    queue
}

func (c *fifo) Contains(id ID) bool { return c.order.contains(id) }

func (c *fifo) Access(id ID) (hit bool, evicted ID) {
	if c.order.contains(id) {
		return true, None
	}
	evicted = None
	if c.order.size == c.capacity {
		evicted = c.order.pop()
	}
	c.order.push(id)
	return false, evicted
}
