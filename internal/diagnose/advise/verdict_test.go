package advise

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gofetch/internal/stats"
)

// judged is 100 batches of 10 samples in a loop of 10 s with 2 workers on 8 cores, changed as a case says.
func judged(wait float64, change func(*stats.Status)) Verdict {
	s := stats.Status{Totals: stats.Totals{
		Batches: 100, Hits: 1000, Planned: 1000, WaitSeconds: wait, Levels: stats.Levels{Cores: 8, MaxInflight: 256},
		Sums: stats.Sums{
			Samples: 1000, Epochs: 1, PlanRight: 1000, DistinctFiles: 1000, PrefetchFactors: 200,
			LoopSeconds: 10, StepSeconds: 10 - wait, WorkerSeconds: 20, SampleSeconds: 2, SampleCPUSeconds: 2,
		},
	}}
	change(&s)
	s.Totals = s.Since(stats.Totals{})
	return Judge(s)
}

func observedCold(s *stats.Status) {
	s.Observing, s.Hits, s.Misses, s.SampleSeconds, s.FileBytes = 1, 0, 1000, 20, 100_000
	s.Job = stats.JobTotals{Seconds: 10, ReadingSeconds: 10, WaitingSeconds: 8}
}

func TestVerdictsAndAdvice(t *testing.T) {
	for _, c := range []struct {
		bound  Bound
		advice string
		wait   float64
		change func(*stats.Status)
	}{
		{ByDecoding, "raise num_workers from 2 to 6", 6, func(s *stats.Status) { s.SampleSeconds, s.SampleCPUSeconds = 20, 20 }},
		{ByDecoding, "will not help on 2 cores: about 4 cores", 6, func(s *stats.Status) {
			s.SampleSeconds, s.SampleCPUSeconds, s.SampleQueuedSeconds, s.Cores = 20, 9, 11, 2
		}},
		{ByDecoding, "look for other programs", 6, func(s *stats.Status) {
			s.SampleSeconds, s.SampleCPUSeconds, s.SampleQueuedSeconds, s.Cores = 20, 2, 18, 2
		}},
		{ByDecoding, "raise prefetch_factor from 2 to 8", 3, func(s *stats.Status) { s.SampleSeconds, s.SampleCPUSeconds = 10, 10 }},
		{ByTransfer, "pin_memory=True", 0.1, func(s *stats.Status) { s.PageableBytes, s.LinkRate = 80e9, 32e9 }},
		{ByTransfer, "fewer bytes", 8, func(s *stats.Status) { s.HandoverSeconds = 4 }},
		{ByCompute, "receiving batches", 2, func(s *stats.Status) { s.HandoverSeconds = 1.5 }},
		{ByCompute, "GPUs are idle", 0.1, func(s *stats.Status) { s.GPUReadings, s.GPUPercents = 10, 200 }},
		{ByCompute, "persistent_workers=True", 2, func(s *stats.Status) { s.Epochs, s.FirstWaitSeconds = 10, 1.9 }},
		{ByCompute, "num_workers=2 would do in place of 16", 0.1, func(s *stats.Status) { s.WorkerSeconds = 160 }},
		{ByLatency, "gofetch.announce", 8, func(s *stats.Status) { observedCold(s); s.Planned = 0 }},
		{ByBandwidth, "could use 50 MB/s", 8, func(s *stats.Status) { observedCold(s); s.SourceRate = 11e6 }},
		{ByBandwidth, "set --cache-size 30MB", 8, func(s *stats.Status) {
			s.SampleSeconds, s.OpenWaitSeconds, s.DistinctFiles, s.CacheBudget = 20, 18, 250, 5e6
			s.Fetches, s.FetchBytes, s.FetchSeconds, s.FetchFloorSeconds = 900, 90e6, 300, 0.02
		}},
	} {
		if v := judged(c.wait, c.change); v.Bound != c.bound || !strings.Contains(strings.Join(v.Advice, "\n"), c.advice) {
			t.Errorf("want %s and %q, got %+v", c.bound, c.advice, v)
		}
	}
}

func TestAnObservedJobGainsUpToItsNextLimit(t *testing.T) {
	for want, change := range map[float64]func(*stats.Status){
		5:   func(*stats.Status) {},                                                    // the step
		2:   func(s *stats.Status) { s.SourceRate = 20e6 },                             // the link
		2.5: func(s *stats.Status) { s.SampleCPUSeconds, s.Job.WaitingSeconds = 8, 6 }, // the workers
		4:   func(s *stats.Status) { s.Cores = 1.14 },                                  // the cores
		0:   func(s *stats.Status) { s.Planned = 0 },                                   // no order to read, so no claim
	} {
		if got := judged(8, func(s *stats.Status) { observedCold(s); change(s) }).Gain; math.Abs(got-want) > 0.05*want {
			t.Errorf("the gain is %g, not %g", got, want)
		}
	}
}

// A window's counters need not agree with each other, and a NaN would cost the whole summary.
func TestAnyCountersGiveAVerdictThatCanBeSaved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := judged(1, func(s *stats.Status) {
			for _, x := range []*float64{&s.WaitSeconds, &s.StepSeconds, &s.FirstWaitSeconds, &s.LoopSeconds, &s.WorkerSeconds, &s.SampleSeconds, &s.SampleCPUSeconds, &s.SampleQueuedSeconds, &s.OpenWaitSeconds, &s.FetchSeconds, &s.Cores, &s.Job.Seconds, &s.Job.ReadingSeconds, &s.Job.WaitingSeconds, &s.Job.DecodingSeconds, &s.Job.SavedSeconds} {
				*x = rapid.SampledFrom([]float64{0, 0.001, 1, 50}).Draw(t, "seconds")
			}
			for _, n := range []*int64{&s.Batches, &s.Samples, &s.Hits, &s.Misses, &s.Fetches, &s.FetchBytes, &s.Observing, &s.SourceRate, &s.FileBytes, &s.PageableBytes, &s.LinkRate, &s.Epochs} {
				*n = rapid.SampledFrom([]int64{0, 1, 1e6}).Draw(t, "count")
			}
		})
		if text, err := json.Marshal(v); err != nil || strings.Contains(string(text), "NaN") || strings.Contains(string(text), "Inf") {
			t.Fatalf("%+v: %v", v, err)
		}
	})
}
