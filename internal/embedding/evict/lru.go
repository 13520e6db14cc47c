package evict

// lru evicts the entry that was requested longest ago.
type lru struct {
	capacity int
	order    queue
}

func (c *lru) Contains(id ID) bool { return c.order.contains(id) }

func (c *lru) Access(id ID) (hit bool, evicted ID) {
	hit, evicted = c.order.remove(id), None
	if c.order.size == c.capacity {
		evicted = c.order.pop()
	}
	c.order.push(id)
	return hit, evicted
}
