package report

import (
	"strings"
	"testing"
	"time"

	"gofetch/internal/stats"
)

// served is a job of 10 s after 2 s of start-up that has no DataLoader, changed as a case says.
func served(change func(*stats.Status)) stats.Status {
	s := stats.Status{
		CacheBudget: 1e9,
		Totals: stats.Totals{
			Hits: 9990, Late: 4, Misses: 6, BytesFetched: 2e6,
			Job: stats.JobTotals{Seconds: 10, ReadingSeconds: 10, ListingSeconds: 0.2, WaitingSeconds: 0.3, SavedSeconds: 30},
		},
		Data: stats.Data{Datasets: []stats.Dataset{
			{
				Folder: "/a\nb\x1b[0m/", Suffix: ".jpg", Opens: 10_000, Served: 9994, Late: 4, Unserved: map[string]int64{stats.Unforeseen: 2, stats.Changing: 4},
				UsedBytes: 4e6, FetchedBytes: 2e6,
			},
			{File: "/manifest.txt", Opens: 1, UsedBytes: 100},
		}},
	}
	change(&s)
	s.Totals = s.Since(stats.Totals{})
	return s
}

func printed(status stats.Status) string {
	var got strings.Builder
	Summarize(status, 0, 12).Print(&got)
	return got.String()
}

func TestSummaries(t *testing.T) {
	for want, status := range map[string]stats.Status{
		"gofetch: ran 12.0 s: 2.0 s start-up, 0.2 s listing, 0.3 s waiting for data, 0.0 s decoding, 9.5 s computing\n" +
			"gofetch: without GoFetch it would have taken about 42 s: 4 times as long, apart from start-up and exit\n" +
			"gofetch: /a\\nb\\x1b[0m/**.jpg: 99.9% of 10,000 opens found their data local (4 waited for it; " +
			"6 went to the source: being written, or not fetched in time); the source gave 2.0 MB for 4.0 MB used\n" +
			"gofetch: bound by compute: the job waited for storage 5% of its time\n" +
			"gofetch: next step: none: storage does not hold this job up now, and only a faster step would help\n": served(func(*stats.Status) {}),
		"gofetch: nothing was prefetched: the data was in memory already\n": {Totals: stats.Totals{Opens: 5, Hits: 5}},
		"gofetch: nothing was prefetched: the cause\ngofetch: more\n":       {Attached: 1, Notes: []string{"the cause", "more"}},
		"gofetch: nothing was prefetched: no engine\ngofetch: more\n":       {Failure: "no engine", Notes: []string{"more"}},
	} {
		if got := printed(status); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	}
}

func TestAJobOnWarmDataIsDescribedThoughTheEngineRested(t *testing.T) {
	status := served(func(s *stats.Status) {
		s.Totals = stats.Totals{
			Hits: 998, Misses: 2, Batches: 100, WaitSeconds: 8, Job: stats.JobTotals{Seconds: 10, ReadingSeconds: 10},
			Sums: stats.Sums{Samples: 1000, LoopSeconds: 10, StepSeconds: 2, WorkerSeconds: 20, SampleSeconds: 20, SampleCPUSeconds: 20},
		}
		s.Attached, s.Datasets = 3, []stats.Dataset{{File: "/data/7.jpg", Opens: 1, Served: 1, UsedBytes: 1e5}}
	})
	want := "gofetch: ran 12.0 s: 2.0 s start-up, 0.0 s listing, 0.0 s waiting for data, 8.0 s decoding, 2.0 s computing\n" +
		"gofetch: nothing was prefetched: all but 2 of 1,000 opens found their data in memory already\ngofetch: bound by decoding: "
	if got := printed(status); !strings.HasPrefix(got, want) {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	status.Datasets = []stats.Dataset{{File: "/data/cold.h5", Opens: 1, UsedBytes: 1e9, LargeBytes: 1e9, MissedBytes: 1e9}}
	if got := printed(status); !strings.Contains(got, "/data/cold.h5") {
		t.Errorf("a large file that was read at the source is not named in\n%s", got)
	}
}

func TestTheGainIsStatedOnlyAsFarAsItIsKnown(t *testing.T) {
	for want, change := range map[string]func(*stats.Status){
		"GoFetch cost this job time: without it the command would have taken about 9.0 s": func(s *stats.Status) { s.Job.SavedSeconds = -3 },
		"next step: run this job without GoFetch":                                         func(s *stats.Status) { s.Job.SavedSeconds = -3 },
		"without GoFetch it would have taken about as long":                               func(s *stats.Status) { s.Job.SavedSeconds = 0.5 },
		"not estimated: reads at the source have not been measured":                       func(s *stats.Status) { s.Job.UnpricedSeconds = 5 },
		"not estimated: the engine missed too many":                                       func(s *stats.Status) { s.EventsDropped = 5000 },
		"next step: most of the wait was for folders":                                     func(s *stats.Status) { s.Job.ListingSeconds = 6 },
		"/big.h5: 75.0% of the bytes used were local (1.0 GB went to the source: no room in the cache); the source gave 3.0 GB for 4.0 GB used": func(s *stats.Status) {
			s.Datasets = []stats.Dataset{{
				File: "/big.h5", Opens: 2, UsedBytes: 4e9, LargeBytes: 4e9, FetchedBytes: 2e9, MissedBytes: 1e9, UnservedBytes: map[string]int64{stats.NoRoom: 1e9},
			}}
		},
	} {
		if got := printed(served(change)); !strings.Contains(got, want) {
			t.Errorf("got\n%swant %s", got, want)
		}
	}
}

func TestEachDecisionIsNarratedOnce(t *testing.T) {
	n, status := narrator{said: map[string]bool{}}, served(func(s *stats.Status) { s.Planned, s.Notes = 1, []string{"a note"} })
	first := strings.Join(n.news(status, time.Second), "\n")
	for _, want := range []string{"fetching /a", "the order of the coming reads is known", "to the job: being written", "a note"} {
		if !strings.Contains(first, want) {
			t.Errorf("%q is not in\n%s", want, first)
		}
	}
	if again := n.news(status, 2*time.Second); again != nil {
		t.Errorf("it then said %q", again)
	}
	if later := n.news(status, progressEvery); len(later) != 1 || !strings.Contains(later[0], "of 10,000 opens were local") {
		t.Errorf("its progress was %q", later)
	}
}
