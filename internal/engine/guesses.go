package engine

import (
	"gofetch/internal/cache/disk"
	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/schedule"
)

// guess is a file that a predictor expects. It waits in the queue, is fetched, and is then held
// like a planned file until the predictors say that it was right or wrong.
type guess struct {
	item   predict.Item
	source predict.Source
	ticket *schedule.Ticket[*guess]
	file   *file // while it is held
	task   *task // while it is being fetched
	// A guess is scored once, when its fate is known and its fetch has shown that there is such a file to gain from.
	counts, scored bool
	bytes          int64
	fate           predict.Fate
}

// guesses is guarded by Engine.mu.
type guesses struct {
	*schedule.Queue[*guess]
	byID      map[predict.ID]*guess
	held      int
	meanSize  int64
	sizeLimit int64
	newsAt    int64
}

func newGuesses(e *Engine) guesses {
	l := &e.settings.Learning
	rules := schedule.QueueRules{ByConfidence: l.Policy == "heap", Rate: l.RateLimit, Batch: int(l.BatchSize)}
	return guesses{Queue: schedule.NewQueue[*guess](rules), byID: map[predict.ID]*guess{}, sizeLimit: int64(l.SizeMB * (1 << 20))}
}

func (e *Engine) takeNews(news []predict.Guess) {
	if len(news) == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.guesses.newsAt = protocol.Now()
	for _, n := range news {
		switch g := e.guesses.byID[n.ID]; {
		case n.Fate == predict.Made && protocol.ValidPath(n.Item.Path) && !e.ignored(n.Item.Path):
			g = &guess{item: n.Item, source: n.Source}
			g.ticket, e.guesses.byID[n.ID] = e.guesses.Push(g, n.Confidence, e.guesses.newsAt), g
		case g != nil:
			delete(e.guesses.byID, n.ID)
			e.guesses.Remove(g.ticket)
			f := g.file
			e.letGo(g)
			if g.fate = n.Fate; g.fate == predict.Wrong && g.task != nil && g.task.size > 0 && f != nil && f.started == 0 {
				g.task.cancel() // a large file that nothing else waits for
				g.bytes, g.counts = g.task.read.Load(), true
			}
			e.scoreGuess(g)
		}
	}
	e.dispatch()
}

// guessIsDue leaves half of the window to the plans.
func (e *Engine) guessIsDue(now, limit int64) bool {
	if e.guesses.Len() == 0 {
		return false
	}
	size := e.guesses.meanSize
	if size == 0 {
		size = limit / 16
	}
	if e.guesses.held >= leastWindow && e.window+size > limit/2 {
		e.interval.AtEdge = true
		return false
	}
	return e.guesses.Due(now)
}

func (e *Engine) beginGuess(g *guess, limit int64) {
	// A range is of no use in a file that the job reads from its copy.
	if whole := e.files[g.item.Path]; g.item.Length > 0 && (g.item.Length > e.guesses.sizeLimit || whole != nil && whole.verdict.State == protocol.Copy) {
		return
	}
	f := e.fileFor(protocol.Entry{Path: g.item.Path, Offset: g.item.Offset, Length: g.item.Length})
	if f.seen != nil && f.seen.Stat.Size > min(e.guesses.sizeLimit, e.worthFetching(f)) {
		return
	}
	g.file = f
	f.started++
	e.guesses.held++
	switch {
	case f.length > 0:
		e.setCharge(f, f.length)
	case f.seen != nil:
		e.setCharge(f, disk.Charge(f.seen.Stat.Size))
	case f.charge == 0 && e.guesses.meanSize > 0:
		e.setCharge(f, e.guesses.meanSize)
	case f.charge == 0:
		e.setCharge(f, limit/16)
	}
	if f.busy || f.started > 1 {
		return
	}
	o := order{need: disk.Ahead, planned: true, guess: g}
	if e.window < limit/4 || e.guesses.held <= leastWindow {
		o.need = disk.Urgent
	}
	e.start(f, nil, o)
	g.task = f.task
}

// fetchedGuess is called when a guess's fetch has ended.
func (e *Engine) fetchedGuess(g *guess, r *outcome) {
	g.task, g.bytes, g.counts = nil, r.bytes, r.bytes > 0 || r.seen != nil && !r.postponed && !r.declined && !r.warm
	size := g.item.Length
	if r.seen != nil {
		size = r.seen.Stat.Size
	}
	switch {
	case !g.counts:
		e.letGo(g)
	case e.guesses.meanSize == 0:
		e.guesses.meanSize = disk.Charge(size)
	default:
		e.guesses.meanSize += (disk.Charge(size) - e.guesses.meanSize) / 16
	}
	e.scoreGuess(g)
}

func (e *Engine) scoreGuess(g *guess) {
	counters := &e.board.Guesses.Markov
	if g.source == predict.GRU {
		counters = &e.board.Guesses.GRU
	}
	if g.scored || !g.counts || g.fate == predict.Made {
		return
	}
	if g.scored = true; g.fate == predict.Right {
		counters.Right.Add(1)
	} else {
		counters.Wrong.Add(1)
		e.board.Guesses.WastedBytes.Add(g.bytes)
	}
}

// dropGuesses forgets the guesses when the engine rests, since it will not see whether they come true.
func (e *Engine) dropGuesses() {
	for id, g := range e.guesses.byID {
		delete(e.guesses.byID, id)
		e.guesses.Remove(g.ticket)
		e.letGo(g)
	}
}

func (e *Engine) letGo(g *guess) {
	if f := g.file; f != nil {
		g.file = nil
		f.started--
		e.guesses.held--
		e.settle(f)
	}
}

// tendGuesses keeps the checks of held copies fresh, and gives up their room once the job has gone quiet.
func (e *Engine) tendGuesses(now int64) {
	if e.guesses.held == 0 {
		return
	}
	idle := now-e.guesses.newsAt > int64(idleAfter)
	for _, g := range e.guesses.byID {
		if idle {
			e.guesses.Remove(g.ticket)
			e.letGo(g)
		} else if g.file != nil && e.inFlight < e.pace.Depth() {
			e.refreshFile(g.file, nil, now)
		}
	}
}
