package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gofetch/internal/predict"
	"gofetch/internal/protocol"
	"gofetch/internal/trace"
)

const (
	backlogLimit = 1 << 13 // accesses that may wait for the predictors
	lessonSize   = 1024
)

// learner runs the predictors in a goroutine of their own, so that a slow one never delays an answer to the job.
type learner struct {
	on       bool
	began    time.Time
	accesses chan predict.Access
	offered  int64 // when the latest was
}

func newLearner(e *Engine) *learner {
	// The runs to learn from are those from before this board, and an earlier engine's part of this one.
	l := &learner{on: e.board.Guesses.Mode.Load()&protocol.Guessing != 0, began: e.board.Status().Started}
	if e.board.Incarnation.Load() > 1 {
		l.began = time.Now()
	}
	if l.on {
		l.accesses = make(chan predict.Access, backlogLimit)
	}
	return l
}

func (l *learner) offer(a *trace.Access) {
	select {
	case l.accesses <- predict.AccessOf(a):
		l.offered = protocol.Now()
	default:
	}
}

// tendLearner guesses until the last event has been handled. What is only of use to a job that
// has no plan waits for the first access.
func (e *Engine) tendLearner(handled <-chan struct{}) {
	if !e.learner.on {
		return
	}
	l := &e.settings.Learning
	options := predict.Options{Markov: l.UsesMarkov(), List: newListings(e).get, Confidence: l.Confidence, TopK: int(l.TopK)}
	model, asked := l.ModelPath()
	if asked {
		e.loadModel(model, &options)
	}
	var first predict.Access
	select {
	case first = <-e.learner.accesses:
	case <-handled:
		return
	}
	if model != "" && !asked {
		e.loadModel(model, &options)
	}
	lessons := make(chan []predict.Access, 1)
	if options.Markov && l.Traces != "" {
		go e.recall(lessons)
	}
	forecaster := predict.NewForecaster(options)
	e.takeNews(forecaster.Observe(&first))
	for {
		select {
		case a := <-e.learner.accesses:
			e.takeNews(forecaster.Observe(&a))
		case lesson := <-lessons:
			for i := range lesson {
				forecaster.Learn(&lesson[i])
			}
		case <-handled:
			for until := time.Now().Add(tickEvery); len(e.learner.accesses) > 0 && time.Now().Before(until); {
				a := <-e.learner.accesses
				e.takeNews(forecaster.Observe(&a))
			}
			e.takeNews(forecaster.End())
			return
		}
	}
}

func (e *Engine) loadModel(path string, options *predict.Options) {
	var err error
	if options.Model, err = predict.LoadModel(path); err != nil {
		options.Markov = true
		e.note(fmt.Sprintf("the Markov predictor took the GRU's place: %v", err))
	}
}

// recall reads the earlier runs.
func (e *Engine) recall(lessons chan<- []predict.Access) {
	var lesson []predict.Access
	send := func() error {
		select {
		case lessons <- slices.Clone(lesson):
			lesson = lesson[:0]
			return nil
		case <-e.ctx.Done():
			return e.ctx.Err()
		}
	}
	db, err := trace.OpenDB(e.ctx, e.settings.Learning.Traces)
	if err == nil {
		defer db.Close()
		err = db.Each(e.ctx, predict.Earlier(e.learner.began), func(a *trace.Access) error {
			if lesson = append(lesson, predict.AccessOf(a)); len(lesson) < lessonSize {
				return nil
			}
			return send()
		})
		err = errors.Join(err, send())
	}
	switch {
	case err == nil || errors.Is(err, context.Canceled) || errors.Is(err, trace.ErrEmpty) || errors.Is(err, os.ErrNotExist):
	case e.tracer.writer != nil: // which meets any other failure itself, and reports it
		if errors.Is(err, trace.ErrDamaged) {
			e.tracer.writer.Damaged()
		}
	default:
		e.note(fmt.Sprintf("earlier runs were not learned from: %v", err))
	}
}
