package predict

import (
	"strconv"
	"strings"
)

const (
	// A sample may have up to periodLimit files, such as an image and its mask.
	periodLimit = 4
	digitLimit  = 18
	// ruleChance is the likelihood that a predictor gives to a rule that has just held.
	ruleChance = 0.95
)

// numbered follows names, or offsets, whose numbers go up or down in equal steps.
type numbered struct {
	catalog        *catalog
	real, imagined []Item
	period         int // of the imagined future, or 0
}

func keepLast(items []Item, most int, item Item) []Item {
	if len(items) == most {
		items = items[:copy(items, items[1:])]
	}
	return append(items, item)
}

func (n *numbered) read(s *step) { n.real = keepLast(n.real, 3*periodLimit, s.Item) }

func (n *numbered) rewind() {
	for n.period = 1; 3*n.period <= len(n.real); n.period++ {
		if rounds := n.real[len(n.real)-3*n.period:]; regular(rounds, n.period) {
			n.imagined = append(n.imagined[:0], rounds[n.period:]...)
			return
		}
	}
	n.period = 0
}

// regular reports whether the last of three rounds follows from the first two, and goes somewhere.
func regular(rounds []Item, period int) (moves bool) {
	for i := range period {
		if next, ok := extrapolate(rounds[i], rounds[period+i]); !ok || next != rounds[2*period+i] {
			return false
		}
		moves = moves || rounds[i] != rounds[period+i]
	}
	return moves
}

func (n *numbered) next() (ID, float32) {
	if n.period == 0 {
		return 0, 0
	}
	item, ok := extrapolate(n.imagined[0], n.imagined[n.period])
	if !ok {
		return 0, 0
	}
	n.imagined = keepLast(n.imagined, 2*n.period, item)
	return n.catalog.id(item), ruleChance
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// cutRun cuts text after its first run of digits, or of anything else.
func cutRun(text string) (run, rest string) {
	end := 0
	for end < len(text) && isDigit(text[end]) == isDigit(text[0]) {
		end++
	}
	return text[:end], text[end:]
}

// extrapolate returns the item that is to b as b is to a, if they differ only in their numbers.
func extrapolate(a, b Item) (Item, bool) {
	next := Item{Offset: 2*b.Offset - a.Offset, Length: b.Length}
	if a.Length != b.Length || next.Offset < 0 {
		return Item{}, false
	}
	var room [256]byte
	name := room[:0]
	for a.Path != "" || b.Path != "" {
		var before, now string
		before, a.Path = cutRun(a.Path)
		if now, b.Path = cutRun(b.Path); before == now {
			name = append(name, now...)
			continue
		}
		if before == "" || now == "" || !isDigit(before[0]) || !isDigit(now[0]) || max(len(before), len(now)) > digitLimit {
			return Item{}, false
		}
		from, _ := strconv.ParseInt(before, 10, 64) // they are digits, and few enough
		to, _ := strconv.ParseInt(now, 10, 64)
		if 2*to < from {
			return Item{}, false
		}
		digits := strconv.FormatInt(2*to-from, 10)
		if len(before) == len(now) {
			name = append(name, strings.Repeat("0", max(len(now)-len(digits), 0))...)
		}
		name = append(name, digits...)
	}
	next.Path = string(name)
	return next, true
}
