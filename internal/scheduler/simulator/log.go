package simulator

import (
	"fmt"
	"strings"

	"gofetch/internal/scheduler"
)

// logStep writes an input, and the fetches that it started or canceled.
func (e *engine) logStep(input scheduler.Input, a *scheduler.Actions) {
	if e.log == nil {
		return
	}
	var line string
	switch in := input.(type) {
	case scheduler.Tick:
		line = fmt.Sprintf("Tick %+v", e.scheduler.Status())
	case scheduler.Planned:
		line = fmt.Sprintf("Planned %d of loader %s: %d entries", in.Plan, in.Loader, len(in.Entries))
	case scheduler.Progress:
		line = fmt.Sprint("Progress ", in.Task.Request.Path, " ", in.Bytes)
	case scheduler.Fetched:
		line = fmt.Sprintf("Fetched %s: %s, %d bytes", in.Task.Request.Path, in.Result.Outcome, in.Result.SourceBytes)
	case scheduler.Renewed:
		line = fmt.Sprint("Renewed ", in.Leased)
	case scheduler.Listed:
		line = "Listed " + in.Path
	default:
		line = strings.TrimPrefix(fmt.Sprintf("%T %+v", in, in), "scheduler.")
	}
	fmt.Fprintf(e.log, "%9.4f %s\n", e.clock.since(boot).Seconds(), line)
	for _, t := range a.Start {
		fmt.Fprintf(e.log, "%12s%s %s, up to %d bytes\n", "", t.Request.Purpose, t.Request.Path, t.Request.MaxSize)
	}
	for _, t := range a.Cancel {
		fmt.Fprintf(e.log, "%12scancel %s\n", "", t.Request.Path)
	}
}
