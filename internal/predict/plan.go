// Package predict says what the job will read next, and follows the job through it.
//
// A Plan holds an order that is known. Where there is none, a Forecaster guesses one: its
// predictors each imagine a chain of coming reads, and it acts on those that have earned trust.
package predict

import "gofetch/internal/protocol"

// Stage is how far a use has come.
type Stage uint8

// The stages. A use goes from Waiting to Started and may go back; it is then Opened, or Passed unread.
const (
	Waiting Stage = iota
	Started
	Opened
	Passed
)

// Use is one coming read of a file, which the caller represents as it likes.
type Use[F any] struct {
	File  F
	Plan  *Plan[F]
	Batch int64
	// When orders the uses of all plans.
	When  int64
	Stage Stage

	position int
}

// Coming reports whether the read is still to happen.
func (u *Use[F]) Coming() bool { return u.Stage <= Started }

// Ahead is how many uses lie between the job and this one.
func (u *Use[F]) Ahead() int { return u.position - u.Plan.retired }

// Plan is the queue of one loader's coming reads. It is not safe for concurrent use.
type Plan[F any] struct {
	ID     int64
	Kind   protocol.PlanKind
	Reader int32
	// Owner is for the caller.
	Owner any

	uses    []*Use[F]
	retired int // the position of uses[0]
	next    int // no use before this position is waiting
	started int
	wrong   float64 // the recent share of uses that were passed unread
}

// Len is the number of uses that have not been retired.
func (p *Plan[F]) Len() int { return len(p.uses) }

// Started is the number of uses that are ready or being fetched, and not yet read.
func (p *Plan[F]) Started() int { return p.started }

// Append adds a use at the end.
func (p *Plan[F]) Append(file F, batch, when int64) *Use[F] {
	u := &Use[F]{File: file, Plan: p, Batch: batch, When: when, position: p.retired + len(p.uses)}
	p.uses = append(p.uses, u)
	return u
}

// Next returns the first waiting use, or nil.
func (p *Plan[F]) Next() *Use[F] {
	for p.next = max(p.next, p.retired); p.next < p.retired+len(p.uses); p.next++ {
		if u := p.uses[p.next-p.retired]; u.Stage == Waiting {
			return u
		}
	}
	return nil
}

// Window returns the uses from the job's position to the last one that is Started.
func (p *Plan[F]) Window() []*Use[F] {
	end := 0
	for left := p.started; left > 0; end++ {
		if p.uses[end].Stage == Started {
			left--
		}
	}
	return p.uses[:end]
}

// Move puts a use in another stage.
func (u *Use[F]) Move(to Stage) {
	p := u.Plan
	if u.Stage == Started {
		p.started--
	}
	switch u.Stage = to; to {
	case Started:
		p.started++
	case Waiting:
		p.next = min(p.next, u.position)
	}
}

// Retire removes uses from the front while over says so, and calls leave with each.
func (p *Plan[F]) Retire(over func(*Use[F]) bool, leave func(*Use[F])) {
	for len(p.uses) > 0 && over(p.uses[0]) {
		u := p.uses[0]
		leave(u)
		p.uses[0], p.uses = nil, p.uses[1:]
		p.retired++
	}
}

// Score records whether the job really opened a use that it has gone past.
func (p *Plan[F]) Score(opened bool) {
	const memory = 256
	if p.wrong -= p.wrong / memory; !opened {
		p.wrong += 1.0 / memory
	}
}

// Wrong reports whether the job has lately ignored most of the plan.
func (p *Plan[F]) Wrong() bool { return p.wrong > 0.75 }
