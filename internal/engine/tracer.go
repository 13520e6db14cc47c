package engine

import "gofetch/internal/protocol"

// sawOpen takes an open to the trace, to its plan, or failing that to the predictors.
func (e *Engine) sawOpen(event *protocol.Event) {
	unknown := event.A&protocol.Unknown != 0
	if unknown && (e.ignored(event.Text) || ofTheSystem(event.Text)) {
		return
	}
	access := e.tracer.Opened(event)
	inSample := event.A&protocol.InSample != 0
	var planned bool
	switch {
	case unknown:
		planned = e.files[event.Text] != nil && e.files[event.Text].coming > 0
		e.watch(event.Text)
	case e.board.Resting.Load() != 0 && event.A&protocol.FromCopy == 0:
		return
	default:
		planned = e.opened(event)
		f := e.files[event.Text]
		e.measures.Opened(event, planned, f != nil && f.verdict.State == protocol.Source)
	}
	if event.A&(protocol.Waited|protocol.Missed) != 0 && e.guesses.Len()+e.guesses.held > 0 {
		e.interval.Stalls++
	}
	// A dataset's first opens come before their plan, so they count only once a plan has failed.
	if !planned && (!inSample || len(e.strays) > 0 || !e.settings.Learning.Plans()) {
		e.learner.Offer(&access)
	}
}

func (e *Engine) sawRead(event *protocol.Event) {
	access, inSample, known := e.tracer.Read(event)
	if !known {
		return
	}
	if !inSample {
		e.watched.read(access.Path, access.Length)
	}
	if access.Jump() && access.Length > 0 && e.planned == 0 {
		e.learner.Offer(&access)
	}
}
