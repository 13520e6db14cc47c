package advise

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"gofetch/internal/stats"
)

// Bound is what limits a job.
type Bound string

// The bounds. Unjudged means that too little was seen.
const (
	Unjudged    Bound = ""
	ByLatency   Bound = "latency"
	ByBandwidth Bound = "bandwidth"
	ByDecoding  Bound = "decoding"
	ByTransfer  Bound = "transfer"
	ByCompute   Bound = "compute"
)

// Bounds lists the verdicts that can be given.
func Bounds() []Bound { return []Bound{ByLatency, ByBandwidth, ByDecoding, ByTransfer, ByCompute} }

// Verdict says what limits a job, how that is known, and what to change.
type Verdict struct {
	Bound    Bound    `json:"bound"`
	Evidence string   `json:"evidence"`
	Advice   []string `json:"advice"`
	PerBatch PerBatch `json:"seconds_per_batch"`
	// Gain estimates the loop's speed with GoFetch over its speed without, and is 0 where there is no estimate.
	Gain float64 `json:"gain"`
	// JobGain is the same for the whole job, from its first use of data or of remote code to its end.
	JobGain float64 `json:"job_gain"`
	// Next is the one step that would help most.
	Next string `json:"next_step"`
}

// PerBatch is the seconds that each stage needs for a batch. The workers' stages are divided among them.
type PerBatch struct {
	Storage  float64 `json:"storage"`
	Decoding float64 `json:"decoding"`
	Transfer float64 `json:"transfer"`
	Compute  float64 `json:"compute"`
}

const (
	leastJudged = 3 // batches
	// A loop that waits less than this share of its time is limited by its own work.
	waitTolerated = 0.15
)

// spent divides a run's time among the stages. Seconds are summed over loops or workers, as in stats.Sums.
type spent struct {
	*stats.Status
	loop    float64
	span    float64 // by the clock: of the loops, or with none of all reading
	waited  float64 // share of the loop, leaving out the wait for each epoch's first batch
	ranks   float64 // loops that ran at once
	workers float64 // for each loop, or 0 if it makes its own samples
	// The time of making samples: waiting for data, and all the rest.
	storage, decoding float64
}

func account(s *stats.Status) spent {
	a := spent{Status: s, loop: s.WaitSeconds + s.StepSeconds}
	a.waited = stats.Ratio(max(s.WaitSeconds-s.FirstWaitSeconds, 0), a.loop-s.FirstWaitSeconds)
	if s.FirstWaitSeconds > a.loop/2 { // epochs of a few batches are little else
		a.waited = s.WaitShare
	}
	a.span = s.LoopSeconds
	if s.Batches == 0 {
		a.span = s.Job.ReadingSeconds
	}
	a.ranks = max(math.Round(stats.Ratio(a.loop, s.LoopSeconds)), 1)
	if a.workers = stats.Ratio(s.WorkerSeconds, a.loop); a.workers < 0.5 {
		a.workers = 0
	}
	// A worker that neither runs nor wants to may be waiting for storage, or for whatever else the dataset
	// does. Only its waits for the engine are timed, so the rest is storage's if reads went past the engine.
	blocked := max(s.SampleSeconds-s.SampleCPUSeconds-s.SampleQueuedSeconds, 0)
	a.storage = min(s.OpenWaitSeconds, blocked)
	if insideFiles := s.Opens < s.Samples/2 && s.BytesWarmed+s.Misses > 0; insideFiles || 50*s.Misses > s.Opens {
		a.storage = blocked
	}
	// So it is if the worker waited for threads of its own, which waited for storage.
	a.storage = max(a.storage, min(blocked, s.SampleSeconds*stats.Ratio(s.Job.WaitingSeconds, s.Job.WaitingSeconds+s.Job.DecodingSeconds)))
	a.decoding = s.SampleSeconds - a.storage
	return a
}

// Judge gives the verdict on a run, or on a window of one.
func Judge(s stats.Status) Verdict {
	a, v := account(&s), Verdict{Advice: []string{}}
	if v.Gain, v.JobGain = a.gains(); s.Batches >= leastJudged && s.StepSeconds > 0 {
		a.judgeLoop(&v)
	} else if s.Batches == 0 {
		a.judgeWithoutLoop(&v)
	}
	v.Next = a.nextStep(&v)
	return v
}

func (a spent) judgeLoop(v *Verdict) {
	s := a.Status
	batches, makers := float64(s.Batches), max(a.workers, 1)
	v.PerBatch = PerBatch{
		Storage: a.storage / makers / batches, Decoding: a.decoding / makers / batches,
		Transfer: s.TransferSeconds / batches, Compute: max(s.StepSeconds-s.CopySeconds(), 0) / batches,
	}
	v.Bound = a.bound(v.PerBatch)
	v.Evidence = a.evidence(*v)
	v.Advice = append(v.Advice, a.advice(*v)...)
}

func (a spent) bound(each PerBatch) Bound {
	// The loop receives its batches itself, and without workers makes them too. Such stages take turns
	// with the step, and the longest is the limit.
	receiving := each.Transfer > max(each.Storage, each.Decoding) || a.WorkerIdleShare > 0.5 && a.HandoverSeconds > a.WaitSeconds/4
	fed := a.waited < waitTolerated || a.workers == 0 && a.StepSeconds > max(a.storage, a.decoding) || receiving && a.StepSeconds > a.WaitSeconds
	switch {
	case fed && each.Transfer > each.Compute:
		return ByTransfer
	case fed:
		return ByCompute
	case receiving:
		return ByTransfer
	case a.decoding >= a.storage:
		return ByDecoding
	case a.linkIsFull():
		return ByBandwidth
	}
	return ByLatency
}

// meanFile is in bytes, and 0 if unknown.
func (a spent) meanFile() float64 {
	if a.Observing != 0 {
		return float64(a.FileBytes)
	}
	return stats.Ratio(a.FetchBytes, a.Fetches)
}

// readRate is the bytes a second that came from the source.
func (a spent) readRate() float64 {
	if a.Observing != 0 {
		return stats.Ratio(a.meanFile()*float64(min(a.Misses, a.DistinctFiles)), a.span)
	}
	if a.Fetches == 0 { // files that stay open are warmed or cut into chunks without fetches
		return stats.Ratio(float64(a.BytesWarmed+a.BytesFetched), a.span)
	}
	return stats.Ratio(float64(a.FetchBytes), a.span)
}

func (a spent) meanFetch() float64 { return stats.Ratio(a.FetchSeconds, float64(a.Fetches)) }

func (a spent) inFlight() float64 { return stats.Ratio(a.FetchSeconds, a.span) }

// linkIsFull tells bandwidth from latency: would more requests at once only queue?
func (a spent) linkIsFull() bool {
	const smallFile, largeFile = 8 << 10, 512 << 10
	switch {
	case a.Observing != 0:
		return a.SourceRate > 0 && float64(a.SourceRate) < 2*a.meanFile()*stats.Ratio(float64(a.Misses), a.span)
	case a.capped():
		return true
	case a.Fetches == 0:
		return a.BytesWarmed > 0
	case a.meanFile() < smallFile: // a server that is short of requests, not of bytes
		return false
	case a.meanFile() >= largeFile && a.inFlight() >= 8:
		return true
	}
	return a.inFlight() >= 2.5 && a.meanFetch() >= 2.5*a.FetchFloorSeconds
}

// capped reports whether --max-bandwidth was the limit, allowing for the time when nothing was to be fetched.
func (a spent) capped() bool {
	if a.Batches == 0 {
		return a.MaxBandwidth > 0 && a.readRate()*a.span > 0.7*float64(a.MaxBandwidth)*a.Job.WaitingSeconds
	}
	return a.MaxBandwidth > 0 && a.readRate()*a.loop > 0.7*float64(a.MaxBandwidth)*a.WaitSeconds
}

func (a spent) evidence(v Verdict) string {
	text := fmt.Sprintf("the loop waited for data %s of its time", share(a.WaitShare))
	making := "workers spent " + share(stats.Ratio(a.storage, a.SampleSeconds)) + " of theirs waiting for storage"
	if a.workers == 0 {
		making = share(stats.Ratio(a.storage, a.SampleSeconds)) + " of that for storage"
	}
	switch v.Bound {
	case ByLatency:
		if a.Fetches == 0 {
			return fmt.Sprintf("%s, and %s, %s for each sample", text, making, Span(stats.Ratio(a.storage, float64(a.Samples))))
		}
		return fmt.Sprintf("%s, and %s; a fetch took %s, with %.0f in flight", text, making, Span(a.meanFetch()), max(a.inFlight(), 1))
	case ByBandwidth:
		if a.Observing != 0 {
			return fmt.Sprintf("%s, and %s; the source gave parallel reads no more than %s/s", text, making, amount(float64(a.SourceRate)))
		}
		if text += fmt.Sprintf("; the source gave %s/s", amount(a.readRate())); a.Fetches > 0 {
			text += fmt.Sprintf(" to %.0f fetches at once, which took %s each against %s at best", max(a.inFlight(), 1), Span(a.meanFetch()), Span(a.FetchFloorSeconds))
		}
		return text
	case ByDecoding:
		each := func(seconds float64) string { return Span(stats.Ratio(seconds, float64(a.Samples))) }
		return fmt.Sprintf("%s; a sample took %s, with %s on a core, %s waiting for one and %s waiting for storage",
			text, each(a.SampleSeconds), each(a.SampleCPUSeconds), each(a.SampleQueuedSeconds), each(a.storage))
	case ByTransfer:
		return fmt.Sprintf("%s; a batch took %s to hand over, against %s to make and %s to use",
			text, Span(v.PerBatch.Transfer), Span(v.PerBatch.Storage+v.PerBatch.Decoding), Span(v.PerBatch.Compute))
	}
	text += "; a step took " + Span(v.PerBatch.Compute)
	if a.workers > 0 {
		text += ", and workers were idle " + share(a.WorkerIdleShare) + " of the time"
	}
	if a.GPUReadings > 0 {
		text += "; the GPUs were busy " + share(a.GPUUse)
	}
	return text
}

func share(part float64) string { return fmt.Sprintf("%.0f%%", 100*part) }

func amount(bytes float64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

// Span formats a length of time with two or three digits.
func Span(seconds float64) string {
	switch {
	case seconds >= 10:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds >= 1:
		return fmt.Sprintf("%.1f s", seconds)
	case seconds >= 0.01:
		return fmt.Sprintf("%.0f ms", 1000*seconds)
	case seconds >= 0.001:
		return fmt.Sprintf("%.1f ms", 1000*seconds)
	}
	return fmt.Sprintf("%.2f ms", 1000*seconds)
}
