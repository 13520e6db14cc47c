// Package eviction decides which of a job's files a full tier gives up first. The disk and the page
// cache share it.
//
// Files with no known next use go first, the most recently read before the others: under a fresh
// shuffle that leaves a stable subset in place, which is the best that any policy can do. After
// them comes the file whose next use is farthest away.
package eviction

import (
	"container/heap"
	"math"
)

// Never is the next use of a file that no plan mentions. Other uses are positions in the plans.
const Never = math.MaxInt64 / 2

// Item is a file that could be given up.
type Item[T any] struct {
	Value T

	awaited bool
	read    int64 // when it was added
	id      uint64
	rank    int64
	index   int
}

// Order ranks files by an id of the caller's choice. It is not safe for concurrent use.
type Order[T any] struct {
	items byRank[T]
	byID  map[uint64]*Item[T]
	reads int64
	epoch int64 // the value of reads when the epoch began
}

// Len returns the number of files.
func (o *Order[T]) Len() int { return len(o.items) }

// Add records a file that has just been read, in place of any with the same id.
func (o *Order[T]) Add(id uint64, value T, nextUse int64) {
	o.Remove(id)
	if o.reads++; nextUse == Never {
		nextUse += o.reads
	}
	if o.byID == nil {
		o.byID = map[uint64]*Item[T]{}
	}
	item := &Item[T]{Value: value, id: id, rank: nextUse, read: o.reads}
	o.byID[id] = item
	heap.Push(&o.items, item)
}

// Expect changes a file's next use, if the file is here.
func (o *Order[T]) Expect(id uint64, nextUse int64) {
	if item := o.byID[id]; item != nil && (nextUse != Never || item.rank < Never) {
		item.rank, item.awaited = nextUse, nextUse != Never
		heap.Fix(&o.items, item.index)
	}
}

// Remove takes a file out of the order, and returns it if it was there.
func (o *Order[T]) Remove(id uint64) *Item[T] {
	item := o.byID[id]
	if item != nil {
		delete(o.byID, id)
		heap.Remove(&o.items, item.index)
	}
	return item
}

// NewEpoch says that every file here is likely to be read again, whether or not a plan has named it yet.
func (o *Order[T]) NewEpoch() { o.epoch = o.reads }

// Spare reports whether the first file has been read in this epoch, and since a plan last named it.
// Giving up any other is sure to cost a fetch, which waiting a little would save.
func (o *Order[T]) Spare() bool {
	return len(o.items) > 0 && !o.items[0].awaited && o.items[0].read > o.epoch
}

// Pop removes and returns the first file. There must be one.
func (o *Order[T]) Pop() *Item[T] { return o.Remove(o.items[0].id) }

// Forget removes and returns one of the files that are far from being given up. There must be one.
func (o *Order[T]) Forget() *Item[T] { return o.Remove(o.items[len(o.items)-1].id) }

type byRank[T any] []*Item[T]

func (h byRank[T]) Len() int           { return len(h) }
func (h byRank[T]) Less(i, j int) bool { return h[i].rank > h[j].rank }

func (h byRank[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *byRank[T]) Push(x any) {
	item := x.(*Item[T])
	item.index = len(*h)
	*h = append(*h, item)
}

func (h *byRank[T]) Pop() any {
	last := len(*h) - 1
	item := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return item
}
