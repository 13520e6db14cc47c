package nextrow

import (
	"cmp"
	"math"
	"slices"

	"gofetch/internal/embedding/evict"
)

// How far Context looks for candidates.
const (
	anchors     = 8       // latest requests whose earlier occurrences are visited
	occurrences = 4       // of each anchor
	behind      = 4       // requests before an occurrence; related ids come in either order
	memory      = 1 << 22 // requests remembered
)

// The evidence for a candidate, by index. Changing it needs a new version of the model's format.
const (
	votes           = iota // times it was near an occurrence of an anchor
	votesOfLatest          // of the anchor's latest occurrence
	votesOfNewest          // of the newest anchor
	votesBehind            // before the occurrence, not after it
	share                  // votes, each as a share of its anchor's occurrences
	shareOfNewest          //
	shareAsNext            // as the very next request after the newest anchor
	matchedShare           // weighted by how alike the requests before the occurrence are to the latest ones
	bestMatch              // the most alike that they were
	nearness               // to the occurrence
	nearnessAligned        // to where the present would be, were the occurrence repeating
	anchorNewness          // of the newest anchor that voted
	anchorCount            // anchors that voted
	popularity             // its own request count
	loyalty                // votes, as a share of its own requests
	priority               // the rough score that made it a candidate

	// EvidenceCount is the length of a Candidate's Evidence.
	EvidenceCount
)

// A Candidate is an id that may be requested soon.
type Candidate struct {
	ID       evict.ID
	Evidence [EvidenceCount]float32

	lastAnchor int
}

// Context follows a stream of requests and gives the prefetching model its inputs, in training and
// in use: the features of the latest requests, and as candidates the ids that were near them before.
// Ranking a bounded set of candidates makes a guess cost the same for any size of table, and lets
// the model name ids that it never saw in training.
type Context struct {
	window, limit int
	history       *evict.History
	recent        []evict.Features // a ring
	log           []logEntry       // a ring
	now           int64            // requests so far
	latest        []int64          // by id: 1 + the time of its latest request
	places        []uint32         // by id: 1 + its index in candidates, while they are being gathered
	candidates    []Candidate
	order         []int
	best          []Candidate
}

type logEntry struct {
	id  evict.ID
	gap uint32 // back to the id's previous request; memory if there is none in the log
}

// CandidateLimit is how many candidates a model with that many outputs ranks.
func CandidateLimit(outputLen int) int { return max(16, 2*outputLen) }

// NewContext returns a Context for a model trained with these settings.
func NewContext(capacity, inputLen, outputLen, window int) *Context {
	return &Context{
		window:  window,
		limit:   CandidateLimit(outputLen),
		history: evict.NewHistory(capacity),
		recent:  make([]evict.Features, inputLen),
	}
}

// Observe records a request.
func (c *Context) Observe(id evict.ID) {
	c.recent[c.now%int64(len(c.recent))] = c.history.Observe(id)
	c.latest, c.places = evict.Reach(c.latest, id), evict.Reach(c.places, id)
	entry := logEntry{id, memory}
	if c.latest[id] != 0 {
		entry.gap = uint32(min(c.now+1-c.latest[id], memory))
	}
	c.log = evict.Reach(c.log, uint32(c.now%memory))
	c.log[c.now%memory] = entry
	c.now++
	c.latest[id] = c.now
}

// Forget implements Guesser.
func (c *Context) Forget(id evict.ID) {
	c.history.Forget(id)
	if int(id) < len(c.latest) {
		c.latest[id] = 0
	}
}

// Recent gives the features of the i-th of the latest requests, oldest first.
func (c *Context) Recent(i int) *evict.Features {
	return &c.recent[(c.now+int64(i))%int64(len(c.recent))]
}

// Candidates lists the most promising ids that are not cached. The result is valid until the next call.
func (c *Context) Candidates(cached func(evict.ID) bool) []Candidate {
	c.candidates = c.candidates[:0]
	oldest := max(c.now-memory, 0)
	for age := range min(anchors, c.now) {
		at := c.now - 1 - age
		for nth := range occurrences {
			if at -= int64(c.log[at%memory].gap); at < oldest {
				break
			}
			c.gather(at, int(age), nth, cached)
		}
	}
	c.order, c.best = c.order[:0], c.best[:0]
	for i := range c.candidates {
		c.places[c.candidates[i].ID] = 0
		c.order = append(c.order, i)
	}
	slices.SortFunc(c.order, func(a, b int) int {
		return cmp.Or(cmp.Compare(c.candidates[b].Evidence[priority], c.candidates[a].Evidence[priority]), a-b)
	})
	for _, i := range c.order[:min(len(c.order), c.limit)] {
		candidate := c.candidates[i]
		e := &candidate.Evidence
		e[popularity] = max(c.history.Count(candidate.ID), 1)
		e[loyalty] = e[votes] / e[popularity]
		for i, value := range e {
			e[i] = float32(math.Log(1 + float64(value)))
		}
		c.best = append(c.best, candidate)
	}
	return c.best
}

// gather collects votes around the nth earlier occurrence, at time at, of the request made age requests ago.
func (c *Context) gather(at int64, age, nth int, cached func(evict.ID) bool) {
	oldest := max(c.now-memory, 0)
	var match float32
	for t := max(at-anchors, oldest); t < at; t++ {
		if c.history.Age(c.log[t%memory].id) < 2*anchors {
			match += 1.0 / anchors
		}
	}
	weight := 1 / min(max(c.history.Count(c.log[at%memory].id)-1, 1), 4*occurrences)
	for t := max(at-behind, oldest); t <= min(at+int64(age+c.window), c.now-1); t++ {
		id, offset := c.log[t%memory].id, int(t-at)
		if offset == 0 || cached(id) {
			continue
		}
		if c.places[id] == 0 {
			c.candidates = append(c.candidates, Candidate{ID: id, lastAnchor: -1})
			c.places[id] = uint32(len(c.candidates))
		}
		c.candidates[c.places[id]-1].vote(age, nth, offset, weight, match)
	}
}

func (c *Candidate) vote(age, nth, offset int, weight, match float32) {
	e := &c.Evidence
	e[votes]++
	e[share] += weight
	e[matchedShare] += weight * match
	e[bestMatch] = max(e[bestMatch], match)
	e[anchorNewness] = max(e[anchorNewness], 1/float32(1+age))
	if c.lastAnchor != age {
		c.lastAnchor = age
		e[anchorCount]++
	}
	if nth == 0 {
		e[votesOfLatest]++
	}
	if age == 0 {
		e[votesOfNewest]++
		e[shareOfNewest] += weight
		if offset == 1 {
			e[shareAsNext] += weight
		}
	}
	if offset < 0 {
		e[votesBehind]++
	} else {
		e[nearness] = max(e[nearness], 1/float32(offset))
	}
	if offset > age {
		e[nearnessAligned] = max(e[nearnessAligned], 1/float32(offset-age))
	}
	e[priority] += weight * (1 + 8*match) / float32((2+age)*(4+max(offset, -2*offset))) * 10
}
