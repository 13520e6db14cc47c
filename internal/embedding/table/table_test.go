package table

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

type row struct {
	table  int
	number int64
}

// device carries out plans as the client does. Each of its bytes holds the name of a row in place of the row.
type device struct {
	t       rapid.TB
	planner *Planner
	bytes   []row
	counts  []Counts // by table, summed
}

func newDevice(t rapid.TB, settings Settings) *device {
	planner, err := NewPlanner(settings)
	if err != nil {
		t.Fatal(err)
	}
	return &device{t, planner, slices.Repeat([]row{{-1, -1}}, int(settings.Bytes)), make([]Counts, len(settings.Tables))}
}

func (d *device) slot(table int, slot int32) []row {
	size := d.planner.classOf(table).rowBytes
	return d.bytes[int64(slot)*size:][:size]
}

// request makes one from the indices of each table.
func request(batch, upcoming [][]int64) *Request {
	r := &Request{}
	for segments, tables := range map[*[]Segment][][]int64{&r.Segments: batch, &r.Upcoming: upcoming} {
		for table, indices := range tables {
			*segments = append(*segments, Segment{Table: int64(table), Start: int64(len(r.Values)), Count: int64(len(indices)), OffsetsAt: -1})
			r.Values = append(r.Values, indices...)
		}
	}
	return r
}

func (d *device) lookup(batch, upcoming [][]int64) {
	slots := make([]int32, len(slices.Concat(batch...)))
	plan, refusal := d.planner.Lookup(request(batch, upcoming), slots, nil)
	if refusal != nil {
		d.t.Fatal(refusal)
	}
	spilled := map[*class][]row{}
	load := func(phase Phase) {
		written := map[*row]bool{}
		for _, l := range plan.Loads {
			if l.Phase == phase && l.Slot != noSlot {
				into := d.slot(l.Table, l.Slot)
				if written[&into[0]] {
					d.t.Fatalf("slot %d is written twice at once", l.Slot)
				}
				written[&into[0]] = true
				for i := range into {
					into[i] = row{l.Table, l.Row}
				}
			}
		}
	}
	for _, l := range plan.Loads {
		if c := d.planner.classOf(l.Table); l.Phase == Spilled {
			spilled[c] = append(spilled[c], row{l.Table, l.Row})
		}
	}
	load(Before)
	for table, indices := range batch {
		for i, index := range indices {
			var found []row
			if slots[i] < 0 {
				found = spilled[d.planner.classOf(table)][-1-slots[i]:][:1]
			} else {
				found = d.slot(table, slots[i])
			}
			if slices.ContainsFunc(found, func(r row) bool { return r != row{table, index} }) {
				d.t.Fatalf("row %d of table %d is served by %v", index, table, found)
			}
		}
		slots = slots[len(indices):]
	}
	load(Spilled)
	load(After)
	for _, c := range plan.Counts {
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(batch[c.Table])))); c.Hits+c.Prefetched+c.OnDemand != int64(distinct) || c.Hits < 0 {
			d.t.Fatalf("%d distinct rows are counted as %+v", distinct, c)
		}
		d.counts[c.Table].OnDemand += c.OnDemand
	}
}

// checkSlots fails if a slot has been lost, or a known row is in no state or in two.
func (d *device) checkSlots() {
	for _, c := range d.planner.classes {
		slots := len(c.free)
		for _, s := range c.fresh {
			slots += int(s.end - s.start)
		}
		for _, e := range c.cells {
			if e.key == 0 {
				continue
			}
			id, states := e.id, 0
			for _, in := range []bool{c.policy.Contains(id), c.waiting.Contains(id), c.retired.Contains(id)} {
				if in {
					states++
				}
			}
			if e.slot != noSlot {
				slots++
			}
			if states != 1 || e.slot != noSlot && c.retired.Contains(id) || e.slot == noSlot && c.waiting.Contains(id) {
				d.t.Fatalf("%+v is in %d states", e, states)
			}
		}
		if slots != c.slots {
			d.t.Fatalf("%d of %d slots are accounted for", slots, c.slots)
		}
	}
}

func skewed(random *rand.Rand, rows int64, count int) (indices []int64) {
	for range count {
		indices = append(indices, random.Int64N(1+random.Int64N(rows)))
	}
	return indices
}

func TestPlansPutTheRightRowAtEveryIndex(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := Settings{
			RowBytes: rapid.SliceOfN(rapid.Int64Range(1, 7), 1, 3).Draw(t, "row bytes"),
			Policy:   rapid.SampledFrom(evict.Names()[1:8]).Draw(t, "policy"),
		}
		s.Bytes = 2*slices.Max(s.RowBytes)*int64(len(s.RowBytes)) + rapid.Int64Range(0, 600).Draw(t, "bytes")
		for number := range rapid.IntRange(len(s.RowBytes), 5).Draw(t, "tables") {
			s.Tables = append(s.Tables, Table{
				Rows: rapid.Int64Range(1, 200).Draw(t, "rows"), Class: number % len(s.RowBytes), Source: number,
				StoredBytes: rapid.IntRange(0, 1).Draw(t, "in a file"),
			})
		}
		if len(s.RowBytes) == 1 {
			s.Capacity = rapid.IntRange(0, int(s.Bytes/s.RowBytes[0])).Draw(t, "capacity")
		}
		if rapid.Bool().Draw(t, "guesses") {
			s.NewGuesser = func() nextrow.Guesser { return nextrow.NewMarkov(4, 8) }
		}
		d, random := newDevice(t, s), rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		d.planner.classes[0].batch = math.MaxUint8 - 20
		draw := func(most int) (batch [][]int64) {
			for _, table := range s.Tables {
				batch = append(batch, skewed(random, table.Rows, random.IntN(most+1)))
			}
			return batch
		}
		for next, most := draw(9), rapid.IntRange(1, 60).Draw(t, "batch"); d.planner.classes[0].batch != 40; {
			batch, upcoming := next, draw(random.IntN(2)*most)
			if next = draw(most); random.IntN(2) == 0 {
				upcoming = next
			}
			d.lookup(batch, upcoming)
			c := d.planner.classes[random.IntN(len(s.RowBytes))]
			c.forget(random.IntN(200))
			c.nearMisses += random.IntN(40)
			d.checkSlots()
		}
	})
}

func TestTheBudgetGoesToTheTablesThatEarnIt(t *testing.T) {
	const rows = 1 << 30
	d := newDevice(t, Settings{
		Bytes: 60_000, RowBytes: []int64{8, 20}, Policy: "s3fifo",
		Tables: []Table{{Rows: rows}, {Rows: rows, Class: 1, Source: 1}},
	})
	random := rand.New(rand.NewPCG(1, 1))
	// One table's rows in use take two thirds of the cache, and the other's are never used again.
	for earner, inUse := range []int64{5000, 2000} {
		for round := range 1500 {
			if round == 1400 {
				clear(d.counts)
			}
			batch := make([][]int64, 2)
			for range 100 {
				batch[earner], batch[1-earner] = append(batch[earner], random.Int64N(inUse)), append(batch[1-earner], random.Int64N(rows))
			}
			d.lookup(batch, nil)
		}
		if misses := d.counts[earner].OnDemand; misses > 500 {
			t.Errorf("table %d still misses %d of 10,000", earner, misses)
		}
	}
	d.checkSlots()
}

func TestTablesThatFitNeverMissAgain(t *testing.T) {
	d := newDevice(t, Settings{
		Bytes: 7*101 + 3*51, RowBytes: []int64{7, 3}, Policy: "s3fifo",
		Tables: []Table{{Rows: 100}, {Rows: 50, Class: 1, Source: 1}},
	})
	for i := range int64(300) {
		d.lookup([][]int64{{i % 100}, {i % 50}}, nil)
	}
	if d.counts[0].OnDemand != 100 || d.counts[1].OnDemand != 50 {
		t.Errorf("%+v", d.counts)
	}
}

func TestBookkeepingFollowsTheCacheAndNotTheRowsEverSeen(t *testing.T) {
	for _, policy := range []string{"s3fifo", "lfu"} {
		d := newDevice(t, Settings{Bytes: 100, RowBytes: []int64{1}, Policy: policy, Tables: []Table{{Rows: 1 << 40}}})
		random := rand.New(rand.NewPCG(1, 1))
		for range 500 {
			d.lookup([][]int64{skewed(random, 1<<40, 200)}, [][]int64{skewed(random, 1<<40, 200)})
		}
		// The policies' arrays go by id.
		if ids := len(d.planner.classes[0].places); ids > leastRemembered+1000 {
			t.Errorf("%s: %d ids after 200,000 rows", policy, ids)
		}
	}
}

func TestAWrongIndexOrOffsetNamesItsTableAndChangesNothing(t *testing.T) {
	d := newDevice(t, Settings{Bytes: 1, RowBytes: []int64{1}, Policy: "lru", Tables: []Table{{Rows: 9}, {Rows: 5, Source: 1}}})
	d.lookup([][]int64{{5}, nil}, [][]int64{{-1, 9}})
	for want, values := range map[string][]int64{
		"index 5 is out of range": {6, 1, 5, 0, 1, 2},
		"index -1":                {6, -1, 1, 0, 1, 2},
		"first offset":            {6, 1, 1, 1, 1, 2},
		"last offset":             {6, 1, 1, 0, 1, 1},
		"offset 3 follows 0":      {6, 1, 1, 0, 3, 2},
		"offset -1 follows 0":     {6, 1, 1, 0, -1, 2},
	} {
		r := &Request{Values: values, Segments: []Segment{
			{Count: 1, OffsetsAt: -1}, {Table: 1, Start: 1, Count: 2, OffsetsAt: 3, Bags: 2, HasEnd: 1},
		}}
		if _, refusal := d.planner.Lookup(r, make([]int32, 3), make([]int32, 2)); refusal == nil || refusal.Table != 1 || !strings.Contains(refusal.Reason, want) {
			t.Errorf("%s: %+v", want, refusal)
		}
	}
	if d.lookup([][]int64{{5}, nil}, nil); d.counts[0].OnDemand != 1 {
		t.Error("a refused batch evicted a row")
	}
}

func TestTheDirectoryAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, ids := newDirectory(40), map[int64]evict.ID{}
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		keys := append(skewed(random, 1<<50, rapid.IntRange(1, 200).Draw(t, "keys")), skewed(random, 60, 30)...)
		for range 2000 {
			key := 1 + keys[random.IntN(len(keys))]
			id := d.add(key).id
			if known, found := ids[key]; found && known != id || d.entry(id).key != key {
				t.Fatalf("key %d has id %d, and had %d", key, id, known)
			}
			if ids[key] = id; random.IntN(3) == 0 {
				d.remove(id)
				delete(ids, key)
			}
		}
		if d.known() != len(ids) {
			t.Fatalf("%d ids are in use for %d keys", d.known(), len(ids))
		}
	})
}

func BenchmarkHits(b *testing.B) {
	s := Settings{Bytes: 1 << 20, RowBytes: []int64{1}, Policy: "s3fifo"}
	for number := range 26 {
		s.Tables = append(s.Tables, Table{Rows: 1 << number, Source: number})
	}
	d, random := newDevice(b, s), rand.New(rand.NewPCG(1, 1))
	var requests []*Request
	slots := make([]int32, 26*2048)
	for range 50 {
		batch := make([][]int64, 26)
		for i := range slots {
			batch[i%26] = append(batch[i%26], int64(math.Exp2(random.Float64()*float64(i%26)))-1)
		}
		requests = append(requests, request(batch, nil))
		_, _ = d.planner.Lookup(requests[len(requests)-1], slots, nil)
	}
	for i := 0; b.Loop(); i++ {
		_, _ = d.planner.Lookup(requests[i%len(requests)], slots, nil)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(slots)), "ns/index")
}
