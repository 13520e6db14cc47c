// Package scheduler decides what is fetched, when, and what the job is told. It has no I/O,
// goroutines, locks or clock: Step takes an Input and adds Actions, which its caller carries out.
// The same inputs always give the same actions. docs/scheduler.md gives the rules.
//
// Each piece of state has one owner:
//
//	catalog    the files, their families and datasets (catalog.go, file.go), with their credit for guessing (credit.go)
//	planSet    the coming reads (plan.go)
//	taskSet    the fetches in flight (task.go)
//	guessSet   the predictors' guesses (guesses.go)
//	sourceSet  for each source: depth (pace.go), the speed of large copies (link.go) and the response to failures (brake.go)
//	lead       how far ahead to fetch (lead.go)
//	rest       whether there is anything to gain (rest.go)
//
// Choose (choice.go) says whether a large file is worth a copy, and trustOf (trust.go) how long a check holds.
package scheduler

import (
	"fmt"
	"time"

	"gofetch/internal/protocol"
)

// TickEvery is how often the caller is to give a Tick.
const TickEvery = 100 * time.Millisecond

// Options are the settings of one run.
type Options struct {
	// KeyOf and FamilyOf give the board's keys for a path.
	KeyOf, FamilyOf func(path string) protocol.Key
	// Excluded reports whether the user has ruled a path out. It may be nil.
	Excluded func(path string) bool
	// Declared reports whether the user has said that a path is data which nobody writes. It may be nil.
	Declared func(path string) bool
	// SourceOf names the mount or bucket that a path is on, as far as that is known with no request. It may be nil.
	SourceOf func(path string) string
	// MaxInflight is the most fetches to have in flight at each source, beside those that the job waits for.
	MaxInflight int
	// Revalidate is how long the check of a file that has long been still may be used.
	Revalidate time.Duration
	// Plans says that plans are followed, Guessing that predictors run, and Observe that nothing is fetched.
	Plans, Guessing, Observe bool
	Guesses                  GuessRules
	// GuessSizeLimit is the size past which nothing is fetched on a predictor's word.
	GuessSizeLimit int64
}

// Moment is when an input arrives.
type Moment struct {
	// Now is the board's clock, in nanoseconds.
	Now int64
	// Generation is the board's, read before the step.
	Generation uint32
}

// Scheduler is not safe for concurrent use.
type Scheduler struct {
	options Options
	at      Moment
	out     *Actions
	// host is what the last Tick said, at tickedAt.
	host     Tick
	tickedAt int64

	catalog catalog
	plans   planSet
	tasks   taskSet
	guesses guessSet
	graces  []grace // by their ends
	sources sourceSet
	lead    lead
	rest    rest
}

// New returns a scheduler that has nothing to do. Its first input should be a Tick.
func New(options Options) *Scheduler {
	return &Scheduler{
		options: options,
		catalog: newCatalog(options.KeyOf, options.FamilyOf),
		plans:   newPlanSet(),
		guesses: newGuessSet(options.Guesses),
		sources: sourceSet{byName: map[string]*source{}, latest: &source{pace: newPace(options.MaxInflight)}},
		lead:    newLead(),
		rest:    rest{coldCost: firstColdCost},
	}
}

// Step takes one input, and adds what is to be done to out.
func (s *Scheduler) Step(at Moment, input Input, out *Actions) {
	s.at, s.out = at, out
	switch in := input.(type) {
	case Tick:
		s.tick(in)
	case Planned:
		s.planned(in)
	case Received:
		s.received(in)
	case PlanEnded:
		s.planEnded(in)
	case OwnerGone:
		s.ownerGone(in)
	case Asked:
		s.asked(in)
	case Opened:
		s.opened(in)
		s.openedEnds(in)
	case Used:
		s.used(in)
		s.ageEnds(in)
	case ReadPart:
		s.readPart(in)
	case Guessed:
		s.guessed(in)
	case Judged:
		s.judged(in)
	case Progress:
		s.progressed(in)
	case Fetched:
		s.fetched(in.Task, &in.Result)
	case Renewed:
		s.renewed(in)
	case Listed:
		s.listed(in)
	}
	s.dispatch()
	s.out = nil
}

func (s *Scheduler) tick(in Tick) {
	elapsed := time.Duration(s.at.Now - s.tickedAt)
	if s.tickedAt == 0 {
		elapsed = 0
	}
	if in.Quiet && !s.host.Quiet { // the next job may be another kind, and has a run of its own
		s.catalog.forgetHabits()
		s.tasks.firstAt = 0
	}
	s.considerWaking(in)
	s.host, s.tickedAt = in, s.at.Now
	s.tickSources(elapsed, s.catalog.window > max(in.MemoryBudget/2, 8<<20))
	s.tickTasks()
	s.endGraces()
	s.tickPlans(elapsed)
	s.tickGuesses()
	s.catalog.forget()
}

// Status is the scheduler's state as the board and the metrics show it.
type Status struct {
	// Planned is the number of uses in all plans, and Guesses that of the guesses waiting to be fetched.
	Planned, Guesses          int
	InFlight, Depth, Distance int
	// Window is the bytes of the files that are held for reads to come.
	Window  int64
	Resting bool
	// Background is the value for the board's word that tells the job whether to name more of an unordered dataset.
	Background uint32
}

// Status returns the present state.
func (s *Scheduler) Status() Status {
	status := Status{
		Planned: s.plans.uses, Guesses: s.guesses.waiting(), Window: s.catalog.window, Resting: s.rest.resting,
		InFlight: s.tasks.inFlight, Depth: s.sources.latest.pace.Depth(), Distance: s.lead.Distance(), Background: protocol.BackgroundWanted,
	}
	if s.plans.backgroundFull || s.options.Observe {
		status.Background = protocol.BackgroundFull
	} else if s.plans.namedBackground > 0 {
		status.Background = protocol.BackgroundBusy
	}
	return status
}

// since is the time that has passed since one on the board's clock.
func (s *Scheduler) since(then int64) time.Duration { return time.Duration(s.at.Now - then) }

func (s *Scheduler) ignored(path string) bool {
	return protocol.NotData(path) || s.options.Excluded != nil && s.options.Excluded(path)
}

func (s *Scheduler) declared(path string) bool {
	return s.options.Declared != nil && s.options.Declared(path)
}

// noteOnce adds a line about a dataset to the summary. The format's one verb takes its folder.
func (s *Scheduler) noteOnce(d *dataset, reason reason) {
	if d.noted&reason.bit == 0 {
		d.noted |= reason.bit
		s.out.Notes = append(s.out.Notes, fmt.Sprintf(reason.format, d.folder))
	}
}

// reason is why a tactic was stopped.
type reason struct {
	bit    uint8
	format string
}

var (
	readInPart    = reason{1, "the job reads only a small part of each large file in %q, so it read them at the source unless many reads paid for a copy"}
	slowToCopy    = reason{2, "some files in %q take too long to copy for the job to wait, so it read them at the source"}
	filesChange   = reason{4, "files in %q changed during the run, so those beside them were checked at each open"}
	guessesUnread = reason{8, "guessing was held back in %q, because most of the files fetched on a guess were not read"}
	copySpoiled   = reason{16, "a large file in %q changed while it was being copied, so for a while the job read such files at the source"}
)
