package predict

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/trace"
)

const (
	backlogLimit = 1 << 13 // accesses that may wait for the predictors
	// drainWithin bounds the time that a stopping Runner spends on the accesses that still wait.
	drainWithin = 100 * time.Millisecond
	// historyBatch is how many accesses of earlier runs are learned between two of the job's.
	historyBatch = 1024
)

// RunnerOptions configure a Runner.
type RunnerOptions struct {
	// Markov, Confidence and TopK are as in Options.
	Markov     bool
	Confidence float64
	TopK       int
	// ModelPath is the GRU's file, or empty. It is loaded at the first access, or with LoadAtOnce at the start.
	ModelPath  string
	LoadAtOnce bool
	// Traces is the database of earlier runs, or empty. TraceFailed is told if it cannot be read.
	Traces      string
	TraceFailed func(err error)
	// List returns a folder's names in their stored order, those of folders with a final slash.
	List func(ctx context.Context, folder string) ([]string, error)
	// Text returns the contents of a file of at most so many bytes, or "".
	Text func(ctx context.Context, path string, most int64) string
	// News is given the guesses that were made or decided, from Run's goroutine. It must not keep the slice.
	News func(guesses []Guess)
	// Note adds a sentence to the run's summary.
	Note func(sentence string)
}

// Runner runs the predictors in a goroutine of their own, so that a slow one never delays an answer to the job.
// It is safe for concurrent use.
type Runner struct {
	options   RunnerOptions
	began     time.Time   // runs before this time are learned from
	accesses  chan Access // nil if guessing is off
	recalled  chan []Access
	offeredAt atomic.Int64
}

// NewRunner returns a Runner, which is on if the board's mode has guessing.
func NewRunner(board *protocol.Board, options RunnerOptions) *Runner {
	r := &Runner{options: options, began: board.Started(), recalled: make(chan []Access, 1)}
	if board.Incarnation.Load() > 1 {
		r.began = time.Now() // an earlier engine's part of this run is history too
	}
	if board.Guesses.Mode.Load()&protocol.Guessing != 0 {
		r.accesses = make(chan Access, backlogLimit)
	}
	return r
}

// On reports whether any guesses will be made.
func (r *Runner) On() bool { return r.accesses != nil }

// Busy reports whether an access was offered within the last second.
func (r *Runner) Busy() bool { return protocol.Now()-r.offeredAt.Load() < int64(time.Second) }

// Offer queues an access for the predictors, and drops it if they are off or too far behind.
func (r *Runner) Offer(a *trace.Access) {
	select {
	case r.accesses <- AccessOf(a):
		r.offeredAt.Store(protocol.Now())
	default:
	}
}

// Recall gives Markov the accesses of the command's last start. It returns at once, and only its first call counts.
func (r *Runner) Recall(accesses []Access) {
	select {
	case r.recalled <- accesses:
	default:
	}
}

// Run guesses until the context ends, and then decides the open guesses. What is only of use to
// a job that has no plan is not loaded before the first access.
func (r *Runner) Run(ctx context.Context) {
	if !r.On() {
		return
	}
	o := &r.options
	folders := &listings{byFolder: map[string]*Listing{}, list: func(folder string) []string {
		names, _ := o.List(ctx, folder) // a folder that cannot be read has no order to follow
		return names
	}}
	options := Options{Markov: o.Markov, List: folders.get, Confidence: o.Confidence, TopK: o.TopK}
	if o.Text != nil {
		options.Text = func(path string) string { return o.Text(ctx, path, ManifestSize) }
	}
	if o.LoadAtOnce {
		r.loadModel(&options)
	}
	var first Access
	select {
	case first = <-r.accesses:
	case <-ctx.Done():
		return
	}
	if o.ModelPath != "" && !o.LoadAtOnce {
		r.loadModel(&options)
	}
	history := make(chan []Access, 1)
	if options.Markov && o.Traces != "" {
		go r.readHistory(ctx, history)
	}
	forecaster := NewForecaster(options)
	learn := func(batch []Access) {
		for i := range batch {
			forecaster.Learn(&batch[i])
		}
	}
	if len(r.recalled) > 0 {
		learn(<-r.recalled)
	}
	r.report(forecaster.Observe(&first))
	for {
		select {
		case a := <-r.accesses:
			r.report(forecaster.Observe(&a))
		case batch := <-history:
			learn(batch)
		case batch := <-r.recalled:
			learn(batch)
		case <-ctx.Done():
			for until := time.Now().Add(drainWithin); len(r.accesses) > 0 && time.Now().Before(until); {
				a := <-r.accesses
				r.report(forecaster.Observe(&a))
			}
			r.report(forecaster.End())
			return
		}
	}
}

func (r *Runner) report(guesses []Guess) {
	if len(guesses) > 0 {
		r.options.News(guesses)
	}
}

func (r *Runner) loadModel(options *Options) {
	var err error
	if options.Model, err = LoadModel(r.options.ModelPath); err != nil {
		options.Markov = true
		r.options.Note(fmt.Sprintf("the Markov predictor took the GRU's place: %v", err))
	}
}

// readHistory sends the accesses of earlier runs.
func (r *Runner) readHistory(ctx context.Context, history chan<- []Access) {
	var batch []Access
	send := func() error {
		select {
		case history <- slices.Clone(batch):
			batch = batch[:0]
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	db, err := trace.OpenDB(ctx, r.options.Traces)
	if err == nil {
		defer db.Close()
		err = db.Each(ctx, Earlier(r.began), func(a *trace.Access) error {
			if batch = append(batch, AccessOf(a)); len(batch) < historyBatch {
				return nil
			}
			return send()
		})
		err = errors.Join(err, send())
	}
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, trace.ErrEmpty) && !errors.Is(err, os.ErrNotExist) {
		r.options.TraceFailed(err)
	}
}
