package scheduler

import "gofetch/internal/fetch"

// tactic is a way of fetching with no certain read behind it.
type tactic uint8

const (
	// predicted files are guessed by a predictor.
	predicted tactic = iota
	// unordered files are fetched in the background: a dataset whose order is unknown, or the siblings of a file that was read.
	unordered
	// expected files are large ones that a plan named and the job passed by, or that were copied behind the job for later reads.
	expected
	tactics
)

var (
	// debtLimit is what each tactic may cost, over all datasets, before any of its files has been read.
	debtLimit = [tactics]int64{predicted: 32 << 20, unordered: 24 << 20}
	// hitFactor is how many times its cost a file earns when the job reads it. A file in no order waits long for its read.
	hitFactor = [tactics]int64{predicted: 2, unordered: 8, expected: 1}
)

const (
	// A cold read earns one part in missDivisor of a fetch, so that a stopped tactic is tried again now and then.
	missDivisor = 16
	// While the job itself names the dataset's files, a cold read earns namedFactor fetches.
	namedFactor  = 4
	balanceLimit = 1 << 30
)

// account is what one tactic has earned and spent in one dataset. Costs are in bytes, with requestCost for each file.
type account struct {
	balance int64
	// read and unread count the files fetched, as far as their fate is known.
	read, unread int
}

// credit owns the sum of the accounts' debts.
type credit struct{ debt [tactics]int64 }

func (c *credit) add(a *account, t tactic, amount int64) {
	c.debt[t] -= max(-a.balance, 0)
	a.balance = min(a.balance+amount, balanceLimit)
	c.debt[t] += max(-a.balance, 0)
}

func (c *credit) forgive(d *dataset) {
	for t := range tactics {
		c.add(&d.accounts[t], t, max(-d.accounts[t].balance, 0))
	}
}

func (c *credit) allows(d *dataset, t tactic) bool {
	return d.accounts[t].balance > 0 || c.debt[t] < debtLimit[t]
}

// total is the debt of all tactics.
func (c *credit) total() (sum int64) {
	for _, debt := range c.debt {
		sum += debt
	}
	return sum
}

// estimate is what a fetch on a guess is likely to cost.
func (s *Scheduler) estimate(f *file, whole bool) int64 {
	if whole || f.isRange() {
		return f.size() + requestCost
	}
	if size := int64(f.family.dataset.size); size <= SmallSize {
		return size + requestCost
	}
	return requestCost
}

// payFor charges a fetch on a guess at its true cost.
func (s *Scheduler) payFor(t *Task, r *fetch.Result) {
	f, cost := t.file, int64(0)
	switch {
	case r.SourceBytes > 0:
		cost = r.SourceBytes + requestCost
		f.unpaid, f.unpaidBy = cost, t.tactic
	case r.Outcome == fetch.Missing, r.Outcome == fetch.Failed:
		cost = requestCost / 4
	}
	s.catalog.credit.add(&f.family.dataset.accounts[t.tactic], t.tactic, t.estimate-cost)
}

// writeOff charges a copy that was made for a plan, and that no plan now expects the job to read.
func (s *Scheduler) writeOff(f *file) {
	s.catalog.credit.add(&f.family.dataset.accounts[expected], expected, -f.copiedAhead)
	f.unpaid, f.unpaidBy, f.copiedAhead = f.copiedAhead, expected, 0
}

// earnByRead lets the job's reads of large files pay for the copies that go to waste, and for those made behind it.
func (s *Scheduler) earnByRead(f *file, fromCopy bool) {
	d := f.family.dataset
	switch f.copiedAhead = 0; {
	case f.size() <= SmallSize:
	case !d.usage.InPart():
		s.catalog.credit.add(&d.accounts[expected], expected, f.size()/missDivisor)
	case fromCopy:
		s.catalog.credit.add(&d.accounts[expected], expected, int64(d.usage.paid()))
	}
}

// repay credits the tactic that fetched a file which the job has now read.
func (s *Scheduler) repay(f *file) {
	if f.unpaid > 0 {
		a := &f.family.dataset.accounts[f.unpaidBy]
		a.read++
		s.catalog.credit.add(a, f.unpaidBy, hitFactor[f.unpaidBy]*f.unpaid)
		f.unpaid = 0
	}
}

func (s *Scheduler) earnByMiss(f *file) {
	d := f.family.dataset
	cost := f.size() + requestCost
	if f.size() > SmallSize && !d.usage.Whole() {
		return
	}
	s.catalog.credit.add(&d.accounts[predicted], predicted, cost/missDivisor)
	if s.plans.namedBackground > 0 && d.planned {
		s.catalog.credit.add(&d.accounts[unordered], unordered, cost*namedFactor)
	} else {
		s.catalog.credit.add(&d.accounts[unordered], unordered, cost/missDivisor)
	}
}
