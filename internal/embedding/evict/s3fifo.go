package evict

// s3fifo is S3-FIFO (Yang et al.) as first published. New entries wait in a small queue
// of a tenth of the cache, and move to the main queue after two hits there, or if they return
// while still remembered as ghosts.
type s3fifo struct {
	capacity, smallShare, ghostLimit int
	small, main, ghosts              queue
	hits                             []uint8
}

const (
	s3HitsToPromote = 2
	s3MostHits      = 3
)

func newS3FIFO(config Config) *s3fifo {
	return &s3fifo{
		capacity:   config.Capacity,
		smallShare: max(config.Capacity/10, 1),
		ghostLimit: int(float64(config.Capacity) * 0.9),
		small:      newQueue(config.IDs), main: newQueue(config.IDs), ghosts: newQueue(config.IDs),
		hits: make([]uint8, config.IDs),
	}
}

func (c *s3fifo) Contains(id ID) bool { return c.main.contains(id) || c.small.contains(id) }

func (c *s3fifo) Access(id ID) (hit bool, evicted ID) {
	if c.Contains(id) {
		c.hits[id] = min(c.hits[id]+1, s3MostHits)
		return true, None
	}
	toMain := c.ghosts.remove(id)
	evicted = None
	if c.small.size+c.main.size == c.capacity {
		evicted = c.evict()
	}
	c.hits = Reach(c.hits, id)
	c.hits[id] = 0
	if toMain {
		c.main.push(id)
	} else {
		c.small.push(id)
	}
	return false, evicted
}

func (c *s3fifo) evict() ID {
	if c.main.size <= c.capacity-c.smallShare {
		for c.small.size > 0 {
			id := c.small.pop()
			if c.hits[id] < s3HitsToPromote {
				c.ghosts.push(id)
				if c.ghosts.size > c.ghostLimit {
					c.ghosts.pop()
				}
				return id
			}
			c.hits[id] = 0
			c.main.push(id)
		}
	}
	for {
		id := c.main.pop()
		if c.hits[id] == 0 {
			return id
		}
		c.hits[id]--
		c.main.push(id)
	}
}
