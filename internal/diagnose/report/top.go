package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"gofetch/internal/diagnose/advise"
	"gofetch/internal/diagnose/metrics"
	"gofetch/internal/escape"
	"gofetch/internal/stats"
)

const (
	topHistory = 40
	// topSpan is the least that `gofetch top` judges over, since one second may hold few batches.
	topSpan = 5 * time.Second
)

// Top follows the running engines from one look to the next.
type Top struct {
	jobs [][]metrics.Reading // the latest readings of each, oldest first
}

// Live is one engine now: its status, with what happened lately.
type Live struct {
	stats.Status
	Window        stats.Totals   `json:"window"`
	WindowSeconds float64        `json:"window_seconds"`
	Verdict       advise.Verdict `json:"verdict"`

	at     time.Time
	recent metrics.Window
	speeds []float64
}

// Look takes in the engines that run now.
func (t *Top) Look(at time.Time, engines []stats.Status) []Live {
	old, all := t.jobs, []Live{}
	t.jobs = nil
	for _, status := range engines {
		var readings []metrics.Reading
		// An engine's process id changes when it is replaced, and the time of its board does not.
		if i := slices.IndexFunc(old, func(r []metrics.Reading) bool { return r[0].Started.Equal(status.Started) }); i >= 0 {
			readings = old[i][max(len(old[i])-topHistory, 0):]
		}
		readings = append(readings, metrics.Reading{At: at, Status: status})
		t.jobs = append(t.jobs, readings)
		all = append(all, live(readings))
	}
	return all
}

func live(readings []metrics.Reading) Live {
	now := readings[len(readings)-1]
	from := metrics.Reading{At: now.Started}
	l := Live{Status: now.Status, at: now.At}
	for i, r := range readings[:len(readings)-1] {
		if i == 0 || now.At.Sub(r.At) >= topSpan {
			from = r
		}
		w := readings[i+1].Since(r)
		l.speeds = append(l.speeds, stats.Ratio(float64(max(w.Samples, w.Opens)), w.Length))
	}
	l.recent = now.Since(from)
	l.Window, l.WindowSeconds = l.recent.Totals, l.recent.Length
	if l.Verdict = advise.Judge(l.recent.Status); l.Verdict.Bound == advise.Unjudged {
		l.Verdict = advise.Judge(now.Status)
	}
	return l
}

// Lines describe the engine. The first is its heading.
func (l Live) Lines() []string {
	w, state := l.recent, l.State
	if l.Observing != 0 && state == "working" {
		state = "observing"
	}
	perSecond := func(n int64) int64 { return int64(stats.Ratio(float64(n), w.Length)) }
	speed := humanize.Comma(perSecond(w.Samples)) + " samples/s"
	if l.Samples == 0 {
		speed = humanize.Comma(perSecond(w.Opens)) + " opens/s"
	}
	lines := []string{
		fmt.Sprintf("job %d  %s  %s  %s", l.JobPID, state, l.at.Sub(l.Started).Round(time.Second), l.Command),
		fmt.Sprintf("  speed    %-20s %s", speed, sparkline(l.speeds)),
		fmt.Sprintf("  waiting  %s  run %s, workers idle %s", meter(w.WaitShare, w.Batches > 0), Percent(l.WaitShare), Percent(w.WorkerIdleShare)),
		fmt.Sprintf("  local    %s  run %s, %s late, %s missed, %s wasted", meter(w.HitRate, w.Opens > 0), Percent(l.HitRate),
			humanize.Comma(l.Late), humanize.Comma(l.Misses), humanize.Comma(l.Wasted)),
		fmt.Sprintf("  source   %-20s %d of %d in flight, %s queued", Bytes(perSecond(w.SourceBytes()))+"/s", l.InFlight, l.Depth, humanize.Comma(l.Queued)),
	}
	if w.Fetches > 0 {
		lines = append(lines, fmt.Sprintf("  fetches  p50 %s, p90 %s, p99 %s", advise.Span(w.FetchP50), advise.Span(w.FetchP90), advise.Span(w.FetchP99)))
	}
	if l.CacheBudget > 0 {
		lines = append(lines, fmt.Sprintf("  cache    %s  %s of %s", meter(stats.Ratio(l.CacheBytes, l.CacheBudget), true), Bytes(l.CacheBytes), Bytes(l.CacheBudget)))
	}
	if l.GPUReadings > 0 {
		lines = append(lines, fmt.Sprintf("  GPU      %s  %s in use", meter(w.GPUUse, w.GPUReadings > 0), Bytes(l.GPUMemoryBytes)))
	}
	if l.Verdict.Bound != advise.Unjudged {
		lines = append(lines, fmt.Sprintf("  verdict  bound by %s: %s", l.Verdict.Bound, l.Verdict.Evidence))
	}
	if gain := advise.Judge(l.Status).JobGain; gain > 0 && l.Observing != 0 {
		lines = append(lines, fmt.Sprintf("  gain     GoFetch would make the job about %g times as fast", rounded(gain)))
	} else if gain > 0 {
		lines = append(lines, fmt.Sprintf("  gain     so far the job would have taken about %g times as long without GoFetch", rounded(gain)))
	}
	for _, advice := range l.Verdict.Advice {
		lines = append(lines, "  advice   "+advice)
	}
	for _, note := range l.Notes {
		lines = append(lines, "  note     "+note)
	}
	for i := range lines {
		lines[i] = escape.Text(lines[i])
	}
	return lines
}

func meter(share float64, known bool) string {
	const width = 12
	if !known {
		return strings.Repeat("░", width) + "      -"
	}
	full := int(min(max(share, 0), 1)*width + 0.5)
	return fmt.Sprintf("%s%s %6s", strings.Repeat("█", full), strings.Repeat("░", width-full), Percent(share))
}

func sparkline(values []float64) string {
	levels, line := []rune("▁▂▃▄▅▆▇█"), []rune{}
	for _, value := range values {
		line = append(line, levels[int(stats.Ratio(max(value, 0), slices.Max(values))*float64(len(levels)-1)+0.5)])
	}
	return string(line)
}
