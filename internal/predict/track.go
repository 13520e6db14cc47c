package predict

const (
	// A guess is right if it is read at most slack accesses of its stream later than predicted.
	slack      = 16
	leastReach = 2
)

// predictor is one way of guessing, with its record.
type predictor struct {
	source Source
	follow func(before []step) follower
	trust  trust
	bets   map[ID]*bet // those that are open
}

// bet is a predictor's claim that an item will soon be read, by any stream. Each is scored, whether
// or not it is acted on, so a silenced predictor can earn its voice back at no cost in reads.
type bet struct {
	id       ID
	owner    *track // whose chain had it last
	deadline int64  // by the owner's clock
	// chainAt is the owner's rewoundAt when its chain last had the bet.
	chainAt  int64
	standing standing
	doubted  bool
	open     bool
	acted    bool
}

func (p *predictor) doubt(b *bet) {
	if !b.doubted {
		b.doubted = true
		p.trust.doubt(&b.standing)
	}
}

type link struct {
	id    ID
	grade int
	reads int  // of the item, so far
	bet   *bet // nil if the item has only just been read
}

func (l *link) pending() bool { return l.bet != nil && l.bet.open }

// track is one predictor at work on one stream.
type track struct {
	*predictor
	follower follower
	chain    []link
	laid     []*bet
	// reach is the chain's length. It grows while the predictor is right and halves at each surprise,
	// which bounds the waste when an order changes, before any bet has had time to fail.
	reach            int
	clock, rewoundAt int64
}

// advance moves the chain past an access, on which the predictor had a bet or nil.
func (t *track) advance(s *step, b *bet, topK int) {
	t.clock++
	t.follower.read(s)
	passed := 0
	for passed < len(t.chain) && t.chain[passed].id != s.id && !t.chain[passed].pending() {
		passed++
	}
	predicted := passed < len(t.chain) && t.chain[passed].id == s.id
	// At a fork, a bet that lay far ahead or in an earlier chain is the other branch, and the rest of this chain may be wrong.
	expected, atFork := b != nil, passed < len(t.chain) && t.chain[passed].grade < sure
	branched := expected && atFork && b.owner == t && (b.chainAt != t.rewoundAt || b.deadline > t.clock+2*slack)
	switch {
	case predicted:
		t.reach += 1 + t.reach/4
	case expected:
		t.reach++
	default:
		t.reach /= 2
	}
	t.reach = min(max(t.reach, leastReach), topK)
	switch {
	case predicted:
		t.chain = t.chain[passed+1:]
	case expected && !branched && t.clock-t.rewoundAt < int64(len(t.chain)/4):
		t.chain = t.chain[1:] // the order is only jumbled, and a long chain is dear to imagine anew
	default:
		t.chain = t.chain[:0]
	}
	if len(t.chain) == 0 {
		t.follower.rewind()
		t.rewoundAt = t.clock
	}
}

// extend imagines the chain up to its reach, and bets on each new link unless justRead says otherwise.
func (t *track) extend(c *catalog, justRead func(ID) bool) {
	for len(t.chain) < t.reach {
		id, chance := t.follower.next()
		if id == 0 {
			return
		}
		b := t.bets[id]
		if b == nil && !justRead(id) {
			b = &bet{id: id, open: true}
			t.bets[id] = b
		}
		if b != nil && b.owner != t {
			b.owner, b.deadline, t.laid = t, 0, append(t.laid, b)
		}
		if b != nil {
			b.chainAt = t.rewoundAt
		}
		t.chain = append(t.chain, link{id, gradeOf(chance), int(c.entries[id].reads), b})
	}
}

// weigh calls visit with each open bet of the chain and the confidence in it. A link is graded as
// the weakest up to it, unless it is read far more often than the last fork's branch is taken.
func (t *track) weigh(visit func(*bet, float32)) {
	var outlook outlook
	group, weakest, forkReads := -1, surest, 0
	for i := range t.chain {
		l := &t.chain[i]
		if next := depthGroup(i + 1); next > group {
			group = next
			outlook.deepen(&t.trust, group)
		}
		weakest = min(weakest, l.grade)
		grade := weakest
		if l.grade < sure {
			forkReads = l.reads
		} else if weakest < sure && l.reads > 2*forkReads {
			grade = rejoined
		}
		if !l.pending() {
			continue
		}
		if l.bet.owner == t {
			l.bet.deadline = max(l.bet.deadline, t.clock+int64(i+1+slack))
		}
		if !l.bet.doubted {
			l.bet.standing[group] = uint8(grade + 1)
		}
		if !l.bet.acted {
			visit(l.bet, outlook.confidence[grade])
		}
	}
}

// expire calls lost with each of the track's open bets whose deadline is before the given clock.
func (t *track) expire(clock int64, lost func(*bet)) {
	kept := t.laid[:0]
	for _, b := range t.laid {
		switch {
		case !b.open || b.owner != t:
		case b.deadline < clock:
			lost(b)
		default:
			if b.deadline-slack <= clock {
				t.doubt(b)
			}
			kept = append(kept, b)
		}
	}
	clear(t.laid[len(kept):])
	t.laid = kept
}
