package table

import (
	"cmp"
	"fmt"
	"slices"
)

const (
	pageCount = 256
	// Classes are compared by the misses that nearShare of the cache would have saved each.
	nearShare = 16
)

// pages divides the cache between the classes. They take pages as they fill. Once none is left, a page at a
// time goes from the class that would gain least from more room to the one that would gain most.
type pages struct {
	classes     []*class
	size        int64
	used, count int64
}

// newPages gives each class its first slots. If there is one class, or all rows fit, nothing is left to divide.
func newPages(s *Settings, classes []*class) (*pages, error) {
	var spans []span
	var end int64
	for _, c := range classes {
		first := (end + c.rowBytes - 1) / c.rowBytes
		spans, end = append(spans, span{int32(first), int32(first + c.rows)}), (first+c.rows)*c.rowBytes
	}
	p, smallest := &pages{classes: classes}, 2*slices.Max(s.RowBytes) // so that a whole row lies in any page
	least := min(end, smallest*int64(len(classes)))
	if len(classes) == 1 {
		spans[0], least = span{0, int32(s.Bytes / s.RowBytes[0])}, s.RowBytes[0]
	} else if end > s.Bytes {
		p.size = max(s.Bytes/max(pageCount, int64(len(classes))), smallest)
		p.count = s.Bytes / p.size
	}
	if s.Bytes < least {
		return nil, fmt.Errorf("a cache of %d bytes is too small for these tables, which need at least %d", s.Bytes, least)
	}
	for i, c := range classes {
		if p.count == 0 {
			c.addSlots(spans[i])
		} else {
			c.nearRows = int(s.Bytes / nearShare / c.rowBytes)
			p.give(c, p.used)
			p.used++
		}
		c.resize(s.Capacity)
	}
	return p, nil
}

// slots returns those of a class that lie wholly in a page.
func (p *pages) slots(c *class, page int64) span {
	return span{int32((page*p.size + c.rowBytes - 1) / c.rowBytes), int32((page + 1) * p.size / c.rowBytes)}
}

func (p *pages) give(c *class, page int64) {
	c.pages = append(c.pages, page)
	c.addSlots(p.slots(c, page))
}

func (c *class) addSlots(slots span) {
	c.fresh = append(c.fresh, slots)
	c.slots += int(slots.end - slots.start)
}

// grow gives a class unused pages until its policy can keep all the rows that it knows.
func (p *pages) grow(c *class) {
	for p.used < p.count && c.known() > c.capacity {
		p.give(c, p.used)
		p.used++
		c.resize(0)
	}
}

// balance moves a page if the near misses have differed by more than the move can cost. It must come between batches.
func (p *pages) balance() {
	if p.count == 0 || p.used < p.count {
		return
	}
	taker := slices.MaxFunc(p.classes, func(a, b *class) int { return cmp.Compare(a.nearMisses, b.nearMisses) })
	var giver *class
	for _, c := range p.classes {
		if len(c.pages) > 1 && (giver == nil || c.nearMisses < giver.nearMisses) {
			giver = c
		}
	}
	if giver == nil {
		return
	}
	cost := int(p.size/giver.rowBytes) + 16
	if lead := taker.nearMisses - giver.nearMisses; lead > cost && 4*lead > giver.nearMisses {
		p.give(taker, p.takeBack(giver))
		taker.resize(0)
	} else if taker.nearMisses < 16*cost {
		return
	}
	for _, c := range p.classes {
		c.nearMisses /= 2
	}
}

// takeBack empties a class's latest page. The rows in it that the policy keeps are loaded again when they are named.
func (p *pages) takeBack(c *class) (page int64) {
	page, c.pages = c.pages[len(c.pages)-1], c.pages[:len(c.pages)-1]
	gone := p.slots(c, page)
	within := func(slot int32) bool { return slot >= gone.start && slot < gone.end }
	c.slots -= int(gone.end - gone.start)
	c.resize(0)
	for _, e := range c.cells {
		if e.key != 0 && within(e.slot) && c.waiting.Contains(e.id) {
			c.dropWaiting(e.id)
		} else if e.key != 0 && within(e.slot) {
			c.release(e.id)
		}
	}
	c.free = slices.DeleteFunc(c.free, within)
	c.fresh = slices.DeleteFunc(c.fresh, func(s span) bool { return within(s.start) })
	return page
}
