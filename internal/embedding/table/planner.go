// Package table is the Go half of gofetch.embedding: it decides which rows of some embedding tables
// stay on the device, and reads the others from their files ahead of their use.
package table

import (
	"cmp"
	"slices"

	"gofetch/internal/embedding/evict"
)

// Phase says when the client copies a row.
type Phase int64

const (
	// Before rows go to their slots before the batch is pooled.
	Before Phase = iota
	// Spilled rows are needed and have found no slot, as when a batch is larger than the cache. A class's are numbered
	// -1, -2 and so on in the order of the loads, and the batch has those numbers as their slots. Once it has been pooled,
	// those whose Slot is not -1 go there.
	Spilled
	// After rows are prefetched, and go to their slots last.
	After
)

// Load is a row that has to reach the device.
type Load struct {
	Phase Phase
	Table int
	Row   int64
	Slot  int32

	id   evict.ID
	read int // where its bytes are among those that were read ahead, or -1
}

// Counts say how a table's distinct rows were found, and how many of its prefetched ones were dropped unused.
type Counts struct{ Table, Batches, Indices, Hits, Prefetched, OnDemand, Wasted int64 }

// Plan says how to serve one batch.
type Plan struct {
	Loads  []Load // those of one phase and source are together
	Counts []Counts
	// Ahead are prefetched rows of files. They are to be read after the reply, and come with the next plan.
	Ahead []Load
}

// Planner makes the plans for one cache. It is not safe for concurrent use.
type Planner struct {
	settings   Settings
	firstKeys  []int64 // by table
	classes    []*class
	pages      *pages
	remembered int   // retired rows for each cached one
	counted    []int // by table: 1 + its index in plan.Counts, or 0
	plan       Plan
}

// leastRemembered retired rows are kept however small the cache.
const leastRemembered = 1 << 14

// NewPlanner returns a Planner for an empty device.
func NewPlanner(settings Settings) (_ *Planner, err error) {
	if err := settings.check(); err != nil {
		return nil, err
	}
	if settings.Policy, err = evict.Canonical(settings.Policy); err != nil {
		return nil, err
	}
	p := &Planner{settings: settings, counted: make([]int, len(settings.Tables)), remembered: 4}
	if slices.Contains([]string{"lru", "fifo", "arc", "s3fifo"}, settings.Policy) && settings.NewGuesser == nil {
		p.remembered = 1 // they make no use of more
	}
	for number, size := range settings.RowBytes {
		c := &class{number: number, rowBytes: size}
		c.wasted = func(key int64) { p.counts(c.tableOf(key)).Wasted++ }
		if c.policy, err = settings.newPolicy(); err != nil {
			return nil, err
		}
		if settings.NewGuesser != nil {
			c.guesser = settings.NewGuesser()
		}
		p.classes = append(p.classes, c)
	}
	p.layOutKeys()
	p.pages, err = newPages(&settings, p.classes)
	return p, err
}

// layOutKeys lays each class's tables end to end, the smallest first. Those are looked up in an array
// as far as that has no more entries than a quarter of the rows that the cache can hold.
func (p *Planner) layOutKeys() {
	tables, order := p.settings.Tables, make([]int, len(p.settings.Tables))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(tables[a].Rows, tables[b].Rows) })
	p.firstKeys = make([]int64, len(tables))
	direct := make([]int64, len(p.classes))
	for _, table := range order {
		c := p.classOf(table)
		p.firstKeys[table], c.firstKeys, c.tables = 1+c.rows, append(c.firstKeys, 1+c.rows), append(c.tables, table)
		if c.rows += tables[table].Rows; c.rows <= p.settings.Bytes/c.rowBytes/4 {
			direct[c.number] = 1 + c.rows
		}
	}
	for _, c := range p.classes {
		c.directory = newDirectory(direct[c.number])
	}
}

func (p *Planner) classOf(table int) *class { return p.classes[p.settings.Tables[table].Class] }

func (p *Planner) counts(table int) *Counts {
	if p.counted[table] == 0 {
		p.plan.Counts = append(p.plan.Counts, Counts{Table: int64(table)})
		p.counted[table] = len(p.plan.Counts)
	}
	return &p.plan.Counts[p.counted[table]-1]
}

func (p *Planner) load(c *class, id evict.ID, phase Phase) Load {
	e := c.entry(id)
	table := c.tableOf(e.key)
	return Load{Phase: phase, Table: table, Row: e.key - p.firstKeys[table], Slot: e.slot, id: id, read: -1}
}

func (p *Planner) sortLoads(loads []Load) {
	tables := p.settings.Tables
	slices.SortStableFunc(loads, func(a, b Load) int {
		return cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(tables[a.Table].Source, tables[b.Table].Source))
	})
}

// Lookup plans a batch, and writes the slot of each index and the offset of each bag, for which Request.Size
// gives the room. The plan is valid until the next call.
func (p *Planner) Lookup(r *Request, slots, offsets []int32) (*Plan, *Refusal) {
	if refusal := r.check(p.settings.Tables, offsets); refusal != nil {
		return nil, refusal
	}
	p.begin()
	p.locate(r, slots)
	for _, c := range p.classes {
		if len(c.ids) > 0 {
			p.place(c)
		}
	}
	p.dropStaleAhead()
	p.plan.Loads, p.plan.Ahead = append(p.plan.Loads, p.plan.Ahead...), p.plan.Ahead[:0]
	p.sortLoads(p.plan.Loads)
	p.resolve(r, slots)
	p.prefetch(r)
	for _, c := range p.classes {
		c.forget(max(p.remembered*c.capacity, c.nearRows, leastRemembered))
	}
	return &p.plan, nil
}

func (p *Planner) begin() {
	for _, counts := range p.plan.Counts {
		p.counted[counts.Table] = 0
	}
	p.plan.Counts, p.plan.Loads = p.plan.Counts[:0], p.plan.Loads[:0]
	for _, c := range p.classes {
		c.ids, c.missing, c.evicted = c.ids[:0], c.missing[:0], c.evicted[:0]
		c.nextBatch()
	}
	p.pages.balance()
	p.dropStaleAhead()
}

// locate finds each row as things stand before the batch.
func (p *Planner) locate(r *Request, slots []int32) {
	for i := range r.Segments {
		s := &r.Segments[i]
		c, rows, counts := p.classOf(int(s.Table)), r.indices(s), p.counts(int(s.Table))
		at, missing := len(c.ids), len(c.missing)
		c.ids = slices.Grow(c.ids, len(rows))[:at+len(rows)]
		var distinct int
		c.missing, distinct = c.locate(rows, p.firstKeys[s.Table], c.ids[at:], slots, c.missing)
		onDemand := int64(len(c.missing) - missing)
		counts.Batches = 1
		counts.Indices += s.Count
		counts.Hits += int64(distinct) - onDemand
		counts.OnDemand += onDemand
		slots = slots[len(rows):]
	}
}

// place admits a class's part of the batch, and finds slots for its missing rows.
func (p *Planner) place(c *class) {
	p.pages.grow(c)
	c.admit(func(key int64) {
		counts := p.counts(c.tableOf(key))
		counts.Hits--
		counts.Prefetched++
	})
	for _, id := range c.missing {
		phase := Before
		if c.entry(id).slot = c.take(0); c.entry(id).slot == noSlot {
			phase = Spilled
		}
		p.plan.Loads = append(p.plan.Loads, p.load(c, id, phase))
	}
}

// dropStaleAhead drops the rows that were read after the last plan, and have lost their slots since.
func (p *Planner) dropStaleAhead() {
	p.plan.Ahead = slices.DeleteFunc(p.plan.Ahead, func(load Load) bool {
		return p.classOf(load.Table).entry(load.id).slot != load.Slot
	})
}

// resolve completes the batch's slots, and then frees those that only this batch needs.
func (p *Planner) resolve(r *Request, slots []int32) {
	if len(p.plan.Loads) == 0 && !slices.ContainsFunc(p.classes, func(c *class) bool { return len(c.evicted) > 0 }) {
		return
	}
	first, _ := slices.BinarySearchFunc(p.plan.Loads, Spilled, func(l Load, phase Phase) int { return cmp.Compare(l.Phase, phase) })
	spilled, numbers, done := p.plan.Loads[first:], make([]int32, len(p.classes)), make([]int, len(p.classes))
	for _, load := range spilled {
		c := p.classOf(load.Table)
		numbers[c.number]--
		c.entry(load.id).slot = numbers[c.number]
	}
	for _, s := range r.Segments {
		c := p.classOf(int(s.Table))
		for i, id := range c.ids[done[c.number]:][:s.Count] {
			if slots[i] == noSlot {
				slots[i] = c.entry(id).slot
			}
		}
		slots, done[c.number] = slots[s.Count:], done[c.number]+int(s.Count)
	}
	for _, load := range spilled {
		p.classOf(load.Table).entry(load.id).slot = noSlot
	}
	for _, c := range p.classes {
		for _, id := range c.evicted {
			c.release(id)
		}
	}
	for i := range spilled {
		if load, c := &spilled[i], p.classOf(spilled[i].Table); c.policy.Contains(load.id) {
			load.Slot = c.take(0)
			c.entry(load.id).slot = load.Slot
		}
	}
}

// prefetch finds slots for the rows of later batches.
func (p *Planner) prefetch(r *Request) {
	if len(r.Upcoming) == 0 && p.settings.NewGuesser == nil {
		return
	}
	first, read, spared := len(p.plan.Loads), 0, make([]int, len(p.classes))
	fetch := func(c *class, id evict.ID) {
		if !c.prefetch(id, spared[c.number]) {
			return
		}
		spared[c.number]++
		if load := p.load(c, id, Before); p.settings.Tables[load.Table].inFile() {
			load.read, read = read, read+p.settings.Tables[load.Table].StoredBytes
			p.plan.Ahead = append(p.plan.Ahead, load)
		} else {
			load.Phase = After
			p.plan.Loads = append(p.plan.Loads, load)
		}
	}
	for i := range r.Upcoming {
		s := &r.Upcoming[i]
		c := p.classOf(int(s.Table))
		for _, row := range r.indices(s) {
			// A bad index is reported when its own batch comes.
			if row >= 0 && row < p.settings.Tables[s.Table].Rows {
				id := c.add(p.firstKeys[s.Table] + row).id
				p.pages.grow(c)
				fetch(c, id)
			}
		}
	}
	for _, c := range p.classes {
		if r.Known || c.guesser == nil || len(c.ids) == 0 {
			continue
		}
		for _, guess := range c.guesser.Guess(c.policy.Contains) {
			if guess.Confidence >= p.settings.Confidence && c.inUse(guess.ID) {
				fetch(c, guess.ID)
			}
		}
	}
	p.sortLoads(p.plan.Loads[first:])
}
