package evict

// lirs is LIRS (Jiang and Zhang). Most of the cache holds hot entries, those whose last two requests were closest
// together, and a hundredth holds cold ones. A cold entry turns hot if it is requested again before the least
// recent hot one, so a loop that is longer than the cache keeps a fixed part.
type lirs struct {
	capacity, hotLimit, hotCount int
	stack                        Queue // by recency, back to the least recent hot entry
	cold                         Queue // cached, and not hot
	ghosts                       Queue // in the stack, and not cached
	hot                          []bool
}

// lirsGhosts bounds the ghosts, in capacities.
const lirsGhosts = 4

func newLIRS(config Config) *lirs {
	c := &lirs{
		stack: NewQueue(config.IDs), cold: NewQueue(config.IDs), ghosts: NewQueue(config.IDs),
		hot: make([]bool, config.IDs),
	}
	c.Resize(config.Capacity, nil)
	return c
}

func (c *lirs) Contains(id ID) bool { return int(id) < len(c.hot) && c.hot[id] || c.cold.Contains(id) }

func (c *lirs) Access(id ID) (hit bool, evicted ID) {
	c.hot = Reach(c.hot, id)
	hit, evicted = c.hot[id] || c.cold.Remove(id), None
	recent := c.stack.Remove(id)
	if !hit {
		c.ghosts.Remove(id)
		if c.hotCount+c.cold.size == c.capacity {
			evicted = c.evict()
		}
	}
	c.stack.Push(id)
	switch {
	case c.hot[id]:
	case recent || c.hotCount < c.hotLimit:
		c.hot[id] = true
		c.hotCount++
	default:
		c.cold.Push(id)
	}
	c.settle()
	return hit, evicted
}

func (c *lirs) evict() ID {
	id := c.cold.Pop()
	if c.stack.Contains(id) {
		c.ghosts.Push(id)
		for c.ghosts.size > lirsGhosts*c.capacity {
			c.stack.Remove(c.ghosts.Pop())
		}
	}
	return id
}

// settle cools the hot entries beyond the limit, and leaves a hot one at the stack's end.
func (c *lirs) settle() {
	for c.stack.size > 0 && (!c.hot[c.stack.Front()] || c.hotCount > c.hotLimit) {
		if id := c.stack.Pop(); c.hot[id] {
			c.hot[id] = false
			c.hotCount--
			c.cold.Push(id)
		} else {
			c.ghosts.Remove(id)
		}
	}
}

func (c *lirs) Resize(capacity int, evicted func(ID)) {
	c.capacity, c.hotLimit = capacity, capacity-max(capacity/100, 1)
	c.settle()
	for c.hotCount+c.cold.size > capacity {
		evicted(c.evict())
	}
}

func (c *lirs) Forget(id ID) {
	if int(id) < len(c.hot) && c.hot[id] {
		c.hot[id] = false
		c.hotCount--
	}
	c.stack.Remove(id)
	c.cold.Remove(id)
	c.ghosts.Remove(id)
	c.settle()
}
