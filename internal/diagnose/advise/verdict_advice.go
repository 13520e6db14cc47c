package advise

import (
	"fmt"
	"math"

	"gofetch/internal/stats"
)

// advice is ordered by what would help most.
func (a spent) advice(v Verdict) (lines []string) {
	switch v.Bound {
	case ByLatency:
		lines = append(a.onCache(), a.onLatency(v)...)
	case ByBandwidth:
		lines = append(a.onCache(), a.onBandwidth()...)
	case ByDecoding:
		lines = a.onDecoding()
	case ByTransfer:
		lines = a.onTransfer()
	default:
		lines = a.onCompute()
	}
	if factor := math.Round(stats.Ratio(a.PrefetchFactors, a.Batches)); (v.Bound == ByDecoding || v.Bound == ByLatency && !a.predicted()) && a.waited >= waitTolerated && a.WorkerIdleShare > 0.3 && factor > 0 {
		lines = append(lines, fmt.Sprintf("workers were idle %s of the time while the loop waited, so batches take uneven times: raise prefetch_factor from %.0f to %.0f",
			share(a.WorkerIdleShare), factor, 4*factor))
	}
	if starts := stats.Ratio(a.StartSeconds+a.FirstWaitSeconds, a.StartSeconds+a.loop); float64(a.Epochs) > 2*a.ranks && starts > 0.1 && a.workers > 0 && 2*a.PersistentBatches < a.Batches {
		lines = append(lines, fmt.Sprintf("starting epochs took %s of the loop: set persistent_workers=True, which changes the workers' random numbers",
			share(starts)))
	}
	return lines
}

// workersFor is how many workers would keep up with the loop, if making its samples takes so long.
func (a spent) workersFor(making float64) float64 {
	return max(math.Ceil(1.2*making/max(a.StepSeconds+a.HandoverSeconds, making/1024, 1e-9)), 1)
}

func (a spent) raiseWorkers(to float64) string {
	return fmt.Sprintf("raise num_workers from %.0f to %.0f", a.workers, to)
}

// onCache notices a cache that is smaller than the files that the job comes back to.
func (a spent) onCache() []string {
	need := 1.15 * float64(a.DistinctFiles) * (a.meanFile() + 4096)
	again := float64(a.Fetches+a.Misses) > 1.2*float64(a.DistinctFiles)
	switch {
	case a.Observing != 0 || a.Fetches == 0 || !again || a.DistinctFiles == 0:
		return nil
	case a.CacheBudget == 0:
		return []string{fmt.Sprintf("files were read again because they did not stay in memory: give the job %s more of it, or for remote data set --cache-size %s", amount(need), flagSize(need))}
	case float64(a.CacheBudget) < need:
		return []string{fmt.Sprintf("files were fetched again because the cache holds only %s: set --cache-size %s", amount(float64(a.CacheBudget)), flagSize(need))}
	}
	return nil
}

func flagSize(bytes float64) string {
	if bytes < 2e9 {
		return fmt.Sprintf("%.0fMB", math.Ceil(bytes/1e6))
	}
	return fmt.Sprintf("%.0fGB", math.Ceil(bytes/1e9))
}

func (a spent) predicted() bool {
	if a.Observing != 0 {
		return a.Planned > 0
	}
	return 2*(a.PlanRight+a.Guesses.Markov.Right+a.Guesses.GRU.Right) >= a.Opens
}

func (a spent) onLatency(v Verdict) (lines []string) {
	switch {
	case a.Observing != 0 && v.Gain >= 1.1:
		return []string{"run it without --observe"}
	case a.Observing == 0 && a.inFlight() >= 0.5*float64(a.MaxInflight) && a.MaxInflight < 4096 && a.meanFetch() < 2.5*a.FetchFloorSeconds:
		return []string{fmt.Sprintf("raise --max-inflight from %d to %d, if the server can bear it", a.MaxInflight, min(max(4*a.MaxInflight, 256), 4096))}
	case a.Observing == 0 && a.inFlight() >= 8 && a.meanFetch() >= 2.5*a.FetchFloorSeconds:
		return []string{fmt.Sprintf("the source gives about %.0f files a second, and further requests only queue: fill the cache beforehand with `gofetch warm`, or pack the samples into shards",
			stats.Ratio(float64(a.Fetches), a.LoopSeconds))}
	case a.Observing == 0 && a.Opens < a.Samples/2 && a.BytesFetched > 0: // samples lie within large files
		return []string{secondRun}
	case !a.predicted():
		lines = []string{"most reads were not predicted: name them with gofetch.announce(), or record runs with --traces so that their order is learned"}
	}
	if wanted := min(a.workersFor(a.SampleSeconds-a.SampleQueuedSeconds), 64); wanted > a.workers+0.5 {
		lines = append(lines, a.raiseWorkers(wanted)+", to have more reads waiting at once")
	}
	return lines
}

func (a spent) onBandwidth() []string {
	wanted := amount(a.readRate() * a.loop / max(a.StepSeconds, a.decoding/max(a.workers, 1), 1e-9))
	if a.Observing == 0 && a.capped() {
		return []string{fmt.Sprintf("raise --max-bandwidth from %s/s: the job could use %s/s", amount(float64(a.MaxBandwidth)), wanted)}
	}
	return []string{fmt.Sprintf("the job could use %s/s, and more workers will not bring it: fill the cache beforehand with `gofetch warm`, or store smaller files", wanted)}
}

func (a spent) onDecoding() (lines []string) {
	wanted, room := a.workersFor(a.decoding-a.SampleQueuedSeconds), math.Floor(a.Cores/a.ranks)
	if a.SampleCPUSeconds < (a.decoding-a.SampleQueuedSeconds)/2 {
		return []string{"the dataset mostly waits, and not for data files: " + a.raiseWorkers(max(min(wanted, 64), a.workers+1))}
	}
	if (wanted+1)*a.ranks <= a.Cores && a.SampleQueuedSeconds > a.decoding/2 {
		return []string{fmt.Sprintf("%.3g cores should do, yet workers mostly waited for one: look for other programs or threads that use them", a.Cores)}
	}
	if to := min(wanted, room); to > a.workers+0.5 {
		lines = append(lines, a.raiseWorkers(to))
	}
	if wanted > room || lines == nil {
		cores := fmt.Sprintf("about %.0f cores would keep the loop fed", (wanted+1)*a.ranks)
		if wanted > 256 {
			cores = "speed grows with the number of cores"
		}
		lines = append(lines, fmt.Sprintf("num_workers above %.0f will not help on %.3g cores: %s; or store smaller images, or make the transforms cheaper", max(room, 1), a.Cores, cores))
	}
	return lines
}

func (a spent) onTransfer() (lines []string) {
	if a.PageableBytes > a.PinnedBytes {
		lines = append(lines, "set pin_memory=True, and copy with .to(device, non_blocking=True)")
	}
	return append(lines, "hand over fewer bytes: collate into a few tensors rather than lists or NumPy arrays, keep images uint8, and convert them on the device")
}

func (a spent) onCompute() (lines []string) {
	if a.workers == 0 && a.waited >= waitTolerated {
		lines = append(lines, a.raiseWorkers(a.workersFor(a.SampleSeconds)+1)+", so that samples are made while the step runs")
	}
	if a.workers > 0 && a.waited >= waitTolerated && a.PinnedBytes == 0 {
		lines = append(lines, "the wait is mostly for receiving batches: with a GPU, pin_memory=True moves that to a thread of its own")
	}
	if a.GPUReadings >= 5 && a.GPUUse < 0.5 {
		lines = append(lines, "the GPUs are idle although their data is ready: try larger batches, and look for .item() and other waits in the step")
	}
	if a.PageableBytes > a.PinnedBytes && a.CopySeconds() > a.StepSeconds/20 {
		lines = append(lines, fmt.Sprintf("copies to the GPU take about %s of a step: set pin_memory=True, and copy with non_blocking=True, or run with --device-prefetch", share(a.CopySeconds()/a.StepSeconds)))
	}
	if enough := a.workersFor(1.5 * (a.SampleSeconds - a.SampleQueuedSeconds)); a.workers >= 6 && 2*enough <= a.workers {
		lines = append(lines, fmt.Sprintf("num_workers=%.0f would do in place of %.0f, with less memory", max(enough, 2), a.workers))
	}
	return lines
}
