// Package report puts what an engine did into words and pictures: the summary, `gofetch top` and the HTML report.
package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"gofetch/internal/diagnose/advise"
	"gofetch/internal/diagnose/metrics"
	"gofetch/internal/escape"
	"gofetch/internal/stats"
)

// Summary describes a finished run. Its JSON is what `--summary` writes.
type Summary struct {
	Version    int     `json:"version"`
	ExitStatus int     `json:"exit_status"`
	Seconds    float64 `json:"seconds"`
	CacheDir   string  `json:"cache_dir"`
	Command    string  `json:"command"`
	stats.Totals
	Stages advise.Stages `json:"stages"`
	stats.Data
	// Reason says why nothing was prefetched, and is empty if something was.
	Reason string   `json:"reason"`
	Notes  []string `json:"notes"`

	Verdict  advise.Verdict  `json:"verdict"`
	Timeline []metrics.Point `json:"timeline"`

	status stats.Status
}

const containerHint = "a container needs LD_PRELOAD, PYTHONPATH, GOFETCH_BOARD, GoFetch's folder and this machine's network"

// Summarize makes the summary of a run.
func Summarize(status stats.Status, exitStatus int, seconds float64) Summary {
	s := Summary{Version: 1, ExitStatus: exitStatus, Seconds: seconds, CacheDir: status.CacheDir, Totals: status.Totals, Notes: status.Notes}
	s.Command, s.Verdict = status.Command, advise.Judge(status)
	s.status, s.Stages = status, advise.Divide(&status, seconds)
	s.Data = stats.Data{Datasets: append([]stats.Dataset{}, status.Datasets...), Sources: append([]stats.Source{}, status.Sources...)}
	switch {
	case status.Failure != "":
		s.Reason = status.Failure
	case s.BytesFetched+s.BytesWarmed+s.BytesFromCache+s.FilesFetched+s.Extents.Bytes+s.Extents.OverlaidBytes+s.Folders.Served+s.Folders.Absences > 0 && s.Observing == 0:
	case status.Attached == 0 && s.Opens+s.Batches+s.Planned == 0: // a recording has only the counts
		s.Reason = "no process attached: the job is statically linked, lost GoFetch's variables, or cannot reach the board; " + containerHint
	case s.Observing != 0:
		s.Reason = "--observe only watches"
	case len(s.Notes) > 0:
		s.Reason, s.Notes = s.Notes[0], s.Notes[1:]
	case s.Opens > 0 && s.Misses == 0:
		s.Reason = "the data was in memory already"
	case 100*s.Misses < s.Opens: // the kernel drops a few pages even where memory is plentiful
		s.Reason = fmt.Sprintf("all but %s of %s opens found their data in memory already", humanize.Comma(s.Misses), humanize.Comma(s.Opens))
	case s.Opens > 0:
		s.Reason = "the job read its files before they could be fetched, or they had only just been written"
	case s.Batches > 0 && s.Planned == 0:
		s.Reason = "the DataLoader read no files that were not in memory"
	case s.Planned > 0:
		s.Reason = "the job ended before it read any data"
	case status.AttachedPythons == 0:
		s.Reason = "no Python process attached, so a DataLoader could not be seen, and no files were read in an order that could be guessed; " +
			"Python must keep the PYTHONPATH that it is given and run without -I, -E or -S, and " + containerHint
	default:
		s.Reason = "the job used no PyTorch DataLoader, announced no files, and read none in an order that could be guessed"
	}
	return s
}

// Print writes the summary's few lines.
func (s Summary) Print(w io.Writer) {
	lines := slices.Concat(s.timeLines(), s.totalsLines())
	if s.Verdict.Bound != advise.Unjudged {
		lines = append(lines, fmt.Sprintf("bound by %s: %s", s.Verdict.Bound, s.Verdict.Evidence))
	}
	if lines = append(lines, s.Notes...); s.Verdict.Next != "" {
		lines = append(lines, "next step: "+s.Verdict.Next)
	}
	for _, line := range lines {
		fmt.Fprintln(w, "gofetch:", escape.Text(line))
	}
}

// timeLines say where the time went and what GoFetch changed, unless the job was too brief for either to matter.
func (s Summary) timeLines() []string {
	if s.Job.Seconds == 0 || s.Reason != "" && s.Batches == 0 && s.Job.Seconds < 1 {
		return nil
	}
	var parts []string
	for _, stage := range []struct {
		name    string
		seconds float64
	}{
		{"start-up", s.Stages.Startup}, {"listing", s.Stages.Listing}, {"waiting for data", s.Stages.Waiting},
		{"decoding", s.Stages.Decoding}, {"computing", s.Stages.Computing},
	} {
		parts = append(parts, clock(stage.seconds)+" "+stage.name)
	}
	line := fmt.Sprintf("ran %s: %s", clock(s.Seconds), strings.Join(parts, ", "))
	if s.EngineRestarts > 0 {
		line += fmt.Sprintf("; engine restarts: %d", s.EngineRestarts)
	}
	if s.Reason != "" && s.Observing == 0 && (s.Verdict.JobGain == 0 || s.Verdict.JobGain > 1/advise.Noticeable) {
		return []string{line}
	}
	return []string{line, s.gain()}
}

func (s Summary) totalsLines() (lines []string) {
	if s.Reason != "" {
		lines = append(lines, "nothing was prefetched: "+s.Reason)
	}
	if s.Reason == "" || s.timeLines() != nil {
		lines = append(lines, s.datasetLines()...)
	}
	if help := slices.Concat(s.moved(), s.guessLines()); len(help) > 0 && s.Reason == "" {
		lines = append(lines, strings.Join(help, "; "))
	}
	return slices.Concat(lines, s.sharedLines(), s.decodedLines())
}

// gain says what GoFetch gained or cost, or would gain.
func (s Summary) gain() string {
	gain := s.Verdict.JobGain
	if gain == 0 {
		return "the gain is not estimated: " + cmp.Or(advise.NoGain(&s.Totals), "the summary is of an earlier release")
	}
	job := min(s.Job.Seconds, s.Seconds)
	// Start-up on local disk and the exit are the same either way, and can be most of a short command.
	span := ""
	if s.Seconds > advise.Noticeable*job {
		span = ", apart from start-up and exit"
	}
	switch {
	case s.Observing != 0 && gain < advise.Noticeable:
		return "GoFetch would gain this job less than 10%"
	case s.Observing != 0:
		return fmt.Sprintf("with GoFetch it would take about %s, and be %g times as fast%s", rough(s.Seconds-job+job/gain), rounded(gain), span)
	case gain >= advise.Noticeable:
		return fmt.Sprintf("without GoFetch it would have taken about %s: %g times as long%s", rough(s.Seconds+job*(gain-1)), rounded(gain), span)
	case gain <= 1/advise.Noticeable:
		return fmt.Sprintf("GoFetch cost this job time: without it the command would have taken about %s", rough(s.Seconds+job*(gain-1)))
	}
	return "without GoFetch it would have taken about as long"
}

// clock formats a time that was measured.
func clock(seconds float64) string {
	switch {
	case seconds >= 3*3600:
		return fmt.Sprintf("%.1f h", seconds/3600)
	case seconds >= 600:
		return fmt.Sprintf("%.0f min", seconds/60)
	case seconds >= 100:
		return fmt.Sprintf("%.0f s", seconds)
	}
	return fmt.Sprintf("%.1f s", seconds)
}

// rough formats a time that was estimated.
func rough(seconds float64) string {
	if seconds >= 10 && seconds < 100 {
		return fmt.Sprintf("%.0f s", seconds)
	}
	return clock(seconds)
}

// rounded keeps the two digits that an estimate deserves.
func rounded(gain float64) float64 {
	if gain >= 10 {
		return math.Round(gain)
	}
	return math.Round(10*gain) / 10
}

// moved says what the datasets' lines do not.
func (s Summary) moved() (parts []string) {
	if len(s.Datasets) == 0 && s.BytesFetched > 0 {
		parts = append(parts, "fetched "+Bytes(s.BytesFetched))
	}
	if s.BytesWarmed > 0 {
		parts = append(parts, fmt.Sprintf("loaded %s into memory", Bytes(s.BytesWarmed)))
	}
	if s.Folders.Served > 0 {
		parts = append(parts, fmt.Sprintf("listed %s %s ahead of the job", humanize.Comma(s.Folders.Served), english.PluralWord(int(s.Folders.Served), "folder", "")))
	}
	if s.Folders.Absences > 0 {
		parts = append(parts, fmt.Sprintf("knew of %s files that they do not exist", humanize.Comma(s.Folders.Absences)))
	}
	return parts
}

// Numbers gives the summary under flat names: those of the metrics, with the stages, the gains and the verdict.
func (s Summary) Numbers() map[string]float64 {
	all := metrics.Numbers(&s.status)
	all["seconds"], all["gain"], all["job_gain"] = s.Seconds, s.Verdict.Gain, s.Verdict.JobGain
	maps.Copy(all, map[string]float64{
		"stages_startup": s.Stages.Startup, "stages_listing": s.Stages.Listing, "stages_waiting": s.Stages.Waiting,
		"stages_decoding": s.Stages.Decoding, "stages_computing": s.Stages.Computing,
	})
	for _, bound := range advise.Bounds() {
		if all["bound_by_"+string(bound)] = 0; bound == s.Verdict.Bound {
			all["bound_by_"+string(bound)] = 1
		}
	}
	return all
}

// Bytes formats a size in decimal units.
func Bytes(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }

// Percent formats a share, rounded down so that 100% means all.
func Percent(share float64) string { return fmt.Sprintf("%.1f%%", float64(int(share*1000))/10) }
