package scheduler

import (
	"slices"
	"time"

	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

const (
	// A copy counts as one fetch in flight for each SmallSize of it, up to mostWeight.
	mostWeight = 16
	// localSize is the size up to which a local file is loaded into memory for a read that may use only a part.
	localSize = 32 << 20

	// The speed of a copy of over awaitedSize is judged once it has run for judgeAfter.
	awaitedSize, judgeAfter = 32 << 20, 300 * time.Millisecond
	// The job waits for a copy that will end within leastPatience. It waits longer, up to mostPatience,
	// for one that is half done, or if that is a small part of the run so far.
	leastPatience, mostPatience = time.Second, 5 * time.Second
)

// Task is one fetch or renewal. Its exported fields do not change, and may be read without a lock.
type Task struct {
	Request fetch.Request
	// Offset and Length are set for a range. It is to be loaded into memory where it is, unless the Request asks for a copy and gets one.
	Offset, Length int64
	// Lease is set for a renewal.
	Lease fetch.Lease
	Began int64
	// Large says that the task may be canceled, and Reports that the scheduler wants its Progress.
	Large, Reports bool

	cause
	file   *file
	from   *source
	weight int
	// asking is the dataset that counts it as such, or nil.
	asking *dataset
	// checkedAt is when the check that it relies on began.
	checkedAt int64
	// read is the bytes so far, of which the first came at firstBytesAt.
	read, firstRead, firstBytesAt int64
	// movedAt is when it last showed a sign of life.
	movedAt int64
	// estimate was taken from its tactic's account in advance.
	estimate int64
	// unwanted says that nothing held its file at the last tick.
	unwanted, canceled bool
}

// cause is why a task runs. With neither plan nor guessed, the job asked.
type cause struct {
	plan     *plan
	priority fetch.Priority
	// guessed says that no read is certain, and tactic who pays for that.
	guessed bool
	tactic  tactic
	guess   *guess
	// whole says that a large file was chosen to be copied, and behind that the job is not to wait for it.
	whole, behind bool
	// inspect says that only the file's kind and place are wanted.
	inspect bool
}

// taskSet owns the account of the fetches in flight.
type taskSet struct {
	inFlight int
	large    []*Task
	// firstAt is when the first began.
	firstAt int64
}

func (ts *taskSet) add(t *Task) {
	ts.inFlight++
	t.from.load += t.weight
	if t.Large {
		ts.large, t.from.large = append(ts.large, t), append(t.from.large, t)
	} else if t.Request.Purpose == fetch.Answer {
		t.asking = t.file.family.dataset
		t.asking.asking++
	}
	if ts.firstAt == 0 {
		ts.firstAt = t.Began
	}
}

func (ts *taskSet) remove(t *Task) {
	ts.inFlight--
	t.from.load -= t.weight
	if t.Large {
		ended := func(other *Task) bool { return other == t }
		ts.large, t.from.large = slices.DeleteFunc(ts.large, ended), slices.DeleteFunc(t.from.large, ended)
	} else if t.asking != nil {
		t.asking.asking--
	}
}

// start runs a fetch. Unless it is for a whole large file, it reads nothing larger than SmallSize from a remote source.
func (s *Scheduler) start(f *file, why cause) {
	t := &Task{Offset: f.offset, Length: f.length, Began: s.at.Now, cause: why, file: f, from: s.sourceOf(f.family), weight: 1, checkedAt: s.at.Now}
	t.Request = fetch.Request{
		Path: f.path, ID: f.key.Low, Purpose: s.purpose(f, why), Priority: why.priority, Dataset: s.rootOf(f, why.plan),
		Generation: s.at.Generation, MaxSize: SmallSize, MaxLoad: s.windowLimit(), Damaged: f.damaged,
	}
	r, local := &t.Request, f.known.residence == onLocalDisk || f.known.residence == unchecked && f.family.dataset.local
	switch {
	case f.reopened && !local:
		r.Offset, r.Length = f.offset, f.length
	case why.whole:
		r.MaxSize, t.Large = f.size(), true
		t.weight = int(min(1+(f.size()-1)/SmallSize, mostWeight))
	case local && f.stream() != nil:
		r.MaxSize = max(r.MaxLoad, localSize)
	case local:
		r.MaxSize = localSize
	}
	r.ReadFollows = why.whole || f.family.dataset.readFollowsCheck(r.Purpose)
	if why.guess != nil {
		r.MaxSize = min(r.MaxSize, s.options.GuessSizeLimit)
	}
	if f.known.residence == inCache {
		r.MaxLoad /= leastLead
	}
	if s.reusesCheck(f, why) {
		r.Known, t.checkedAt = f.known.check, f.known.checkedAt
	}
	t.Reports = t.Large || r.Purpose == fetch.Answer && f.family.state != protocol.Data
	if why.guessed && f.known.residence != inCache {
		t.estimate = s.estimate(f, why.whole)
		s.catalog.credit.add(&f.family.dataset.accounts[why.tactic], why.tactic, -t.estimate)
	}
	// A job that has been answered may not have seen its slot yet.
	if r.Purpose == fetch.Prefetch && !f.isRange() && !why.behind && !local && !f.sentToSource() && f.state != protocol.Copy && f.state != protocol.Pending {
		s.publishPending(f)
	}
	f.task, f.damaged = t, 0
	if f.holders.count() > 0 {
		s.hold(f, 0)
	}
	s.tasks.add(t)
	s.out.Start = append(s.out.Start, t)
}

// readFollowsCheck guesses whether a file of unknown size will be copied as soon as it has been checked.
func (d *dataset) readFollowsCheck(purpose fetch.Purpose) bool {
	if purpose == fetch.Answer && (d.size == 0 || d.size <= trialSize && !d.usage.InPart()) {
		return true
	}
	return (purpose == fetch.Answer || purpose == fetch.Prefetch) && d.size > 0 && d.size <= SmallSize/2
}

// reusesCheck reports whether a fetch can do without a new look at the file.
func (s *Scheduler) reusesCheck(f *file, why cause) bool {
	k := &f.known
	if !why.whole {
		return k.residence != large && s.checkServes(f)
	}
	justChecked := k.generation == s.at.Generation && f.askedAt <= k.checkedAt && s.since(k.checkedAt) < plannedTrust/2
	return justChecked || s.checkServes(f)
}

func (s *Scheduler) purpose(f *file, why cause) fetch.Purpose {
	switch {
	case why.inspect || s.options.Observe:
		return fetch.Inspect
	case why.plan != nil || why.guessed || why.behind:
		return fetch.Prefetch
	case f.lookup || s.braking(f):
		return fetch.Lookup
	}
	return fetch.Answer
}

// rootOf returns the root of the plan that a file belongs to, or of one whose folder holds it.
func (s *Scheduler) rootOf(f *file, p *plan) string {
	if p == nil {
		p = s.plans.find(func(p *plan) bool { return p.root != "" && within(f.path, p.root) })
	}
	if p != nil {
		return p.root
	}
	if d := f.family.dataset; d.planned {
		return d.folder
	}
	return ""
}

// renew is start for a file that is checked, copied and loaded, as in every later epoch, and needs only its lease again.
func (s *Scheduler) renew(f *file, why cause) {
	f.task = &Task{Lease: f.known.lease, Began: s.at.Now, cause: why, file: f}
	f.task.Request = fetch.Request{Path: f.path, Dataset: s.rootOf(f, why.plan), Known: f.known.check}
	s.out.Renew = append(s.out.Renew, f.task)
}

func (s *Scheduler) progressed(in Progress) {
	t := in.Task
	if t.file.task != t {
		return
	}
	if t.movedAt = s.at.Now; in.Bytes == 0 {
		s.publishFamily(t.file.family, protocol.Data) // so that the job's reads count as misses if this fetch never ends
		return
	}
	if t.read == 0 {
		t.firstRead, t.firstBytesAt = in.Bytes, s.at.Now
	}
	t.read += in.Bytes
	t.from.pace.interval.bytes += in.Bytes
	if t.Large {
		t.from.link.carried(in.Bytes, len(t.from.large))
	}
}

// tickTasks ends the waits for copies that will take long, and the copies that nothing needs any more.
func (s *Scheduler) tickTasks() {
	for _, t := range s.tasks.large {
		f := t.file
		wasUnwanted := t.unwanted
		t.unwanted = f.holders.count() == 0 && f.coming == 0 && !t.behind
		switch {
		case t.canceled:
		case wasUnwanted && t.unwanted && 2*t.read < t.Request.MaxSize:
			s.cancel(t)
		case f.askedAt != 0 && s.tooSlowToAwait(t):
			s.stopWaiting(t)
		}
	}
}

func (s *Scheduler) tooSlowToAwait(t *Task) bool {
	if t.file.entire {
		// The job needs every byte before it can go on, and would read them more slowly itself.
		return s.since(max(t.Began, t.movedAt)) > mostPatience
	}
	patience := min(max(s.since(s.tasks.firstAt)/20, leastPatience), mostPatience)
	if 2*t.read >= t.Request.MaxSize {
		patience = mostPatience
	}
	flowing := s.since(t.firstBytesAt)
	if t.read == t.firstRead || flowing < judgeAfter || t.Request.MaxSize <= awaitedSize {
		// With no speed to go by, or a file that is soon read, the source would be as slow for the job itself.
		return s.since(t.file.askedAt) > mostPatience
	}
	left := float64(flowing) * float64(t.Request.MaxSize-t.read) / float64(t.read-t.firstRead)
	return left > float64(patience) || s.since(t.file.askedAt) > mostPatience+leastPatience
}

// stopWaiting sends the job to the source. The copy goes on only if the file has been read before, and so may be again.
func (s *Scheduler) stopWaiting(t *Task) {
	f, d := t.file, t.file.family.dataset
	if d.slowSize == 0 || f.size() < d.slowSize {
		d.slowSize = f.size()
	}
	s.noteOnce(d, slowToCopy)
	if s.choose(f) == CopyBehind {
		t.behind = true
	} else {
		s.cancel(t)
	}
	s.sendToSource(f)
}

func (s *Scheduler) cancel(t *Task) {
	t.canceled = true
	s.out.Cancel = append(s.out.Cancel, t)
}
