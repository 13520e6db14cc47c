package scheduler

import (
	"time"

	"gofetch/internal/protocol"
)

const (
	// plannedTrust is enough to check a planned file just ahead of its use.
	plannedTrust = time.Second
	// bulkFiles is the number of files from which a folder is taken for a dataset, and not for results that are exchanged.
	bulkFiles = 256
	// leftAloneFor is how long a file that was seen to change is read only at its source.
	leftAloneFor = 10 * time.Minute
	// spoiledFor is how long a dataset's large files are not copied after one has changed under its copy.
	spoiledFor = 10 * time.Second
	// asideTrust is how long the job goes to the source of a large file before it asks again.
	asideTrust = time.Second
)

// evidence is all that the trust in a check depends on.
type evidence struct {
	// written is how long before the check the content last changed, and touched the same for content or attributes.
	written, touched time.Duration
	// amongChanges says that the file or another of its family was seen to change.
	amongChanges bool
	// bulk says that the dataset has many files.
	bulk bool
	// planned says that a plan expects a read in the epoch under way, and guessed that the check was made on a guess.
	planned, guessed bool
	// unopened says that the job has never opened the file, and spent that it has finished a read since the check.
	unopened, spent bool
}

// trustOf says how long after a check its copy may be opened with no other. With 0, each open is checked.
//
// Only a file that has long been still gets the whole period. A younger one gets a little, and only if there is
// reason to take it for training data: it has two of three signs, which are that a plan names it, that it was
// unpacked with its old times, and that it lies among many others.
func trustOf(e evidence, revalidate time.Duration) time.Duration {
	earned := protocol.EarnedTrust(e.touched, revalidate)
	unpacked := e.written >= protocol.StillAfter
	switch {
	case e.amongChanges:
		return 0
	case e.touched >= protocol.StillAfter:
		return revalidate
	case e.spent && !unpacked:
		return 0
	case e.planned && (e.bulk || unpacked):
		return max(earned, min(plannedTrust, revalidate))
	case e.bulk && unpacked, e.guessed && !e.spent && (e.bulk || e.unopened):
		return earned
	}
	return 0
}

// trust applies trustOf to a file's last check.
func (s *Scheduler) trust(f *file) time.Duration {
	k := &f.known
	if k.check == nil {
		return 0
	}
	wall, stat := k.checkedAt+s.host.WallOffset, &k.check.Stat
	e := evidence{
		written: time.Duration(wall - stat.Modified), touched: time.Duration(wall - max(stat.Modified, stat.Changed)),
		amongChanges: f.family.changedAt != 0 && s.since(f.family.changedAt) < protocol.StillAfter,
		bulk:         f.family.dataset.files >= bulkFiles,
		guessed:      k.guessed, unopened: f.reads == 0, spent: k.spent,
	}
	if s.declared(f.path) {
		e.touched = protocol.StillAfter
	}
	if e.touched < protocol.StillAfter {
		e.planned = f.plannedInThisEpoch()
	}
	return trustOf(e, s.options.Revalidate).Truncate(time.Millisecond)
}

// checkServes reports whether a file's last check needs no repeating: it answers the job if that is
// waiting, and otherwise will hold a while longer.
func (s *Scheduler) checkServes(f *file) bool {
	k := &f.known
	if k.check == nil || k.generation != s.at.Generation {
		return false
	}
	trust := s.trust(f)
	if f.askedAt != 0 {
		return time.Duration(f.askedAt-k.checkedAt) <= trust
	}
	return trust > 0 && s.since(k.checkedAt)+min(trust/2, 2*time.Second) <= trust
}

// leftAlone reports whether the file has changed too lately to be copied again.
func (s *Scheduler) leftAlone(f *file) bool {
	return f.changedAt != 0 && s.since(f.changedAt) < leftAloneFor
}

// sawChange withdraws the trust in a file that a check found changed, and in its family.
func (s *Scheduler) sawChange(f *file) {
	f.changedAt, f.family.changedAt = s.at.Now, s.at.Now
	if f.family.trustedUntil >= s.at.Now {
		s.out.Invalidate = true
	}
	f.family.trustedUntil = 0
	s.noteOnce(f.family.dataset, filesChange)
}

func sameVersion(a, b *protocol.Stat) bool {
	return a.Size == b.Size && a.Modified == b.Modified && a.Changed == b.Changed
}
