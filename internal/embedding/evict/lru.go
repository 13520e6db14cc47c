package evict

// lru evicts the entry that was requested longest ago.
type lru struct{ fifo }

func (c *lru) Access(id ID) (hit bool, evicted ID) {
	hit = c.order.Remove(id)
	return hit, c.insert(id)
}
