// Package table is the Go half of gofetch.embedding: it decides which rows of an embedding table
// stay on the device, and reads the others from a file ahead of their use.
package table

import (
	"fmt"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

// Plan says how to serve one batch. The batch gets a small table of its own, of the distinct rows
// that it names: first those copied from Slots, then the Missing ones. So a batch may be larger
// than the cache, and nothing that it evicts is lost to it.
type Plan struct {
	Local   []int64 // for each index, its row in the batch's table
	Slots   []int64 // the device slots of the rows that are there
	Missing []int64 // the rows to get from the store

	// After that, row KeepFrom[i] of the batch's table goes to device slot KeepTo[i].
	KeepFrom, KeepTo []int64
	// And row Ahead[i] of the store goes to slot AheadTo[i] of the ring, for a later batch.
	Ahead, AheadTo []int64

	Prefetched int     // how many distinct rows were found in the ring
	Wasted     int     // how many left the ring unused
	fromRing   []int32 // for each of Missing, its slot in the ring, or -1
}

// Settings describe a table.
type Settings struct {
	Rows     int64
	Capacity int // device slots that the policy manages
	RingRows int // slots for prefetched rows, reused in turn

	// RingOnDevice makes the ring's slots follow the policy's on the device. Otherwise the ring is
	// a File's, and rows in it are among the Missing.
	RingOnDevice bool

	Policy     evict.Policy
	Guesser    nextrow.Guesser // optional
	Confidence float32
}

// Planner makes the plans for one table. It is not safe for concurrent use.
//
// Rows get dense ids at their first mention, so that the policy's memory follows the rows in use
// and not the table's size.
type Planner struct {
	Settings
	ids      map[int64]evict.ID
	rows     []rowState // by id
	ring     []evict.ID // by slot
	nextRing int
	filled   int32 // device slots in use
	batch    []evict.ID
	distinct []evict.ID
	plan     Plan
}

// rowState holds positions plus one, so that 0 means none.
type rowState struct {
	row               int64
	slot, ring, local int32
	moved             bool // it was given a slot during this batch
}

// NewPlanner returns a Planner for an empty device.
func NewPlanner(settings Settings) *Planner {
	return &Planner{Settings: settings, ids: map[int64]evict.ID{}}
}

// RangeError is the error for an index that names no row.
type RangeError struct{ index, rows int64 }

func (e RangeError) Error() string {
	return fmt.Sprintf("index %d is out of range for a table of %d rows", e.index, e.rows)
}

// Lookup plans a batch. Upcoming holds indices of later batches, soonest first; when known is
// false, the guesser is asked instead. An error leaves everything as it was. The plan is valid
// until the next call.
func (p *Planner) Lookup(indices, upcoming []int64, known bool) (*Plan, error) {
	for _, index := range indices {
		if index < 0 || index >= p.Rows {
			return nil, RangeError{index, p.Rows}
		}
	}
	plan := &p.plan
	*plan = Plan{
		Local: plan.Local[:0], Slots: plan.Slots[:0], Missing: plan.Missing[:0], fromRing: plan.fromRing[:0],
		KeepFrom: plan.KeepFrom[:0], KeepTo: plan.KeepTo[:0], Ahead: plan.Ahead[:0], AheadTo: plan.AheadTo[:0],
	}
	p.locate(indices)
	p.admit()
	for _, row := range upcoming {
		// A bad index here is reported when its own batch comes.
		if row >= 0 && row < p.Rows {
			p.fetchAhead(p.id(row))
		}
	}
	if !known && p.Guesser != nil {
		for _, guess := range p.Guesser.Guess(p.Policy.Contains) {
			if guess.Confidence >= p.Confidence {
				p.fetchAhead(guess.ID)
			}
		}
	}
	return plan, nil
}

func (p *Planner) id(row int64) evict.ID {
	id, known := p.ids[row]
	if !known {
		id = evict.ID(len(p.rows))
		p.ids[row] = id
		p.rows = append(p.rows, rowState{row: row})
	}
	return id
}

// locate finds each distinct row as things stand before the batch.
func (p *Planner) locate(indices []int64) {
	plan := &p.plan
	p.batch, p.distinct = p.batch[:0], p.distinct[:0]
	for _, index := range indices {
		id := p.id(index)
		p.batch = append(p.batch, id)
		state := &p.rows[id]
		if state.local != 0 {
			continue
		}
		p.distinct = append(p.distinct, id)
		slot := state.slot
		if state.ring != 0 && p.RingOnDevice {
			slot = int32(p.Capacity) + state.ring
		}
		if slot != 0 {
			plan.Slots = append(plan.Slots, int64(slot-1))
			state.local = int32(len(plan.Slots))
		} else {
			plan.Missing, plan.fromRing = append(plan.Missing, index), append(plan.fromRing, state.ring-1)
			state.local = -int32(len(plan.Missing))
		}
		if state.ring != 0 {
			plan.Prefetched++
			p.ring[state.ring-1], state.ring = evict.None, 0
		}
	}
	for _, id := range p.batch {
		state := &p.rows[id]
		if state.local < 0 {
			state.local = int32(len(plan.Slots)) - state.local
		}
		plan.Local = append(plan.Local, int64(state.local-1))
	}
}

// admit runs the policy over the batch, and keeps the rows that end up in a new slot.
func (p *Planner) admit() {
	for _, id := range p.batch {
		if p.Guesser != nil {
			p.Guesser.Observe(id)
		}
		hit, evicted := p.Policy.Access(id)
		if hit {
			continue
		}
		state := &p.rows[id]
		state.moved = true
		if evicted == evict.None {
			p.filled++
			state.slot = p.filled
		} else {
			state.slot, p.rows[evicted].slot = p.rows[evicted].slot, 0
		}
	}
	plan := &p.plan
	for _, id := range p.distinct {
		state := &p.rows[id]
		if state.moved && state.slot != 0 {
			plan.KeepFrom, plan.KeepTo = append(plan.KeepFrom, int64(state.local-1)), append(plan.KeepTo, int64(state.slot-1))
		}
		state.local, state.moved = 0, false
	}
}

func (p *Planner) fetchAhead(id evict.ID) {
	state, plan := &p.rows[id], &p.plan
	if state.slot != 0 || state.ring != 0 || len(plan.Ahead) == p.RingRows {
		return
	}
	if p.nextRing == len(p.ring) {
		p.ring = append(p.ring, id)
	} else if unused := p.ring[p.nextRing]; unused != evict.None {
		p.rows[unused].ring = 0
		plan.Wasted++
	}
	p.ring[p.nextRing], state.ring = id, int32(p.nextRing+1)
	plan.Ahead, plan.AheadTo = append(plan.Ahead, state.row), append(plan.AheadTo, int64(p.nextRing))
	p.nextRing = (p.nextRing + 1) % p.RingRows
}
