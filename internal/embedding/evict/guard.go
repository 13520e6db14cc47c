package evict

import (
	"cmp"
	"math"
	"slices"
)

// Guard makes a learned policy safe. It runs the model and the classic policies side by side, each on a cache that
// exists only as ids. Each votes for the entries that it holds, with a weight that falls steeply as its recent misses
// exceed the fewest, and the entry with the least support is evicted. So a clear leader is followed, and where
// several are level the cache keeps what they agree on and pays for no change of leader.
type Guard struct {
	capacity, size int
	learned        *Learned
	rivals         []rival // the model first
	entries        []guarded
	oldest, newest [1 << rivalCount]ID // by holders: the ends of a list of the cached entries
	order          [1 << rivalCount]holders
	misses         int // since the votes were last weighed
}

const rivalCount = 7

// holders has a bit for each rival whose cache has an id.
type holders uint8

type rival struct {
	policy Online
	score  float64 // its misses, of which older ones count less
}

type guarded struct {
	older, newer ID
	holders      holders
	cached       bool
}

const (
	// The votes are weighed this often while the cache misses as many times as it has entries.
	guardRounds = 32
	// A miss counts half after guardMemory times the capacity of further ones, or guardLeastMemory if that is more.
	guardMemory, guardLeastMemory = 4, 400
	// A vote loses a factor of e for each such share of the capacity by which its rival's score exceeds the best.
	guardLead = 0.2
)

// GuardRivals lists the classic policies that a model is judged beside.
func GuardRivals() []string { return []string{"s3fifo", "arc", "lru", "lfu", "tinylfu", "lirs"} }

// NewGuard returns an empty cache.
func NewGuard(config Config) *Guard {
	g := &Guard{capacity: config.Capacity, learned: NewLearned(config), entries: make([]guarded, config.IDs)}
	g.rivals = []rival{{policy: g.learned}}
	for _, name := range GuardRivals() {
		g.rivals = append(g.rivals, rival{policy: classic[name](config)})
	}
	for i := range g.order {
		g.oldest[i], g.newest[i], g.order[i] = None, None, holders(i)
	}
	g.weigh()
	return g
}

// Contains implements Policy.
func (g *Guard) Contains(id ID) bool { return int(id) < len(g.entries) && g.entries[id].cached }

// Keep is the model's chance that OPT would keep the latest request's id until its next use.
func (g *Guard) Keep() float32 { return g.learned.Keep() }

// Hurry is Learned.Hurry.
func (g *Guard) Hurry(on bool) { g.learned.Hurry(on) }

// Access implements Policy.
func (g *Guard) Access(id ID) (hit bool, evicted ID) {
	g.entries = Reach(g.entries, id)
	for i := range g.rivals {
		rivalHit, victim := g.rivals[i].policy.Access(id)
		if !rivalHit {
			g.rivals[i].score++
		}
		g.withdraw(i, victim)
	}
	hit, evicted = g.Contains(id), None
	if hit {
		g.remove(id)
	} else if g.size == g.capacity {
		evicted = g.evict()
	}
	g.insert(id, 1<<rivalCount-1)
	if !hit {
		if g.misses++; g.misses >= max(g.capacity/guardRounds, 16) {
			g.weigh()
		}
	}
	return hit, evicted
}

func (g *Guard) insert(id ID, h holders) {
	g.entries[id] = guarded{older: g.newest[h], newer: None, holders: h, cached: true}
	if g.newest[h] == None {
		g.oldest[h] = id
	} else {
		g.entries[g.newest[h]].newer = id
	}
	g.newest[h] = id
	g.size++
}

func (g *Guard) remove(id ID) {
	e := &g.entries[id]
	if e.older == None {
		g.oldest[e.holders] = e.newer
	} else {
		g.entries[e.older].newer = e.newer
	}
	if e.newer == None {
		g.newest[e.holders] = e.older
	} else {
		g.entries[e.newer].older = e.older
	}
	e.cached = false
	g.size--
}

// withdraw takes a rival's vote from the entry that it has evicted, if any.
func (g *Guard) withdraw(rival int, id ID) {
	if g.Contains(id) {
		g.remove(id)
		g.insert(id, g.entries[id].holders&^(1<<rival))
	}
}

func (g *Guard) evict() ID {
	for _, h := range &g.order {
		if id := g.oldest[h]; id != None {
			g.remove(id)
			return id
		}
	}
	return None
}

// weigh puts the sets of holders in the order of their support, and lets the scores fade.
func (g *Guard) weigh() {
	least := slices.MinFunc(g.rivals, func(a, b rival) int { return cmp.Compare(a.score, b.score) }).score
	fading := math.Exp2(-float64(g.misses) / max(guardMemory*float64(g.capacity), guardLeastMemory))
	var support [1 << rivalCount]float64
	for i := range g.rivals {
		weight := math.Exp(max((least-g.rivals[i].score)/(guardLead*float64(g.capacity)), -30))
		for h := range 1 << i {
			support[h|1<<i] = support[h] + weight
		}
		g.rivals[i].score *= fading
	}
	slices.SortFunc(g.order[:], func(a, b holders) int { return cmp.Or(cmp.Compare(support[a], support[b]), cmp.Compare(a, b)) })
	g.misses = 0
}

// Resize implements Online.
func (g *Guard) Resize(capacity int, evicted func(ID)) {
	g.capacity = capacity
	for i, r := range g.rivals {
		r.policy.Resize(capacity, func(id ID) { g.withdraw(i, id) })
	}
	for g.size > capacity {
		evicted(g.evict())
	}
}

// Forget implements Online.
func (g *Guard) Forget(id ID) {
	for _, r := range g.rivals {
		r.policy.Forget(id)
	}
	if g.Contains(id) {
		g.remove(id)
	}
}
