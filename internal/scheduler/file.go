package scheduler

import (
	"time"

	"gofetch/internal/cache/eviction"
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

// file is one path as the job spells it, or one range of it.
type file struct {
	path           string
	key            protocol.Key
	offset, length int64
	// reopened says that the job opens the file anew to read the range. Many mounts then drop its pages, so it gets a copy.
	reopened bool
	family   *family

	demand
	known knowledge
	// task is the fetch in flight, or nil.
	task *Task
	// charge is its share of the window. Only the catalog sets it.
	charge int64
	// state and trust are those of its last slot. Only publish sets them.
	state protocol.State
	trust time.Duration

	history
}

// demand is who wants a file.
type demand struct {
	// uses are its places in plans, oldest first. Some may have passed; coming counts the rest.
	uses   []*use
	coming int32
	// holders keep its copy leased and its size in the window.
	holders holders
	// openUses are planned reads that the job has opened and may still be making. graces stand for unplanned ones.
	openUses, graces int32
	// streaming is the order of the use by which a stream is now at this shard, or 0. Its reader may open it again.
	streaming int64
	// askedAt is when the latest open that is still waiting began, or 0. lookup says that all who wait want only an existing copy.
	askedAt int64
	lookup  bool
	// entire says that one who waits has declared that it will read all of the file.
	entire bool
	// damaged is the serial of a copy that the job could not use, or 0.
	damaged uint64
}

// holders are the reasons to keep a file ready.
type holders struct {
	uses, guesses int32
	// ask lasts from the job's question to its open.
	ask bool
}

func (h holders) count() int32 {
	if h.ask {
		return h.uses + h.guesses + 1
	}
	return h.uses + h.guesses
}

// residence is where the job is to read a file.
type residence uint8

const (
	unchecked residence = iota
	notData
	onLocalDisk
	// atSource is a remote file of which no copy can be had.
	atSource
	// large is a remote file over SmallSize with no copy, for which Choose decides.
	large
	inCache
)

// knowledge is what the last fetch found. Only learn sets it, but for leased and spent.
type knowledge struct {
	residence residence
	// check was begun at checkedAt, in that generation. It is nil if the source gave no answer.
	check      *fetch.Check
	checkedAt  int64
	generation uint32
	// lease names the copy of a file that is inCache, and is held if leased.
	lease  fetch.Lease
	leased bool
	// warm says that the source's pages were loaded.
	warm bool
	// guessed says that the check was made on a guess, and spent that the job has finished a read since.
	guessed, spent bool
}

// history is what the job has done with a file.
type history struct {
	// reads counts the samples that have read it, and unreported those of its opens for which no Used has come.
	reads, unreported int32
	// sourcePass is the number of plans that had begun when it was last opened at its source, plus one.
	sourcePass int32
	// earlyReader is a process that opened it for a sample before any plan had named it, or 0.
	earlyReader int32
	// inPlan says that a plan named it at about the time of its last open.
	inPlan bool
	// abandoned says that a plan was still to read it when its loop stopped. The loader's workers may go on for a while.
	abandoned bool
	// changedAt is when a check last found it changed, or 0.
	changedAt int64
	// unpaid is what fetching it on a guess cost, until the job opens it.
	unpaid   int64
	unpaidBy tactic
	// copiedAhead is what copying it for an ordered plan cost, if it is large, until the job opens it or the plans give it up.
	copiedAhead int64
}

func (f *file) isRange() bool { return f.length > 0 }

// size is 0 until the file has been checked.
func (f *file) size() int64 {
	if f.known.check == nil {
		return f.length
	}
	return f.known.check.Stat.Size
}

func (f *file) idle() bool {
	return f.coming == 0 && f.holders.count() == 0 && f.openUses == 0 && f.graces == 0 && f.task == nil
}

// sentToSource reports whether the job has been told to read the file there, and has yet to open it.
func (f *file) sentToSource() bool { return f.holders.ask && f.state == protocol.Source }

// firstUses returns the file's earliest uses, of which some may have passed. A file can have thousands.
func (f *file) firstUses() []*use {
	for len(f.uses) > 0 && !f.uses[0].coming() {
		f.uses[0], f.uses = nil, f.uses[1:]
	}
	if len(f.uses) == 0 {
		f.uses = nil
	}
	return f.uses[:min(len(f.uses), 64)]
}

func (f *file) nextUse() int64 {
	if f.streaming != 0 {
		return f.streaming
	}
	next := int64(eviction.Never)
	for _, u := range f.firstUses() {
		if u.coming() && !u.plan.background() {
			next = min(next, u.order)
		}
	}
	return next
}

func (f *file) plannedInThisEpoch() bool {
	for _, u := range f.firstUses() {
		if u.coming() && !u.plan.background() && !u.inNextEpoch() {
			return true
		}
	}
	return f.openUses > 0
}

// stream returns a stream's plan that is to read the file, or nil.
func (f *file) stream() *plan {
	for _, u := range f.firstUses() {
		if u.coming() && u.plan.kind == protocol.Stream {
			return u.plan
		}
	}
	return nil
}

// chargeFor is what a file of that size takes of a tier: whole pages, and at least one.
func chargeFor(size int64) int64 { return max((size+4095)&^4095, 4096) }

// hold charges the window for a file that has a new holder. likely stands in for a size that is not known.
func (s *Scheduler) hold(f *file, likely int64) {
	switch {
	case f.known.residence == large && f.task == nil:
		s.catalog.charge(f, 0)
	case f.known.check != nil || f.isRange():
		s.catalog.charge(f, chargeFor(f.size()))
	case f.charge == 0:
		s.catalog.charge(f, likely)
	}
}

// releaseIfUnused gives up what is held for a file as far as nothing needs it.
func (s *Scheduler) releaseIfUnused(f *file) {
	if f.holders.count() > 0 {
		return
	}
	s.catalog.charge(f, 0)
	if f.task != nil || f.isRange() && !f.known.leased {
		return
	}
	if f.copiedAhead > 0 && f.coming == 0 {
		s.writeOff(f)
	}
	// The cache keeps a copy that is open, so the lease can end as soon as the job has opened it.
	s.releaseLease(f)
	if f.openUses > 0 {
		return
	}
	if f.state == protocol.Copy && f.trust > s.trust(f) {
		s.publish(f, 0)
	}
	if f.graces == 0 {
		s.tell(Done, f)
	}
}

func (s *Scheduler) releaseLease(f *file) {
	if f.known.leased {
		f.known.leased = false
		s.tell(Release, f)
	}
}

// tell gives the tiers news of a file.
func (s *Scheduler) tell(kind TierUpdateKind, f *file) {
	if f.isRange() && !f.known.lease.Valid() {
		return
	}
	lease := f.known.lease
	lease.ID = f.key.Low
	s.out.Tiers = append(s.out.Tiers, TierUpdate{Kind: kind, Lease: lease, NextUse: f.nextUse()})
}
