package scheduler

import (
	"slices"

	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

// guess is a read that a predictor expects. It waits in the queue, is fetched, and then holds its
// file as a plan's use would, until it is judged.
type guess struct {
	Guessed
	ticket *ticket[*guess]
	// file is set while the guess holds it.
	file *file
	// A guess is scored once it has been judged, if its fetch showed that there was something to gain.
	counts, fetching, judged, right bool
	bytes                           int64
}

// guessSet owns the guesses that have not been judged.
type guessSet struct {
	queue *queue[*guess]
	// large holds those whose files proved large, and wait for depth to be copied.
	large []*guess
	// held holds those that have a file, oldest first.
	held   []*guess
	byID   map[uint32]*guess
	size   mean
	newsAt int64
	// plansFail says that a dataset has made reads which no plan covered, so that the predictors are to see its opens.
	plansFail bool
}

func newGuessSet(rules GuessRules) guessSet {
	return guessSet{queue: newQueue[*guess](rules), byID: map[uint32]*guess{}}
}

func (gs *guessSet) waiting() int { return gs.queue.Len() + len(gs.large) }

func without(list []*guess, g *guess) []*guess {
	switch i := slices.Index(list, g); {
	case i == 0:
		list[0] = nil
		return list[1:]
	case i > 0:
		return slices.Delete(list, i, i+1)
	}
	return list
}

func (s *Scheduler) guessed(in Guessed) {
	s.guesses.newsAt = s.at.Now
	if old := s.guesses.byID[in.ID]; old != nil {
		s.forgetGuess(old)
	}
	if protocol.ValidPath(in.Entry.Path) && !s.ignored(in.Entry.Path) && !s.options.Observe {
		g := &guess{Guessed: in}
		g.ticket, s.guesses.byID[in.ID] = s.guesses.queue.Push(g, in.Confidence, s.at.Now), g
	}
}

func (s *Scheduler) judged(in Judged) {
	s.guesses.newsAt = s.at.Now
	g := s.guesses.byID[in.ID]
	if g == nil {
		return
	}
	g.judged, g.right = true, in.Right
	if f := s.catalog.files[g.Entry.Path]; f != nil && !in.Right && g.Entry.Length == 0 && f.coming == 0 {
		s.judgeEnds(f.key, false)
	}
	f := g.file
	s.forgetGuess(g)
	if f != nil && in.Right {
		s.repay(f) // no open reports the read of a range
	} else if f != nil {
		f.family.dataset.accounts[predicted].unread++
		if t := f.task; t != nil && t.Large && !t.canceled && f.holders.count() == 0 {
			s.cancel(t)
			g.bytes, g.counts, g.fetching = t.read, true, false
		}
	}
	s.score(g)
}

func (s *Scheduler) forgetGuess(g *guess) {
	delete(s.guesses.byID, g.ID)
	s.guesses.queue.Remove(g.ticket)
	s.letGo(g)
}

func (s *Scheduler) letGo(g *guess) {
	if f := g.file; f != nil {
		g.file = nil
		f.holders.guesses--
		s.guesses.held, s.guesses.large = without(s.guesses.held, g), without(s.guesses.large, g)
		s.releaseIfUnused(f)
	}
}

// guessIsDue leaves half of the window to the plans, and drops the guesses of a dataset where they go unread.
func (s *Scheduler) guessIsDue(limit int64) bool {
	gs := &s.guesses
	var next *family
	for gs.waiting() > 0 {
		g := gs.queue.Peek()
		if len(gs.large) > 0 {
			g = gs.large[0]
		}
		next = s.catalog.family(g.Entry.Path)
		d := next.dataset
		if s.catalog.credit.allows(d, predicted) {
			break
		}
		if a := &d.accounts[predicted]; a.unread <= a.read {
			return false // those already fetched may yet be read
		}
		s.noteOnce(d, guessesUnread)
		gs.queue.Remove(g.ticket)
		s.letGo(g)
	}
	if gs.waiting() == 0 {
		return false
	}
	if len(gs.held)-len(gs.large) >= leastLead && s.catalog.window+s.likelyGuessCharge(limit) > limit/2 {
		s.lead.atEdge = true
		return false
	}
	if len(gs.large) > 0 {
		return s.mayCopyAhead(next, predicted) && s.mayStart(next)
	}
	return gs.queue.Due(s.at.Now) && s.mayStart(next)
}

func (s *Scheduler) likelyGuessCharge(limit int64) int64 {
	if s.guesses.size == 0 {
		return limit / 16
	}
	return chargeFor(int64(s.guesses.size))
}

func (s *Scheduler) beginGuess(limit int64) {
	gs := &s.guesses
	var g *guess
	if len(gs.large) > 0 {
		g, gs.large = gs.large[0], gs.large[1:]
	} else if g = gs.queue.Pop(); !s.takeFile(g, limit) {
		return
	}
	f := g.file
	if f.task != nil || f.known.leased {
		return
	}
	s.bring(f, cause{guessed: true, guess: g, tactic: predicted, priority: s.priority(len(gs.held) - 1)})
	if g.fetching = f.task != nil; !g.fetching {
		s.letGo(g)
	}
}

// takeFile makes a guess hold its file, unless that is too large.
func (s *Scheduler) takeFile(g *guess, limit int64) bool {
	f := s.catalog.entry(g.Entry)
	if f.size() > s.options.GuessSizeLimit {
		return false
	}
	g.file, f.reopened = f, g.isEnd()
	f.holders.guesses++
	s.guesses.held = append(s.guesses.held, g)
	s.hold(f, s.likelyGuessCharge(limit))
	return true
}

// fetchedGuess is called when a guess's fetch has ended.
func (s *Scheduler) fetchedGuess(g *guess, r *fetch.Result) {
	if !g.fetching {
		return // it was scored when its fetch was canceled
	}
	g.fetching, g.bytes = false, r.SourceBytes
	g.counts = r.SourceBytes > 0 || r.Outcome == fetch.Reused || r.Outcome == fetch.Copied || r.Outcome == fetch.Warmed && r.Remote
	switch f := g.file; {
	case f == nil:
	case g.counts:
		s.guesses.size.add(f.size())
	case r.Outcome == fetch.TooLarge && r.Remote && s.guessEnds(f):
		s.letGo(g)
	case r.Outcome == fetch.TooLarge && r.Remote && f.size() <= s.options.GuessSizeLimit:
		s.guesses.size.add(f.size())
		s.guesses.large = append(s.guesses.large, g)
	default:
		s.letGo(g)
	}
	s.score(g)
}

func (s *Scheduler) score(g *guess) {
	if g.counts && g.judged && !g.isEnd() {
		g.counts = false
		s.out.Scores = append(s.out.Scores, Score{Predictor: g.Predictor, Right: g.right, Bytes: g.bytes})
	}
}

// dropGuesses gives up all guesses, since nothing will say whether they come true.
func (s *Scheduler) dropGuesses() {
	gs := &s.guesses
	for gs.queue.Len() > 0 {
		s.forgetGuess(gs.queue.Peek())
	}
	for len(gs.held) > 0 {
		s.forgetGuess(gs.held[0])
	}
}

// tickGuesses keeps the checks of the next guessed copies fresh, and gives up their room once the job has gone quiet.
func (s *Scheduler) tickGuesses() {
	idle := s.since(s.guesses.newsAt)
	if idle > idleAfter {
		s.dropGuesses()
	}
	for _, g := range s.guesses.held[:min(len(s.guesses.held), 4*unsizedLead)] {
		if g.file.family.dataset.files >= bulkFiles {
			s.recheck(g.file, nil, idle)
		}
	}
}
