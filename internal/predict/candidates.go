package predict

import (
	"math"
	"math/bits"
)

// The GRU does not score every file, only those that have followed the stream's latest ones before.
const (
	Candidates        = 16
	CandidateFeatures = 3*len(orders) + 2
	// StepFeatures are the inputs beside the file and the worker.
	StepFeatures = 4
	// Workers is the number of worker embeddings.
	Workers = 16
)

// Shortlist holds the candidates for one step. Features are in 255ths, as they are stored for training.
type Shortlist struct {
	Len      int
	IDs      [Candidates]ID
	Features [Candidates][CandidateFeatures]uint8
}

var countFeature = func() (table [256]uint8) {
	for count := range table {
		table[count] = uint8(min(255*math.Log1p(float64(count))/math.Log1p(countLimit+1), 255))
	}
	return table
}()

// past is a stream's latest items, the last first, and 0 before its start.
type past [24]ID

func (p *past) add(id ID) {
	copy(p[1:], p[:])
	p[0] = id
}

// signature is a Bloom filter of items. Bit 0 is set in any that is in use.
type signature [4]uint64

func (p *past) signature() signature {
	s := signature{1}
	for _, id := range p {
		hash := uint64(id) * 0x9e3779b97f4a7c15
		hash = (hash ^ hash>>32) * 0xd6e8feb86659fd93
		for _, bit := range [...]uint8{uint8(hash >> 56), uint8(hash >> 48)} {
			if id != 0 {
				s[bit/64] |= 1 << (bit % 64)
			}
		}
	}
	return s
}

// experience is what a GRU's candidates come from.
type experience struct {
	table *successors
	// preludes hold, by ID, the items that have come shortly before each read of an item. Weights
	// alone need many more examples to find one such item among those that came by chance.
	preludes []signature
}

func newExperience() *experience { return &experience{table: newSuccessors()} }

// learn takes in an item, and adds it to the past.
func (e *experience) learn(p *past, id ID) {
	e.table.learn(prefix(p[:]), id)
	for int(id) >= len(e.preludes) {
		e.preludes = append(e.preludes, signature{})
	}
	now, prelude := p.signature(), &e.preludes[id]
	if *prelude == (signature{}) {
		*prelude = now
	}
	for i := range prelude {
		prelude[i] &= now[i]
	}
	p.add(id)
}

// shortlist describes each candidate by its share, count and recency after each length of context,
// and by how much of its prelude is missing.
func (e *experience) shortlist(p *past, list *Shortlist) {
	*list = Shortlist{}
	var room [fanRows * rowWidth]successor
	for i, order := range orders {
		found, total := e.table.after(prefix(p[:]), order, room[:0])
		for _, next := range found {
			at := list.Index(next.id)
			if at == Candidates {
				if list.Len == Candidates {
					continue
				}
				at, list.IDs[list.Len] = list.Len, next.id
				list.Len++
			}
			features := list.Features[at][3*i:]
			if features[0], features[1] = uint8(255*next.count/total), countFeature[next.count]; next.latest {
				features[2] = 255
			}
		}
	}
	now := p.signature()
	for at, id := range list.IDs[:list.Len] {
		missing := 0
		for i, word := range e.preludes[id] {
			missing += bits.OnesCount64(word &^ now[i])
		}
		features := list.Features[at][3*len(orders):]
		if features[0] = uint8(min(missing, 15) * 17); missing == 0 {
			features[1] = 255
		}
	}
}

// Index returns where an item is, or Candidates.
func (l *Shortlist) Index(id ID) int {
	for i := range l.Len {
		if l.IDs[i] == id {
			return i
		}
	}
	return Candidates
}

// Input is what the GRU reads of one access.
type Input struct {
	ID       ID
	Worker   int32 // below Workers
	Features [StepFeatures]float32
}

func inputOf(c *catalog, id ID, worker int32, pause float32) Input {
	in := Input{ID: id, Worker: max(worker+1, 0) % Workers, Features: [StepFeatures]float32{pause}}
	if e := &c.entries[id]; e.length > 0 {
		in.Features[1], in.Features[2], in.Features[3] = 1, float32(math.Log1p(float64(e.offset))/20), float32(math.Log1p(float64(e.length))/20)
	}
	return in
}
