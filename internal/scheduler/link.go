package scheduler

import "time"

const (
	// Copies in flight may have leastBacklog bytes to go, or as many as the link carries in backlogTime.
	leastBacklog, backlogTime = 8 << 20, 100 * time.Millisecond
	// Copies that the job may never read can take the link for spareTime, and one part in spareDivisor of the run.
	spareTime, spareDivisor = 200 * time.Millisecond, 20
	// The measured speeds fade over linkMemory, so that a lasting change is accepted.
	linkMemory = time.Minute
)

// link is what the copies of large files have shown of the way to the source. Speeds are in bytes a second.
type link struct {
	// total is the best speed of all copies together, and single that of one.
	total, single float64
	// starting is the recent share of a copy's time that passes before its first bytes.
	starting float64
	// bytes have come since the last tick, for up to so many copies at once.
	bytes  int64
	copies int
}

// carried takes in further bytes of one of so many copies in flight.
func (l *link) carried(bytes int64, copies int) {
	l.bytes, l.copies = l.bytes+bytes, max(l.copies, copies)
}

func (l *link) tick(elapsed time.Duration) {
	if l.bytes == 0 || elapsed < TickEvery/2 {
		return
	}
	speed, fade := float64(l.bytes)/elapsed.Seconds(), 1+elapsed.Seconds()/linkMemory.Seconds()
	l.total, l.single = max(l.total/fade, speed), max(l.single/fade, speed/float64(l.copies))
	l.bytes, l.copies = 0, 0
}

// copied takes in a copy that has ended, and whose bytes were flowing for a part of its seconds.
func (l *link) copied(took, flowing float64) {
	if took > 0 {
		l.starting += (max(1-flowing/took, 0) - l.starting) / 4
	}
}

// hasRoom reports whether a further copy would hardly delay so many others, with so many bytes to go:
// they will soon end, or the link has been seen to carry that many without slowing each.
func (l *link) hasRoom(copies int, backlog int64) bool {
	return backlog < max(leastBacklog, int64(l.total*backlogTime.Seconds())) || l.total > (float64(copies)-0.5)*l.single*(1-l.starting)
}

// spare is the bytes that may go to waste in a run that has lasted so long.
func (l *link) spare(run time.Duration) int64 {
	return max(leastBacklog/2, int64(l.total*(spareTime+run/spareDivisor).Seconds()))
}

// mayCopyAhead reports whether a large file that the job is not waiting for may be copied now, at a tactic's expense.
func (s *Scheduler) mayCopyAhead(f *family, t tactic) bool {
	d, from := f.dataset, s.sourceOf(f)
	backlog := int64(d.asking) * int64(d.size) // what the job has asked for goes first
	for _, copying := range from.large {
		backlog += copying.Request.MaxSize - copying.read
	}
	paidFor := d.accounts[t].balance > 0 || s.catalog.credit.total() < from.link.spare(s.since(s.tasks.firstAt))
	return paidFor && from.link.hasRoom(d.asking+len(from.large), backlog)
}
