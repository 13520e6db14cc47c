package evict

import "iter"

// Queue is an ordered set of ids. It is a log with holes, not a linked list: moving an id to the
// back costs one random read where a list chases three pointers, which decides the speed once the
// ids outgrow the processor's caches. The zero value is empty.
type Queue struct {
	place []uint32 // by id: 1 + its index in log, or 0
	log   []ID     // oldest first, with None where an id has left
	head  int
	size  int
}

// NewQueue returns an empty Queue that has room for so many ids.
func NewQueue(ids int) Queue { return Queue{place: make([]uint32, ids)} }

// Len is the number of ids in the queue.
func (q *Queue) Len() int { return q.size }

// Contains reports whether id is in the queue.
func (q *Queue) Contains(id ID) bool { return int(id) < len(q.place) && q.place[id] != 0 }

// Remove reports whether id was there.
func (q *Queue) Remove(id ID) bool {
	if !q.Contains(id) {
		return false
	}
	q.log[q.place[id]-1] = None
	q.place[id] = 0
	q.size--
	return true
}

// Push adds an id that is not in the queue to its back.
func (q *Queue) Push(id ID) {
	if len(q.log) == cap(q.log) {
		q.compact()
	}
	q.log = append(q.log, id)
	q.place = Reach(q.place, id)
	q.place[id] = uint32(len(q.log))
	q.size++
}

// Front is the oldest id of a queue that is not empty.
func (q *Queue) Front() ID {
	for q.log[q.head] == None {
		q.head++
	}
	return q.log[q.head]
}

// Pop takes the oldest id from a queue that is not empty.
func (q *Queue) Pop() ID {
	id := q.Front()
	q.head++
	q.place[id] = 0
	q.size--
	return id
}

// All gives the ids, oldest first. The queue must not change meanwhile.
func (q *Queue) All() iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for _, id := range q.log[q.head:] {
			if id != None && !yield(id) {
				return
			}
		}
	}
}

// trim drops the oldest ids beyond limit, and reports each to dropped unless that is nil.
func (q *Queue) trim(limit int, dropped func(ID)) {
	for q.size > max(limit, 0) {
		if id := q.Pop(); dropped != nil {
			dropped(id)
		}
	}
}

func (q *Queue) compact() {
	live := q.log[:0]
	if 2*q.size >= cap(q.log) {
		live = make([]ID, 0, min(3*q.size+64, int(None)))
	}
	for _, id := range q.log[q.head:] {
		if id != None {
			live = append(live, id)
			q.place[id] = uint32(len(live))
		}
	}
	q.log, q.head = live, 0
}
