package predict

// prefix is a stream's latest items, the last first, and 0 before its start.
type prefix [4]ID

func (c prefix) then(id ID) prefix { return prefix{id, c[0], c[1], c[2]} }

// orders are the lengths of context that are counted, the longest first.
var orders = [...]int{4, 2, 1}

const (
	rowWidth = 4
	// What follows a single item is spread over fanRows rows, as it varies the most.
	fanRows    = 4
	countLimit = 30
	setSize    = 4
	// rowLimit rows take 100 MB, and hold an order of over a million files at every length of context.
	rowLimit = 1 << 22
	// Each fresh shuffle brings new contexts, so the rows are also bounded by the number of items. This holds several orders of them.
	rowsPerItem, leastRowLimit = 32, 1 << 14
)

// row counts what has followed one context, the latest first.
type row struct {
	tag   uint32 // 0 in an empty row
	next  [rowWidth]ID
	count [rowWidth]uint8
}

// successors counts what has followed each context. Once it has its full size, a new context
// takes the place of one that has been seen little.
type successors struct {
	rows  []row
	used  int
	items ID // the highest seen
}

func newSuccessors() *successors { return &successors{rows: make([]row, 1024)} }

func tagOf(c prefix, order int, fan ID) uint32 {
	const odd = 0x9e3779b97f4a7c15
	hash := uint64(order)<<8 | uint64(fan)
	for _, id := range c[:order] {
		hash = (hash*odd + uint64(id)) * odd
		hash ^= hash >> 32
	}
	return max(uint32(hash*odd>>32), 1)
}

// sets returns the two places where a tag may be. With a choice, sets fill evenly.
func (s *successors) sets(tag uint32) [2][]row {
	count := uint64(len(s.rows) / setSize)
	first, second := uint64(tag)*count>>32, uint64(tag*0x85ebca6b)*count>>32
	return [2][]row{s.rows[first*setSize:][:setSize], s.rows[second*setSize:][:setSize]}
}

func (s *successors) find(tag uint32) *row {
	for _, set := range s.sets(tag) {
		for i := range set {
			if set[i].tag == tag {
				return &set[i]
			}
		}
	}
	return nil
}

func (s *successors) limit() int { return min(max(rowsPerItem*int(s.items), leastRowLimit), rowLimit) }

// place returns an empty row for a new tag.
func (s *successors) place(tag uint32) *row {
	sets := s.sets(tag)
	least := &sets[0][0]
	for i := range setSize {
		for _, set := range sets {
			if set[i].count[0] < least.count[0] {
				least = &set[i]
			}
		}
	}
	if len(s.rows) < s.limit() && (least.tag != 0 || s.used > len(s.rows)/2) {
		old := s.rows
		s.rows, s.used = make([]row, 2*len(old)), 0
		for _, r := range old {
			if r.tag != 0 {
				*s.place(r.tag) = r
			}
		}
		return s.place(tag)
	}
	if least.tag == 0 {
		s.used++
	}
	*least = row{tag: tag}
	return least
}

func (s *successors) learn(c prefix, next ID) {
	s.items = max(s.items, next)
	for _, order := range orders {
		if c[order-1] == 0 {
			continue
		}
		var fan ID
		if order == 1 {
			fan = next % fanRows
		}
		tag := tagOf(c, order, fan)
		r := s.find(tag)
		if r == nil {
			r = s.place(tag)
		}
		r.add(next)
	}
}

func (r *row) add(next ID) {
	at, count := 0, uint8(0)
	for i := range r.next {
		if r.next[i] == next {
			at, count = i, r.count[i]
			break
		}
		if r.count[i] <= r.count[at] {
			at = i
		}
	}
	copy(r.next[1:at+1], r.next[:at])
	copy(r.count[1:at+1], r.count[:at])
	if r.next[0], r.count[0] = next, count+1; count == countLimit {
		for i := range r.count {
			r.count[i] = (r.count[i] + 1) / 2
		}
	}
}

// successor is one item that has followed a context.
type successor struct {
	id     ID
	count  int
	latest bool // in its row
}

// after appends what has followed the last `order` items of a context, and returns their total count too.
func (s *successors) after(c prefix, order int, found []successor) (_ []successor, total int) {
	rows := ID(1)
	if c[order-1] == 0 {
		return found, 0
	} else if order == 1 {
		rows = fanRows
	}
	for fan := range rows {
		r := s.find(tagOf(c, order, fan))
		for i := 0; r != nil && i < rowWidth && r.next[i] != 0; i++ {
			found, total = append(found, successor{r.next[i], int(r.count[i]), i == 0}), total+int(r.count[i])
		}
	}
	return found, total
}
