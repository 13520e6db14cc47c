package evict

// s3fifo is S3-FIFO (Yang et al.) as first published. New entries wait in a small queue
// of a tenth of the cache, and move to the main queue after two hits there, or if they return
// while still remembered as ghosts.
type s3fifo struct {
	capacity, smallShare, ghostLimit int
	small, main, ghosts              Queue
	marks                            []uint8 // by id: 1 + its hits if it is cached, or 0
}

const (
	s3Unused   = 1
	s3Promoted = s3Unused + 2
	s3MostUsed = s3Unused + 3
)

func newS3FIFO(config Config) *s3fifo {
	c := &s3fifo{
		small: NewQueue(config.IDs), main: NewQueue(config.IDs), ghosts: NewQueue(config.IDs),
		marks: make([]uint8, config.IDs),
	}
	c.Resize(config.Capacity, nil)
	return c
}

func (c *s3fifo) Contains(id ID) bool { return int(id) < len(c.marks) && c.marks[id] != 0 }

func (c *s3fifo) full() bool { return c.small.size+c.main.size == c.capacity }

func (c *s3fifo) Access(id ID) (hit bool, evicted ID) {
	if c.Contains(id) {
		c.marks[id] = min(c.marks[id]+1, s3MostUsed)
		return true, None
	}
	toMain := c.ghosts.Remove(id)
	evicted = None
	if c.full() {
		evicted = c.evict()
	}
	c.marks = Reach(c.marks, id)
	c.marks[id] = s3Unused
	if toMain {
		c.main.Push(id)
	} else {
		c.small.Push(id)
	}
	return false, evicted
}

func (c *s3fifo) accessHits(ids []ID) int {
	marks := c.marks
	for i, id := range ids {
		if int(id) >= len(marks) || marks[id] == 0 {
			return i
		}
		marks[id] = uint8(min(uint32(marks[id])+1, s3MostUsed))
	}
	return len(ids)
}

func (c *s3fifo) evict() ID {
	if c.main.size <= c.capacity-c.smallShare || c.main.size == 0 {
		for c.small.size > 0 {
			id := c.small.Front()
			if c.marks[id] < s3Promoted {
				c.drop(id)
				return id
			}
			c.marks[id] = s3Unused
			c.main.Push(c.small.Pop())
		}
	}
	for {
		id := c.main.Pop()
		if c.marks[id]--; c.marks[id] == 0 {
			return id
		}
		c.main.Push(id)
	}
}

// drop evicts a cached entry, wherever it is.
func (c *s3fifo) drop(id ID) {
	c.marks[id] = 0
	if c.small.Remove(id) {
		c.ghosts.Push(id)
		c.ghosts.trim(c.ghostLimit, nil)
	} else {
		c.main.Remove(id)
	}
}

func (c *s3fifo) Resize(capacity int, evicted func(ID)) {
	c.capacity, c.smallShare, c.ghostLimit = capacity, max(capacity/10, 1), int(float64(capacity)*0.9)
	for c.small.size+c.main.size > capacity {
		evicted(c.evict())
	}
}

func (c *s3fifo) Forget(id ID) {
	if !c.ghosts.Remove(id) && (c.small.Remove(id) || c.main.Remove(id)) {
		c.marks[id] = 0
	}
}
