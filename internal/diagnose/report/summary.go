// Package report puts what an engine did into words and pictures: the summary, `gofetch top` and the HTML report.
package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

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
	// Reason says why nothing was prefetched, and is empty if something was.
	Reason string   `json:"reason"`
	Notes  []string `json:"notes"`

	Verdict  advise.Verdict  `json:"verdict"`
	Timeline []metrics.Point `json:"timeline"`
}

const containerHint = "a container needs LD_PRELOAD, PYTHONPATH, GOFETCH_BOARD, GoFetch's folder and this machine's network"

// Summarize makes the summary of a run.
func Summarize(status stats.Status, exitStatus int, seconds float64) Summary {
	s := Summary{Version: 1, ExitStatus: exitStatus, Seconds: seconds, CacheDir: status.CacheDir, Totals: status.Totals, Notes: status.Notes}
	s.Command, s.Verdict = status.Command, advise.Judge(status)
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
	for _, line := range slices.Concat(s.totalsLines(), s.verdictLines(), s.Notes) {
		fmt.Fprintln(w, "gofetch:", escape.Text(line))
	}
}

func (s Summary) totalsLines() []string {
	var lines []string
	if s.Reason != "" {
		lines = append(lines, "nothing was prefetched: "+s.Reason)
	} else {
		if s.Opens > 0 {
			lines = append(lines, fmt.Sprintf("%s of %s opens found their data local (%s waited for it, %s went to the source)",
				Percent(s.HitRate), humanize.Comma(s.Opens), humanize.Comma(s.Late), humanize.Comma(s.Misses)))
		}
		if moved := s.moved(); moved != "" {
			lines = append(lines, moved)
		}
		lines = append(lines, s.extentLines()...)
	}
	lines = slices.Concat(lines, s.guessLines(), s.sharedLines(), s.decodedLines())
	if s.Batches > 0 {
		lines = append(lines, fmt.Sprintf("the loop waited %.1f s for %s batches, in a run of %.1f s", s.WaitSeconds, humanize.Comma(s.Batches), s.Seconds))
	}
	if s.EngineRestarts > 0 {
		lines[len(lines)-1] += fmt.Sprintf("; engine restarts: %d", s.EngineRestarts)
	}
	return lines
}

func (s Summary) verdictLines() (lines []string) {
	if s.Verdict.Bound != advise.Unjudged {
		lines = append(lines, fmt.Sprintf("bound by %s: %s", s.Verdict.Bound, s.Verdict.Evidence))
	}
	if gain := s.gain(); gain != "" {
		lines = append(lines, gain)
	}
	for _, advice := range s.Verdict.Advice {
		lines = append(lines, "advice: "+advice)
	}
	return lines
}

// gain says what GoFetch gained or would gain, if there is something to say.
func (s Summary) gain() string {
	const noticeable = 1.1
	gain := s.Verdict.Gain
	switch {
	case s.Observing == 0 && gain < noticeable:
		return ""
	case s.Observing == 0:
		return fmt.Sprintf("without GoFetch the loop would have taken about %g times as long", rounded(gain))
	case gain == 0:
		return "the gain cannot be estimated, since too few batches came from a PyTorch DataLoader"
	case gain < noticeable:
		return "prefetching would gain this run less than 10%"
	}
	return fmt.Sprintf("with GoFetch the loop would run about %g times as fast, and this run would take about %s",
		rounded(gain), advise.Span(s.Seconds-min(s.LoopSeconds+s.StartSeconds, s.Seconds)*(1-1/gain)))
}

// rounded keeps the two digits that an estimate deserves.
func rounded(gain float64) float64 {
	if gain >= 10 {
		return math.Round(gain)
	}
	return math.Round(10*gain) / 10
}

func (s Summary) moved() string {
	var parts []string
	if s.FilesFetched > 0 {
		parts = append(parts, fmt.Sprintf("fetched %s in %s files", Bytes(s.BytesFetched), humanize.Comma(s.FilesFetched)))
	} else if s.BytesFetched > 0 {
		parts = append(parts, "fetched "+Bytes(s.BytesFetched))
	}
	if s.BytesFromCache > 0 {
		parts = append(parts, fmt.Sprintf("served %s from %s", Bytes(s.BytesFromCache), s.CacheDir))
	}
	if s.BytesWarmed > 0 {
		parts = append(parts, fmt.Sprintf("loaded %s into memory", Bytes(s.BytesWarmed)))
	}
	if s.Folders.Served > 0 {
		parts = append(parts, fmt.Sprintf("listed %s folders ahead of the job", humanize.Comma(s.Folders.Served)))
	}
	if s.Folders.Absences > 0 {
		parts = append(parts, fmt.Sprintf("knew of %s files that they do not exist", humanize.Comma(s.Folders.Absences)))
	}
	return strings.Join(parts, ", ")
}

func (s Summary) extentLines() []string {
	var parts []string
	x := s.Extents
	if x.Reads > 0 {
		parts = append(parts, fmt.Sprintf("%s of %s reads (%s) were served from the cache",
			Percent(stats.Ratio(x.Reads, x.Reads+x.SourceReads)), humanize.Comma(x.Reads+x.SourceReads), Bytes(x.Bytes+x.SourceBytes)))
	}
	if x.OverlaidBytes > 0 {
		parts = append(parts, fmt.Sprintf("the cache came to hold an estimated %s of the %s that the job touched in mappings",
			Bytes(x.OverlaidBytes), Bytes(x.MappedBytes)))
	}
	if len(parts) == 0 {
		return nil
	}
	return []string{"within large files, " + strings.Join(parts, ", and ")}
}

// Bytes formats a size in decimal units.
func Bytes(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }

// Percent formats a share, rounded down so that 100% means all.
func Percent(share float64) string { return fmt.Sprintf("%.1f%%", float64(int(share*1000))/10) }
