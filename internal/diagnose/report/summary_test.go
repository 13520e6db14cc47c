package report

import (
	"strings"
	"testing"

	"gofetch/internal/stats"
)

func TestSummaries(t *testing.T) {
	for want, status := range map[string]stats.Status{
		"gofetch: 99.9% of 10,000 opens found their data local (1 waited for it, 0 went to the source)\n" +
			"gofetch: fetched 2.0 MB in 5,000 files, served 4.0 MB from /a\\nb\\x1b[0m\n" +
			"gofetch: the loop waited 0.5 s for 10 batches, in a run of 3.0 s\n": {
			CacheDir: "/a\nb\x1b[0m",
			Totals: stats.Totals{
				Hits: 9999, Late: 1, FilesFetched: 5000, BytesFetched: 2e6, BytesFromCache: 4e6, Batches: 10, WaitSeconds: 0.5,
			}.Since(stats.Totals{}),
		},
		"gofetch: nothing was prefetched: the data was in memory already\n": {Totals: stats.Totals{Opens: 5, Hits: 5}},
		"gofetch: nothing was prefetched: the cause\ngofetch: more\n":       {Attached: 1, Notes: []string{"the cause", "more"}},
		"gofetch: nothing was prefetched: no engine\ngofetch: more\n":       {Failure: "no engine", Notes: []string{"more"}},
	} {
		var got strings.Builder
		if Summarize(status, 0, 3).Print(&got); got.String() != want {
			t.Errorf("got\n%swant\n%s", got.String(), want)
		}
	}
}
