package advise

import (
	"gofetch/internal/stats"
)

// Processor seconds that GoFetch adds, fitted on the machine of docs/benchmarks.md: for each file and
// byte that is copied, with the mount's own part, and for each epoch's scout.
const engineFileCost, engineByteCost, scoutCost = 600e-6, 1.5e-9, 0.1

func (a spent) gain(bound Bound) float64 {
	if a.Observing != 0 {
		return max(stats.Ratio(a.loop+a.StartSeconds, a.loopWithGoFetch()+a.StartSeconds), 1)
	}
	if a.Fetches == 0 || bound == ByBandwidth {
		return 0 // fetches that queued say nothing of what a lone read would have cost
	}
	return max(stats.Ratio(a.loopWithout()+a.StartSeconds, a.loop+a.StartSeconds), 1)
}

// loopWithout has the job read each fetched file itself, as quickly as the engine's quickest fetch. It errs low.
func (a spent) loopWithout() float64 {
	reading := a.storage - min(a.OpenWaitSeconds, a.storage) + float64(max(a.Fetches-a.Wasted, 0))*a.FetchFloorSeconds
	if a.workers == 0 {
		return a.StepSeconds + a.decoding + reading
	}
	return (a.decoding - a.SampleQueuedSeconds + reading) / a.workers
}

// loopWithGoFetch takes the wait for storage away, and finds what limits an observed job next.
func (a spent) loopWithGoFetch() float64 {
	if a.Planned == 0 || a.SampleSeconds == 0 {
		return a.loop // nothing predicted its reads
	}
	files := float64(min(a.Misses, a.DistinctFiles))
	bytes := files * a.meanFile()
	making := a.decoding // with its wait for a core: whatever else runs here will go on running
	pipeline := a.StepSeconds + making
	if a.workers > 0 {
		pipeline = max(a.StepSeconds+a.HandoverSeconds, making/a.workers)
	}
	busy := a.SampleCPUSeconds + a.LoopCPUSeconds + files*engineFileCost + bytes*engineByteCost + float64(a.Epochs)*scoutCost
	pipeline = max(pipeline, stats.Ratio(busy, a.Cores)*a.ranks)

	// Each file still comes from the source once, while the job makes that share of its reads.
	source := stats.Ratio(bytes, float64(a.SourceRate))
	source = max(source, stats.Ratio(bytes, float64(a.MaxBandwidth)))
	source = max(source, stats.Ratio(files*stats.Ratio(a.storage, float64(a.Misses)), float64(a.MaxInflight)))
	first := stats.Ratio(files, float64(a.Opens))
	// An epoch's first batch comes before its plan, so half of the wait for it is taken to stay.
	return max(first*pipeline, source*a.ranks) + (1-first)*pipeline + a.FirstWaitSeconds/2
}
