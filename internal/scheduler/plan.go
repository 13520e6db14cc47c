package scheduler

import (
	"math"
	"slices"

	"gofetch/internal/protocol"
)

const (
	// A plan whose reader has no history may run firstLeadBytes ahead, within these numbers of files.
	firstLeadBytes                     = 16 << 20
	leastLead, unsizedLead, mostAtOnce = 2, 64, 1024
	// From there its lead is leadFactor times what the reader has got through.
	leadFactor = 4
	// wholePass is the length of a pass that reached its end.
	wholePass = math.MaxInt32

	// leapAfter opens that lie together, far ahead in a stream of small files, show that its reader has skipped there.
	leapAfter = 16

	historyLimit = 4096
)

// stage is how far a use has come. It goes from waiting to started and may go back; it is then opened, or passed unread.
type stage uint8

const (
	waiting stage = iota
	started
	opened
	passed
)

// use is one coming read of a file.
type use struct {
	file  *file
	plan  *plan
	batch int64
	// order ranks the uses of all plans, and position those of one.
	order    int64
	position int
	stage    stage
}

func (u *use) coming() bool { return u.stage <= started }

// inNextEpoch reports whether the use lies beyond the end of the epoch under way.
func (u *use) inNextEpoch() bool {
	p := u.plan
	return p.end > 0 && u.batch >= p.end && p.received <= p.end
}

// move changes a use's stage, and keeps the counts of its plan and its file true. Call releaseIfUnused afterwards.
func (u *use) move(to stage) {
	p, f := u.plan, u.file
	switch u.stage {
	case started:
		p.started--
		f.holders.uses--
	case opened:
		p.opened--
		f.openUses--
	}
	if u.coming() && to > started {
		f.coming--
	}
	switch u.stage = to; to {
	case waiting:
		p.next = min(p.next, u.position)
	case started:
		p.started++
		f.holders.uses++
	case opened:
		p.opened++
		f.openUses++
	}
}

// plan is the queue of one loader's coming reads.
type plan struct {
	id     int64
	kind   protocol.PlanKind
	loader string
	// reader is the only process that follows it, and owner the one whose end ends it. Either may be 0.
	reader, owner int32
	root          string
	// end is the number of batches in the epoch, or 0.
	end, received int64
	// width is how many files a stream's reader may open at once, and at least 1.
	width int

	uses    []*use
	retired int // the position of uses[0]
	next    int // no use before this position is waiting
	// started and opened count its uses in those stages.
	started, opened int
	// reached is the position after the furthest use that the job has come to, and lastPass how far it got last time, or 0.
	reached, lastPass int
	// farOpens have lain together far ahead, the last at farPosition.
	farOpens, farPosition int
	// rate is how many uses the job gets through in a second, as of the tick at which it had reached reachedAtTick.
	rate          float64
	reachedAtTick int

	movedAt int64
	asleep  bool
	remote  bool
	// size is that of its ranges, if it has any, and otherwise of its files.
	size   mean
	ranges bool
	// unread is the recent share of uses that were passed without an open.
	unread float64
	// While the cache has no room, as it had none at fullAt, the plan starts only so many fetches as it has tries.
	fullAt int64
	tries  int
}

func (p *plan) background() bool { return p.kind == protocol.Background }

// finished reports whether the loop has had all of the epoch. The plan may go on into the next.
func (p *plan) finished() bool { return p.end > 0 && p.received >= p.end }

// nextWaiting returns the first waiting use, or nil.
func (p *plan) nextWaiting() *use {
	for p.next = max(p.next, p.retired); p.next < p.retired+len(p.uses); p.next++ {
		if u := p.uses[p.next-p.retired]; u.stage == waiting {
			return u
		}
	}
	return nil
}

// nearUses returns the uses from the job's position to the last one that is started.
func (p *plan) nearUses() []*use {
	end := 0
	for left := p.started; left > 0; end++ {
		if p.uses[end].stage == started {
			left--
		}
	}
	return p.uses[:end]
}

// horizon is the position at which fetching stops for now. A reader earns its lead, so that one
// which stops after a few batches costs only a few more; and one that did so last time costs none.
func (p *plan) horizon() int {
	switch {
	case p.background() || p.lastPass == wholePass:
		return wholePass
	case p.lastPass > 0:
		return p.lastPass + (leadFactor+1)*max(p.reached-p.lastPass, 0)
	}
	first := unsizedLead
	if p.size > 0 {
		first = int(min(max(firstLeadBytes/(p.size+requestCost/4), leastLead), mostAtOnce))
	}
	if p.kind != protocol.Stream {
		return max(first, (leadFactor+1)*p.reached)
	}
	// A stream's reader has only begun its latest file.
	next := 1
	if p.size <= 4*firstLeadBytes {
		next = leastLead
	}
	return max(first, p.width, p.reached+next*p.width, (leadFactor+1)*(p.reached-p.width))
}

// slack is how many files of a stream may be opened before an earlier one, as by a pool of threads.
// Shards are opened in order, unless the plan says how many are read at once.
func (p *plan) slack() int {
	if p.size > 0 && p.size <= SmallSize {
		return max(unsizedLead, p.width)
	}
	return p.width - 1
}

// doubts takes an open of one of the plan's files, and reports whether another reader in the process may have made it,
// such as a validation pass. To follow it would give up all the uses before.
func (p *plan) doubts(u *use) bool {
	slack := p.slack()
	// Stray opens move reached, and would lead it away step by step.
	near := u.position <= p.retired+p.opened+slack
	if p.kind != protocol.Stream || p.size == 0 || p.size > SmallSize || p.reached == 0 || near {
		p.farOpens = 0
		return false
	}
	if u.position < p.farPosition-slack || u.position > p.farPosition+slack {
		p.farOpens = 0
	}
	p.farOpens, p.farPosition = p.farOpens+1, u.position
	return p.farOpens < leapAfter
}

// score records whether the job opened a use that it has gone past.
func (p *plan) score(wasOpened bool) {
	const memory = 256
	p.unread -= p.unread / memory
	if !wasOpened {
		p.unread += 1.0 / memory
	}
}

// wrong reports whether the job has lately ignored most of the plan.
func (p *plan) wrong() bool { return p.unread > 0.75 }

// lastEpoch is what is kept of a loader's last plan.
type lastEpoch struct {
	id     int64
	root   string
	size   mean
	length int
}

// planSet owns the live plans, and what is remembered of ended ones.
type planSet struct {
	live []*plan
	// uses counts those of all live plans, and namedBackground the live background plans that the job sent.
	uses, namedBackground int
	// begun counts the plans that there have been, and order the uses.
	begun int32
	order int64
	// backgroundFull says that there is no spare room for background plans.
	backgroundFull bool
	// moving is how many plans shared the distance at the last tick.
	moving int

	byLoader map[string]lastEpoch
	// byRoot holds the length of the last pass by a new loader, since many programs make one for each pass.
	byRoot map[string]int
	ended  map[int64]bool
}

func newPlanSet() planSet {
	return planSet{byLoader: map[string]lastEpoch{}, byRoot: map[string]int{}, ended: map[int64]bool{}}
}

func (ps *planSet) find(match func(*plan) bool) *plan {
	if i := slices.IndexFunc(ps.live, match); i >= 0 {
		return ps.live[i]
	}
	return nil
}

func (ps *planSet) withID(id int64) *plan { return ps.find(func(p *plan) bool { return p.id == id }) }

func (ps *planSet) ofLoader(loader string) *plan {
	return ps.find(func(p *plan) bool { return p.loader == loader })
}

// streams counts the live plans of that kind.
func (ps *planSet) streams() (count int) {
	for _, p := range ps.live {
		if p.kind == protocol.Stream {
			count++
		}
	}
	return count
}

func (ps *planSet) stalest() *plan {
	return slices.MinFunc(ps.live, func(a, b *plan) int { return int(a.movedAt - b.movedAt) })
}

func (ps *planSet) add(p *plan) {
	ps.live = append(ps.live, p)
	if !p.background() {
		ps.begun++
	} else if p.id != siblingsPlan {
		ps.namedBackground++
	}
}

func (ps *planSet) append(p *plan, f *file, batch int64) *use {
	ps.uses++
	ps.order++
	u := &use{file: f, plan: p, batch: batch, order: ps.order, position: p.retired + len(p.uses)}
	p.uses, f.uses = append(p.uses, u), append(f.uses, u)
	f.coming++
	return u
}

// retireFirst takes a plan's first use out of it, as passed.
func (ps *planSet) retireFirst(p *plan) {
	p.uses[0].move(passed)
	p.uses[0], p.uses = nil, p.uses[1:]
	p.retired++
	ps.uses--
}

// remove takes out a plan that has no uses, and remembers how far its reader got.
func (ps *planSet) remove(p *plan) {
	ps.live = slices.DeleteFunc(ps.live, func(other *plan) bool { return other == p })
	if p.background() {
		if p.id != siblingsPlan {
			ps.namedBackground--
		}
		return
	}
	ps.rememberLength(p)
}

// rememberLength keeps how far a plan's reader has got, for its loader's next plan and for new loaders of its root.
func (ps *planSet) rememberLength(p *plan) {
	last := ps.byLoader[p.loader]
	length := p.reached
	switch {
	case p.finished(), p.reached > 0 && p.reached == p.retired && p.kind == protocol.Stream:
		length = wholePass
	case length == 0:
		length = last.length
	}
	if last.length == 0 && length > 0 {
		remember(ps.byRoot, p.root, length)
	}
	remember(ps.byLoader, p.loader, lastEpoch{id: p.id, root: p.root, size: p.size, length: length})
}

func remember[K comparable, V any](table map[K]V, key K, value V) {
	if len(table) >= historyLimit {
		clear(table)
	}
	table[key] = value
}
