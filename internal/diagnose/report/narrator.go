package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"gofetch/internal/diagnose/advise"
	"gofetch/internal/escape"
	"gofetch/internal/stats"
)

const (
	narrateEvery  = 200 * time.Millisecond
	progressEvery = 10 * time.Second
)

// Narrate writes what an engine decides as it happens, until stop is called.
func Narrate(w io.Writer, read func() stats.Status) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		n, began := narrator{said: map[string]bool{}}, time.Now()
		for ticks, last := time.Tick(narrateEvery), false; !last; {
			select {
			case <-ticks:
			case <-stopping:
				last = true
			}
			age := time.Since(began)
			for _, line := range n.news(read(), age) {
				fmt.Fprintf(w, "gofetch: [%.1f s] %s\n", age.Seconds(), escape.Text(line))
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// narrator turns the changes between readings into sentences.
type narrator struct {
	said map[string]bool
	last stats.Status
	// reported is the reading of the last line of progress.
	reported   stats.Totals
	reportedAt time.Duration
}

func (n *narrator) news(s stats.Status, age time.Duration) (lines []string) {
	once := func(key string, due bool, format string, values ...any) {
		if due && !n.said[key] {
			n.said[key], lines = true, append(lines, fmt.Sprintf(format, values...))
		}
	}
	once("cache", s.CacheBudget > 0, "the cache is %s, with %s of %s in use", s.CacheDir, Bytes(s.CacheBytes), Bytes(s.CacheBudget))
	for i := range s.Datasets {
		d := &s.Datasets[i]
		key := fmt.Sprint(d.Source, "\x00", d.Suffix, d.Code, d.File != "") // one file may prove the first of many
		if d.Opens < 2 && d.FetchedBytes+d.LargeBytes == 0 {
			continue
		}
		once(key, true, "the job reads %s", d.Name())
		once(key+"fetched", d.FetchedBytes > 0, "fetching %s", d.Name())
		once(key+"reused", d.FetchedBytes == 0 && d.UsedBytes > d.MissedBytes, "%s is local already", d.Name())
		for _, reason := range []string{stats.InPart, stats.NoRoom, stats.Changing, stats.Uncacheable, stats.Failed} {
			once(key+reason, d.Unserved[reason]+d.UnservedBytes[reason] > 0, "leaving some of %s to the job: %s", d.Name(), reasons[reason])
		}
	}
	for _, source := range s.Sources {
		once("costs"+source.Name, len(source.Reads) > 0, "at %s, %s", source.Name, describeCosts(&source))
		once("pages"+source.Name, source.Forgets != nil && *source.Forgets, "%s keeps nothing in memory from one open to the next", source.Name)
	}
	guessed := s.Guesses.Markov.Right + s.Guesses.GRU.Right
	once("plan", s.Planned > 0, "the order of the coming reads is known, and they are fetched in that order")
	once("guess", guessed > 0, "some reads have no plan, and are guessed from those before them")
	once("folders", s.Folders.Served > 0, "listing folders ahead of the job")
	once("absences", s.Folders.Absences > 0, "answering for missing files from their folders' listings")
	once("extents", s.Extents.Reads+s.Extents.OverlaidBytes > 0, "serving parts of large files from the cache")
	once("memory", s.BytesWarmed > 0, "loading files into memory where they are")
	once("decoded", s.Decoded.Bytes > 0, "keeping decoded images")
	once("shared", s.Shared.Hits > 0, "taking files from the shared store")
	if s.State != n.last.State && s.JobPID != 0 && slices.Contains([]string{s.State, n.last.State}, "resting") {
		switch s.State {
		case "resting":
			lines = append(lines, "resting, since the job's data is in memory")
		case "working":
			lines = append(lines, "working again")
		}
	}
	if s.EngineRestarts > n.last.EngineRestarts {
		lines = append(lines, "the engine ended, and was replaced")
	}
	for _, note := range s.Notes {
		once(note, true, "%s", note)
	}
	if age-n.reportedAt >= progressEvery {
		if line := progress(s, n.reported, (age - n.reportedAt).Seconds()); line != "" {
			lines = append(lines, line)
		}
		n.reported, n.reportedAt = s.Totals, age
	}
	n.last = s
	return lines
}

func describeCosts(s *stats.Source) string {
	var parts []string
	for _, each := range []struct {
		name    string
		seconds float64
	}{{"a lookup", s.Lookup}, {"an open", s.Open}} {
		if each.seconds >= 1e-4 {
			parts = append(parts, each.name+" takes "+advise.Span(each.seconds))
		}
	}
	if len(s.Reads) > 0 {
		parts = append(parts, fmt.Sprintf("a read of %s takes %s", Bytes(int64(s.Reads[0].Bytes)), advise.Span(s.Reads[0].Seconds)))
	}
	return strings.Join(parts, ", ")
}

// progress describes the time since an earlier reading, unless nothing was read in it.
func progress(s stats.Status, before stats.Totals, seconds float64) string {
	s.Totals = s.Since(before)
	if s.Opens+s.Batches+s.BytesFetched+s.Extents.Reads == 0 {
		return ""
	}
	line := fmt.Sprintf("fetching %s/s, up to %d at once", Bytes(int64(float64(s.BytesFetched+s.BytesWarmed)/seconds)), s.Depth)
	if s.Opens > 0 {
		line = fmt.Sprintf("%s of %s opens were local; %s", Percent(s.HitRate), humanize.Comma(s.Opens), line)
	}
	if bound := advise.Judge(s).Bound; bound != advise.Unjudged {
		line += "; bound by " + string(bound)
	}
	return line
}
