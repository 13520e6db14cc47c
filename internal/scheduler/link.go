package scheduler

import "time"

const (
	// Copies in flight may have leastBacklog bytes to go, or as many as the link carries in backlogTime.
	leastBacklog, backlogTime = 8 << 20, 300 * time.Millisecond
	// Copies that the job may never read can take the link for spareTime, and one part in spareDivisor of the run.
	spareTime, spareDivisor = 200 * time.Millisecond, 20
	// The measured speeds fade over linkMemory, so that a lasting change is accepted.
	linkMemory = time.Minute
)

// link is what the copies of large files have shown of the way to the source. Speeds are in bytes a second.
type link struct {
	// total is the best speed of all copies together, and single that of one.
	total, single float64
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
	*l = link{total: max(l.total/fade, speed), single: max(l.single/fade, speed/float64(l.copies))}
}

// hasRoom reports whether a further copy would hardly delay those in flight: they will soon end,
// or the link has been seen to carry so many without slowing each.
func (l *link) hasRoom(copies []*Task) bool {
	var backlog int64
	for _, t := range copies {
		backlog += t.Request.MaxSize - t.read
	}
	return backlog < max(leastBacklog, int64(l.total*backlogTime.Seconds())) || l.total > (float64(len(copies))-0.5)*l.single
}

// spare is the bytes that may go to waste in a run that has lasted so long.
func (l *link) spare(run time.Duration) int64 {
	return max(leastBacklog/2, int64(l.total*(spareTime+run/spareDivisor).Seconds()))
}

// mayCopyAhead reports whether a large file that the job is not waiting for may be copied now, at a tactic's expense.
func (s *Scheduler) mayCopyAhead(d *dataset, t tactic) bool {
	return s.link.hasRoom(s.tasks.large) && s.catalog.credit.allowsUpTo(d, t, s.link.spare(s.since(s.tasks.firstAt)))
}
