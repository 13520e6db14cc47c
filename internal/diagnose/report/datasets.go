package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"gofetch/internal/stats"
)

// mostDatasetLines bounds the summary. Its JSON has all datasets.
const mostDatasetLines = 3

// leastMissed is the bytes that a few files must have taken from the source to be worth a line.
const leastMissed = 10e6

var reasons = map[string]string{
	stats.Unforeseen:  "not fetched in time",
	stats.InPart:      "too large to copy for what is read",
	stats.NoRoom:      "no room in the cache",
	stats.Changing:    "being written",
	stats.Uncacheable: "a database, or not to be kept in the cache or in memory",
	stats.Failed:      "the engine's read failed",
}

// datasetLines describes those that matter: a manifest or a configuration file does not.
func (s Summary) datasetLines() (lines []string) {
	var opens, bytes, missed int64
	for i := range s.Datasets {
		opens, bytes = opens+s.Datasets[i].Opens, bytes+s.Datasets[i].UsedBytes+s.Datasets[i].FetchedBytes
		missed += s.Datasets[i].MissedBytes
	}
	if s.Reason != "" && 20*opens < s.Opens && missed < leastMissed {
		return nil // a resting engine has met only these few files, which say nothing of the job's data
	}
	others := 0
	for i := range s.Datasets {
		switch d := &s.Datasets[i]; {
		case 20*d.Opens < opens && 20*(d.UsedBytes+d.FetchedBytes) <= bytes:
		case len(lines) < mostDatasetLines:
			lines = append(lines, datasetLine(d, s.Observing != 0))
		default:
			others++
		}
	}
	if others > 0 {
		lines[len(lines)-1] += fmt.Sprintf("; --summary lists %d more datasets", others)
	}
	if len(lines) == 0 && s.Opens > 0 && s.Reason == "" { // a recording has only the counts
		lines = append(lines, fmt.Sprintf("%s of %s opens found their data local (%s waited for it, %s went to the source)",
			Percent(s.HitRate), humanize.Comma(s.Opens), humanize.Comma(s.Late), humanize.Comma(s.Misses)))
	}
	return lines
}

func datasetLine(d *stats.Dataset, observing bool) string {
	name := d.Name()
	if d.Code {
		name = "code in " + name
	}
	if observing {
		return fmt.Sprintf("%s: opened %s", name, times(d.Opens))
	}
	var served string
	var details []string
	if small := d.Served + sum(d.Unserved); 2*d.LargeBytes > d.UsedBytes || small == 0 && d.LargeBytes > 0 {
		served = fmt.Sprintf("%s of the bytes used were local", Percent(1-stats.Ratio(d.MissedBytes, d.UsedBytes)))
		details = unserved(d.UnservedBytes, Bytes)
	} else if small > 0 {
		served = fmt.Sprintf("%s of %s opens found their data local", Percent(stats.Ratio(d.Served-d.Late, small)), humanize.Comma(small))
		if details = unserved(d.Unserved, humanize.Comma); d.Late > 0 {
			details = slices.Insert(details, 0, humanize.Comma(d.Late)+" waited for it")
		}
	} else {
		served = "opened " + times(d.Opens)
	}
	if len(details) > 0 {
		served += " (" + strings.Join(details, "; ") + ")"
	}
	if d.UsedBytes+d.FetchedBytes == 0 {
		return name + ": " + served // the engine never learned their sizes
	}
	return fmt.Sprintf("%s: %s; the source gave %s for %s used", name, served, Bytes(d.FetchedBytes+d.MissedBytes), Bytes(d.UsedBytes))
}

func times(n int64) string {
	if n == 1 {
		return "once"
	}
	return humanize.Comma(n) + " times"
}

func sum(counts map[string]int64) (all int64) {
	for _, n := range counts {
		all += n
	}
	return all
}

// unserved says how much went to the source, with the two main reasons.
func unserved(counts map[string]int64, format func(int64) string) []string {
	all := sum(counts)
	if all <= 0 {
		return nil
	}
	var why []string
	for _, reason := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) }) {
		if len(why) == 0 || len(why) == 1 && 5*counts[reason] >= all {
			why = append(why, cmp.Or(reasons[reason], reason))
		}
	}
	return []string{fmt.Sprintf("%s went to the source: %s", format(all), strings.Join(why, ", or "))}
}
