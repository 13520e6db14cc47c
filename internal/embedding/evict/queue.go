package evict

// queue is an ordered set of ids. It is a log with holes, not a linked list: moving an id to the
// back costs one random read where a list chases three pointers, which decides the speed once the
// ids outgrow the processor's caches.
type queue struct {
	place []uint32 // by id: 1 + its index in log, or 0
	log   []ID     // oldest first, with None where an id has left
	head  int
	size  int
}

func newQueue(ids int) queue { return queue{place: make([]uint32, ids)} }

func (q *queue) contains(id ID) bool { return int(id) < len(q.place) && q.place[id] != 0 }

// remove reports whether id was there.
func (q *queue) remove(id ID) bool {
	if !q.contains(id) {
		return false
	}
	q.log[q.place[id]-1] = None
	q.place[id] = 0
	q.size--
	return true
}

// push adds an id that is not in the queue to its back.
func (q *queue) push(id ID) {
	if len(q.log) == cap(q.log) {
		q.compact()
	}
	q.log = append(q.log, id)
	q.place = Reach(q.place, id)
	q.place[id] = uint32(len(q.log))
	q.size++
}

// pop takes the oldest id from a queue that is not empty.
func (q *queue) pop() ID {
	for q.log[q.head] == None {
		q.head++
	}
	id := q.log[q.head]
	q.head++
	q.place[id] = 0
	q.size--
	return id
}

func (q *queue) compact() {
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
