package evict

// arc is the adaptive replacement cache of Megiddo and Modha. It splits the cache between entries
// requested once and entries requested again, and moves the split towards the side whose recently
// evicted ids (ghosts) come back.
type arc struct {
	capacity                int
	target                  float64 // the size that once should have
	once, again             queue
	onceGhosts, againGhosts queue
}

func newARC(config Config) *arc {
	return &arc{
		capacity: config.Capacity,
		once:     newQueue(config.IDs), onceGhosts: newQueue(config.IDs),
		again: newQueue(config.IDs), againGhosts: newQueue(config.IDs),
	}
}

func (c *arc) Contains(id ID) bool { return c.once.contains(id) || c.again.contains(id) }

func (c *arc) Access(id ID) (hit bool, evicted ID) {
	onceGhosts, againGhosts := float64(c.onceGhosts.size), float64(c.againGhosts.size)
	switch {
	case c.again.remove(id) || c.once.remove(id):
		hit, evicted = true, None
	case c.onceGhosts.remove(id):
		c.target = min(c.target+max(againGhosts/onceGhosts, 1), float64(c.capacity))
		evicted = c.replace(false)
	case c.againGhosts.remove(id):
		c.target = max(c.target-max(onceGhosts/againGhosts, 1), 0)
		evicted = c.replace(true)
	default:
		evicted = c.makeRoomForNew()
		c.once.push(id)
		return false, evicted
	}
	c.again.push(id)
	return hit, evicted
}

func (c *arc) makeRoomForNew() ID {
	switch {
	case c.once.size+c.again.size < c.capacity:
		return None
	case c.once.size == c.capacity:
		return c.once.pop()
	case c.once.size+c.onceGhosts.size == c.capacity:
		c.onceGhosts.pop()
	case c.onceGhosts.size+c.againGhosts.size == c.capacity:
		c.againGhosts.pop()
	}
	return c.replace(false)
}

func (c *arc) replace(forAgainGhost bool) ID {
	from, ghosts := &c.again, &c.againGhosts
	size := float64(c.once.size)
	if c.again.size == 0 || size > 0 && (size > c.target || forAgainGhost && size == c.target) {
		from, ghosts = &c.once, &c.onceGhosts
	}
	id := from.pop()
	ghosts.push(id)
	return id
}
