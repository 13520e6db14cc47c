package advise

import (
	"slices"

	"gofetch/internal/stats"
)

// Processor seconds that GoFetch adds, fitted on the machine of docs/benchmarks.md: for each file and
// byte that is copied, with the mount's own part, and for each epoch's scout.
const engineFileCost, engineByteCost, scoutCost = 600e-6, 1.5e-9, 0.1

const (
	// Noticeable is the factor by which a gain or a loss must differ from 1 to be more than the model's noise.
	Noticeable = 1.1
	// No gain is given for less than shortestJob seconds, or if more than mostUnknown of the time or the events are unaccounted for.
	shortestJob, mostUnknown = 0.2, 0.1
)

// NoGain says why there is no estimate of the gain, and is empty if there is one.
func NoGain(t *stats.Totals) string {
	switch {
	case t.Job.Seconds < shortestJob:
		return "the job hardly used any data"
	case float64(t.EventsDropped) > mostUnknown*float64(t.Opens)+100:
		return "the engine missed too many of the job's reads"
	case t.Observing != 0 && t.Planned == 0 && t.Job.WaitingSeconds > (Noticeable-1)*t.Job.Seconds:
		return "the order of the job's reads could not be read, and only a real run shows how well it can be guessed"
	case t.Observing == 0 && t.Job.UnpricedSeconds > mostUnknown*t.Job.Seconds:
		return "reads at the source have not been measured"
	}
	return ""
}

// gains are those of the loops and of the whole job.
func (a spent) gains() (loop, job float64) {
	if NoGain(&a.Totals) != "" {
		return 0, 0
	}
	whole, inLoops := a.Job.Seconds, a.LoopSeconds+a.StartSeconds
	if a.Batches < leastJudged {
		inLoops = 0
	}
	if a.Observing != 0 {
		saved := a.wouldSave()
		return stats.Ratio(inLoops, max(inLoops-saved, a.StepSeconds/a.ranks)), whole / max(whole-saved, whole/1000)
	}
	saved, savedInLoops := a.Job.SavedSeconds, a.Job.SavedInLoopsSeconds
	if saved < 0 && a.onlyQueued() {
		saved, savedInLoops = 0, 0
	}
	return max(stats.Ratio(inLoops+savedInLoops, inLoops), 0), max(whole+saved, whole/1000) / whole
}

// onlyQueued reports whether the engine fetched just the small files that the job used, from a source that could give no more.
// The job alone would have waited as long, though the source's best moments make it look quicker.
func (a spent) onlyQueued() bool {
	var fetched, used, large int64
	for i := range a.Datasets {
		d := &a.Datasets[i]
		fetched, used, large = fetched+d.FetchedBytes, used+d.UsedBytes-d.MissedBytes, large+d.LargeBytes
	}
	queued := slices.ContainsFunc(a.Sources, func(s stats.Source) bool { return s.MostReads > 0 })
	return queued && a.MaxBandwidth == 0 && large == 0 && used > 0 && float64(fetched) <= Noticeable*float64(used)
}

// wouldSave takes an observed job's wait for data away, as far as the source and the cores allow.
func (a spent) wouldSave() float64 {
	if a.Planned == 0 {
		return 0
	}
	span := a.Job.ReadingSeconds
	if a.Batches >= leastJudged {
		span = a.LoopSeconds
	}
	files := float64(min(a.Misses, a.DistinctFiles))
	bytes := files * a.meanFile()
	busy := a.SampleCPUSeconds + a.LoopCPUSeconds + files*engineFileCost + bytes*engineByteCost + float64(a.Epochs)*scoutCost
	fed := max(span-a.Job.WaitingSeconds, a.StepSeconds/a.ranks, stats.Ratio(busy, a.Cores))

	// Each file still comes from the source once, while the job makes that share of its reads.
	source := stats.Ratio(bytes, float64(a.SourceRate))
	source = max(source, stats.Ratio(bytes, float64(a.MaxBandwidth)))
	source = max(source, stats.Ratio(files*stats.Ratio(a.storage, float64(a.Misses)), float64(a.MaxInflight)))
	first := min(stats.Ratio(files, float64(a.Opens)), 1)
	// An epoch's first batch comes before its plan, so half of the wait for it is taken to stay.
	return max(span-max(first*fed, source)-(1-first)*fed-a.FirstWaitSeconds/a.ranks/2, 0)
}
