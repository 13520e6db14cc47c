package evict

import (
	"math"
	"math/rand/v2"
)

// victimSample is how many entries Learned compares for one eviction.
const victimSample = 64

// Learned evicts by a KeepModel's predictions. A prediction is made once, at the request, but an entry's
// worth changes as it waits, so no fixed order of entries would do: each eviction values a sample
// of them at their present age, and drops the one that promises the fewest hits for its stay.
type Learned struct {
	capacity int
	judge    *judge
	ends     [Spans]float32
	slots    []uint32 // by id: 1 + its index in entries, or 0
	entries  []learnedEntry
	latest   int
	now      int64
	random   *rand.Rand
}

type learnedEntry struct {
	id         ID
	at         int64
	prediction Hazards
}

// NewLearned returns an empty cache under config.Model.
func NewLearned(config Config) *Learned {
	return &Learned{
		capacity: config.Capacity,
		judge:    newJudge(config.Model),
		ends:     SpanEnds(config.Model.scale),
		slots:    make([]uint32, config.IDs),
		random:   rand.New(rand.NewPCG(1, 1)),
	}
}

// Contains implements Policy.
func (c *Learned) Contains(id ID) bool { return int(id) < len(c.slots) && c.slots[id] != 0 }

// Keep is the model's chance that OPT would keep the latest request's id until its next use.
func (c *Learned) Keep() float32 { return c.entries[c.latest].prediction.Keep() }

// Hurry makes most predictions repeat what the network said of similar requests, which is far quicker.
func (c *Learned) Hurry(on bool) { c.judge.hurried = on }

// Access implements Policy.
func (c *Learned) Access(id ID) (hit bool, evicted ID) {
	c.now++
	c.slots = Reach(c.slots, id)
	hit, evicted = c.slots[id] != 0, None
	switch {
	case hit:
		c.latest = int(c.slots[id] - 1)
	case len(c.entries) < c.capacity:
		c.latest = len(c.entries)
		c.entries = append(c.entries, learnedEntry{})
	default:
		c.latest = c.victim()
		evicted = c.entries[c.latest].id
		c.slots[evicted] = 0
	}
	c.slots[id] = uint32(c.latest + 1)
	entry := &c.entries[c.latest]
	entry.id, entry.at = id, c.now
	c.judge.observe(id, &entry.prediction)
	return hit, evicted
}

// Resize implements Online.
func (c *Learned) Resize(capacity int, evicted func(ID)) {
	for c.capacity = capacity; len(c.entries) > capacity; {
		id := c.entries[c.victim()].id
		c.remove(id)
		evicted(id)
	}
}

// Forget implements Online.
func (c *Learned) Forget(id ID) {
	c.judge.history.Forget(id)
	if c.Contains(id) {
		c.remove(id)
	}
}

func (c *Learned) remove(id ID) {
	slot, last := c.slots[id]-1, len(c.entries)-1
	c.entries[slot] = c.entries[last]
	c.slots[c.entries[slot].id] = slot + 1
	c.slots[id], c.entries = 0, c.entries[:last]
	if c.latest == last {
		c.latest = max(min(int(slot), last-1), 0)
	}
}

// victim always looks at the latest entry, so that a scan passes through a single slot.
func (c *Learned) victim() int {
	victim, lowest := c.latest, c.worth(&c.entries[c.latest], math.MaxFloat32)
	for slot := range min(victimSample, len(c.entries)) {
		if len(c.entries) > victimSample {
			slot = c.random.IntN(len(c.entries))
		}
		if worth := c.worth(&c.entries[slot], lowest); worth < lowest {
			victim, lowest = slot, worth
		}
	}
	return victim
}

// worth is the most hits for each unit of time that keeping the entry a while longer can be
// expected to give. It stops early with a lower bound once that reaches enough.
func (c *Learned) worth(entry *learnedEntry, enough float32) float32 {
	age := float32(c.now - entry.at)
	best := -age // past the last span, the oldest goes first
	var start, hits, stay float32
	waiting := float32(1)
	for i, end := range &c.ends {
		if age < end {
			length := end - max(age, start)
			hazard := entry.prediction[i] * length / (end - start)
			hits += waiting * hazard
			stay += waiting * length * (1 - hazard/2)
			waiting *= 1 - hazard
			if best = max(best, hits/stay); best >= enough {
				break
			}
		}
		start = end
	}
	return best
}
