package stats

import (
	"math"
	"sync/atomic"
	"time"

	"gofetch/internal/protocol"
)

// Sums only grow, so that two readings give a window. Times are summed over all loops or all workers.
type Sums struct {
	Samples             int64   `json:"samples" help:"Samples that datasets made."`
	Epochs              int64   `json:"epochs" help:"Passes over a DataLoader that began."`
	MemoryHits          int64   `json:"memory_hits" help:"Hits on a file that was in the page cache where it lives."`
	DiskHits            int64   `json:"disk_hits" help:"Hits on a copy in the cache directory."`
	PlanRight           int64   `json:"plan_right" help:"Opens that an exact plan had named."`
	Wasted              int64   `json:"wasted" help:"Files that were prepared for a plan or a guess, and never opened."`
	DistinctFiles       int64   `json:"distinct_files" help:"Different data files that were opened."`
	Fetches             int64   `json:"fetches" help:"Fetches that read from the source."`
	FetchBytes          int64   `json:"fetch_bytes" help:"Bytes that those fetches read."`
	FetchSeconds        float64 `json:"fetch_seconds" help:"Time that those fetches took."`
	LoopSeconds         float64 `json:"loop_seconds" help:"Time during which at least one training loop ran."`
	StepSeconds         float64 `json:"step_seconds" help:"Time that loops spent between receiving a batch and asking for the next."`
	StartSeconds        float64 `json:"start_seconds" help:"Time to start the workers, which comes before the loop."`
	FirstWaitSeconds    float64 `json:"first_wait_seconds" help:"The part of the wait that was for an epoch's first batch."`
	LoopCPUSeconds      float64 `json:"loop_cpu_seconds" help:"Processor time of the loops' processes, apart from making samples."`
	WorkerSeconds       float64 `json:"worker_seconds" help:"Time that workers were there for, busy or idle."`
	SampleSeconds       float64 `json:"sample_seconds" help:"Time that making samples took."`
	SampleCPUSeconds    float64 `json:"sample_cpu_seconds" help:"The part of that which ran on a core."`
	SampleQueuedSeconds float64 `json:"sample_queued_seconds" help:"The part of that which waited for a core."`
	HandoverSeconds     float64 `json:"handover_seconds" help:"Processor time to receive batches from workers and pin them."`
	PrefetchFactors     int64   `json:"prefetch_factors" help:"The loader's prefetch_factor, summed over batches."`
	PersistentBatches   int64   `json:"persistent_batches" help:"Batches from loaders with persistent_workers."`
	PinnedBytes         int64   `json:"pinned_bytes" help:"Bytes of pinned batches in a process that uses CUDA."`
	PageableBytes       int64   `json:"pageable_bytes" help:"Bytes of other batches in a process that uses CUDA."`
	GPUReadings         int64   `json:"gpu_readings" help:"Readings of a GPU's use."`
	GPUPercents         int64   `json:"gpu_percents" help:"The sum of those readings."`
}

// Levels hold at one moment.
type Levels struct {
	Queued            int64   `json:"queued" help:"Planned reads that the job has not passed yet."`
	WindowBytes       int64   `json:"window_bytes" help:"Bytes that are fetched or being fetched ahead of the job."`
	FetchFloorSeconds float64 `json:"fetch_floor_seconds" help:"The quickest fetch so far."`
	GPUMemoryBytes    int64   `json:"gpu_memory_bytes" help:"Memory in use on the job's GPUs."`
	Cores             float64 `json:"cores" help:"Cores that the job may use."`
	MaxInflight       int64   `json:"max_inflight" help:"The setting --max-inflight."`
	MaxBandwidth      int64   `json:"max_bandwidth" help:"The setting --max-bandwidth, or 0."`
	LinkRate          int64   `json:"link_rate" help:"Bytes a second of the slowest GPU's PCIe link, or 0."`
	SourceRate        int64   `json:"source_rate" help:"Under --observe, bytes a second that the source gave to parallel reads, or 0."`
	FileBytes         int64   `json:"file_bytes" help:"Under --observe, the mean size of the files that were read."`
	Observing         int64   `json:"observing" help:"1 under --observe."`
}

// Rates follow from the sums of a window or of a whole run.
type Rates struct {
	SamplesPerSecond float64 `json:"samples_per_second" help:"Samples for each second of the loop."`
	MemoryHitRate    float64 `json:"memory_hit_rate" help:"Share of opens that hit the page cache in place."`
	DiskHitRate      float64 `json:"disk_hit_rate" help:"Share of opens that hit a copy."`
	PlanAccuracy     float64 `json:"plan_accuracy" help:"Share of the files prepared for exact plans that were opened."`
	FetchP50         float64 `json:"fetch_p50_seconds" help:"Median time of a fetch."`
	FetchP90         float64 `json:"fetch_p90_seconds" help:"90th percentile of a fetch's time."`
	FetchP99         float64 `json:"fetch_p99_seconds" help:"99th percentile of a fetch's time."`
	WaitShare        float64 `json:"wait_share" help:"Share of the loop's time that it waited for data."`
	WorkerIdleShare  float64 `json:"worker_idle_share" help:"Share of the workers' time that they made no samples."`
	WorkerIdle       float64 `json:"worker_idle_seconds" help:"Time that workers made no samples."`
	TransferSeconds  float64 `json:"transfer_seconds" help:"The handover, and the estimated copy to the GPU."`
	GPUUse           float64 `json:"gpu_use" help:"Mean share of time that the job's GPUs ran kernels."`
}

func seconds(nanoseconds *atomic.Int64) float64 { return time.Duration(nanoseconds.Load()).Seconds() }

func measure(b *protocol.Board, t *Totals) {
	c, m := &b.Counters, &b.Measures
	t.Latencies = latencies(m)
	warm := min(m.WarmHits.Load(), t.Hits)
	memory := min(c.LocalHits.Load()+warm, t.Hits)
	t.Sums = Sums{
		Samples: c.Samples.Load(), Epochs: m.Epochs.Load(), MemoryHits: memory, DiskHits: t.Hits - memory,
		PlanRight: m.PlanRight.Load(), Wasted: t.PlannedUnread + t.Guesses.Markov.Wrong + t.Guesses.GRU.Wrong,
		DistinctFiles: m.DistinctFiles.Load(),
		Fetches:       t.Latencies.Count(), FetchBytes: m.FetchBytes.Load(), FetchSeconds: seconds(&m.FetchTime),
		LoopSeconds: seconds(&m.LoopWall), StepSeconds: seconds(&m.Step), StartSeconds: seconds(&m.Start), FirstWaitSeconds: seconds(&m.FirstWait),
		LoopCPUSeconds: seconds(&m.LoopCPU), WorkerSeconds: seconds(&m.WorkerTime), HandoverSeconds: seconds(&m.Handover),
		SampleSeconds: seconds(&c.SampleTime), SampleCPUSeconds: seconds(&c.SampleCPU), SampleQueuedSeconds: seconds(&m.SampleQueued),
		PrefetchFactors: m.PrefetchFactors.Load(), PersistentBatches: m.PersistentBatches.Load(),
		PinnedBytes: m.PinnedBytes.Load(), PageableBytes: m.PageableBytes.Load(),
		GPUReadings: m.GPUReadings.Load(), GPUPercents: m.GPUPercents.Load(),
	}
	t.Levels = Levels{
		Queued: m.Queued.Load(), WindowBytes: m.WindowBytes.Load(), FetchFloorSeconds: seconds(&m.FetchFloor),
		GPUMemoryBytes: m.GPUMemory.Load(), Cores: float64(m.MilliCores.Load()) / 1000,
		MaxInflight: m.MaxInflight.Load(), MaxBandwidth: m.MaxBandwidth.Load(), LinkRate: m.LinkRate.Load(),
		SourceRate: m.SourceRate.Load(), FileBytes: m.FileBytes.Load(), Observing: m.Observing.Load(),
	}
}

// Ratio divides, and gives 0 where there is nothing to divide by.
func Ratio[N int64 | float64](part, whole N) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

func (t *Totals) rates() Rates {
	idle := max(t.WorkerSeconds-t.SampleSeconds, 0)
	return Rates{
		SamplesPerSecond: Ratio(float64(t.Samples), t.LoopSeconds),
		MemoryHitRate:    Ratio(t.MemoryHits, t.Opens), DiskHitRate: Ratio(t.DiskHits, t.Opens),
		PlanAccuracy: Ratio(t.PlanRight, t.PlanRight+t.PlannedUnread),
		FetchP50:     t.Latencies.Quantile(0.5), FetchP90: t.Latencies.Quantile(0.9), FetchP99: t.Latencies.Quantile(0.99),
		WaitShare:       Ratio(t.WaitSeconds, t.WaitSeconds+t.StepSeconds),
		WorkerIdleShare: Ratio(idle, t.WorkerSeconds), WorkerIdle: idle,
		TransferSeconds: t.HandoverSeconds + t.CopySeconds(),
		GPUUse:          Ratio(t.GPUPercents, 100*t.GPUReadings),
	}
}

// CopySeconds estimates the time to copy the batches to a GPU. Timing the copy would mean patching
// Tensor.to, and would count the wait for earlier kernels too.
func (t *Totals) CopySeconds() float64 {
	const (
		usableShare  = 0.8  // of a link's raw rate
		pageableRate = 10e9 // the driver's copy into its own pinned buffer
	)
	link := usableShare * float64(t.LinkRate)
	return Ratio(float64(t.PinnedBytes), link) + Ratio(float64(t.PageableBytes), math.Min(link, pageableRate))
}
