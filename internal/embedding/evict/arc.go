package evict

// arc is the adaptive replacement cache of Megiddo and Modha. It splits the cache between entries
// requested once and entries requested again, and moves the split towards the side whose recently
// evicted ids (ghosts) come back.
type arc struct {
	capacity                int
	target                  float64 // the size that once should have
	once, again             Queue
	onceGhosts, againGhosts Queue
}

func newARC(config Config) *arc {
	return &arc{
		capacity: config.Capacity,
		once:     NewQueue(config.IDs), onceGhosts: NewQueue(config.IDs),
		again: NewQueue(config.IDs), againGhosts: NewQueue(config.IDs),
	}
}

func (c *arc) Contains(id ID) bool { return c.once.Contains(id) || c.again.Contains(id) }

func (c *arc) Access(id ID) (hit bool, evicted ID) {
	onceGhosts, againGhosts := float64(c.onceGhosts.size), float64(c.againGhosts.size)
	switch {
	case c.again.Remove(id) || c.once.Remove(id):
		hit, evicted = true, None
	case c.onceGhosts.Remove(id):
		c.target = min(c.target+max(againGhosts/onceGhosts, 1), float64(c.capacity))
		evicted = c.replace(false)
	case c.againGhosts.Remove(id):
		c.target = max(c.target-max(onceGhosts/againGhosts, 1), 0)
		evicted = c.replace(true)
	default:
		evicted = c.makeRoomForNew()
		c.once.Push(id)
		return false, evicted
	}
	c.again.Push(id)
	return hit, evicted
}

func (c *arc) makeRoomForNew() ID {
	if c.once.size == c.capacity {
		return c.once.Pop()
	}
	c.onceGhosts.trim(c.capacity-c.once.size-1, nil)
	c.againGhosts.trim(2*c.capacity-c.once.size-c.again.size-c.onceGhosts.size-1, nil)
	return c.replace(false)
}

// replace evicts an entry if the cache is full.
func (c *arc) replace(forAgainGhost bool) ID {
	if c.once.size+c.again.size < c.capacity {
		return None
	}
	from, ghosts := &c.again, &c.againGhosts
	size := float64(c.once.size)
	if c.again.size == 0 || size > 0 && (size > c.target || forAgainGhost && size == c.target) {
		from, ghosts = &c.once, &c.onceGhosts
	}
	id := from.Pop()
	ghosts.Push(id)
	return id
}

func (c *arc) Resize(capacity int, evicted func(ID)) {
	c.capacity, c.target = capacity, min(c.target, float64(capacity))
	for c.once.size+c.again.size > capacity {
		evicted(c.replace(false))
	}
}

func (c *arc) Forget(id ID) {
	_ = c.onceGhosts.Remove(id) || c.againGhosts.Remove(id) || c.once.Remove(id) || c.again.Remove(id)
}
