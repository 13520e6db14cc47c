package scheduler

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

func TestASourceThatHangsOrFailsHoldsUpNoOther(t *testing.T) {
	for _, fails := range []bool{false, true} {
		s := newStepped()
		s.options.SourceOf = func(path string) string { return strings.Split(path, "/")[1] }
		var running []*Task
		give := func(input Input) {
			var out Actions
			s.Step(Moment{Now: s.now}, input, &out)
			running = append(running, out.Start...)
		}
		for id, mount := range []string{"/bad", "/good"} {
			m := protocol.Message{Plan: int64(id + 1), Loader: mount, Kind: protocol.Ordered}
			for i := range 100 {
				m.Entries = append(m.Entries, protocol.Entry{Path: fmt.Sprint(mount, "/", i)})
			}
			give(Planned{m})
		}
		fetched, most := 0, 0
		for ; len(running) > 0; running = running[1:] {
			task := running[0]
			switch name := task.Request.Path; {
			case strings.HasPrefix(name, "/good"):
				fetched, most = fetched+1, max(most, task.from.load)
				check := &fetch.Check{Path: name, Stat: protocol.Stat{Size: 100}}
				check.Real = name
				give(Fetched{Task: task, Result: fetch.Result{Outcome: fetch.Warmed, Check: check, Remote: true, SourceBytes: 100}})
			case fails:
				give(Fetched{Task: task, Result: fetch.Result{Outcome: fetch.Failed, Err: errors.ErrUnsupported}})
			}
		}
		if fetched != 100 || most != s.options.MaxInflight {
			t.Errorf("beside a source that fails (%v), %d files were fetched, %d at once", fails, fetched, most)
		}
	}
}
