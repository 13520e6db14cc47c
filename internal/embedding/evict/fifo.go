package evict

// fifo evicts the entry that was inserted longest ago.
type fifo struct {
	capacity int
	order    Queue
}

func (c *fifo) Contains(id ID) bool { return c.order.Contains(id) }

func (c *fifo) Access(id ID) (hit bool, evicted ID) {
	if c.order.Contains(id) {
		return true, None
	}
	return false, c.insert(id)
}

func (c *fifo) insert(id ID) (evicted ID) {
	evicted = None
	if c.order.size == c.capacity {
		evicted = c.order.Pop()
	}
	c.order.Push(id)
	return evicted
}

func (c *fifo) Resize(capacity int, evicted func(ID)) {
	c.capacity = capacity
	c.order.trim(capacity, evicted)
}

func (c *fifo) Forget(id ID) { c.order.Remove(id) }
