package predict

import (
	"cmp"
	"slices"
	"strings"
)

// The orders in which programs go through a folder.
const (
	byName = iota
	byNumber
	asStored
	sortings
)

// Listing is a folder's entries in each of those orders.
type Listing struct {
	names    []string // sorted
	sequence [sortings][]int32
	place    [sortings][]int32 // the inverse
}

// NewListing takes the names as the file system gave them, those of folders with a final slash.
func NewListing(stored []string) *Listing {
	l := &Listing{names: slices.Sorted(slices.Values(stored))}
	for i, name := range stored {
		at, _ := slices.BinarySearch(l.names, name)
		l.sequence[byName], l.sequence[asStored] = append(l.sequence[byName], int32(i)), append(l.sequence[asStored], int32(at))
	}
	l.sequence[byNumber] = slices.Clone(l.sequence[byName])
	slices.SortFunc(l.sequence[byNumber], func(a, b int32) int { return compareNumbers(l.names[a], l.names[b]) })
	for sorting, sequence := range l.sequence {
		l.place[sorting] = make([]int32, len(sequence))
		for place, name := range sequence {
			l.place[sorting][name] = int32(place)
		}
	}
	return l
}

// Len is the number of entries.
func (l *Listing) Len() int { return len(l.names) }

func (l *Listing) placeOf(name string, sorting int) (int, bool) {
	at, found := slices.BinarySearch(l.names, name)
	if !found {
		return 0, false
	}
	return int(l.place[sorting][at]), true
}

func (l *Listing) at(place, sorting int) string { return l.names[l.sequence[sorting][place]] }

// compareNumbers puts img9 before img10.
func compareNumbers(a, b string) int {
	for a != "" && b != "" {
		var one, other string
		one, a = cutRun(a)
		other, b = cutRun(b)
		order := 0
		if isDigit(one[0]) && isDigit(other[0]) {
			one, other = strings.TrimLeft(one, "0"), strings.TrimLeft(other, "0")
			order = len(one) - len(other)
		}
		if order = cmp.Or(order, strings.Compare(one, other)); order != 0 {
			return order
		}
	}
	return len(a) - len(b)
}
