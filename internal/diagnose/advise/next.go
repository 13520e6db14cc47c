package advise

import (
	"fmt"

	"gofetch/internal/stats"
)

const secondRun = "the cache now has what was fetched, so a second run will wait less; `gofetch warm` fills it before the first"

// leastLoss is the fewest seconds for which it is worth a user's while to change the command.
const leastLoss = 1

// Stages divide a command's time by the clock, in seconds. Computing is all that the others leave.
type Stages struct {
	Startup   float64 `json:"startup"`
	Listing   float64 `json:"listing"`
	Waiting   float64 `json:"waiting"`
	Decoding  float64 `json:"decoding"`
	Computing float64 `json:"computing"`
}

// Divide gives the stages of a command that has run for so long. Start-up lasts until it first uses data.
func Divide(t *stats.Status, seconds float64) Stages {
	left := max(seconds, 0)
	take := func(wanted float64) float64 {
		got := min(max(wanted, 0), left)
		left -= got
		return got
	}
	if t.Job.ReadingSeconds <= 0 && t.Job.Seconds <= 0 { // it has used neither data nor remote code
		return Stages{Computing: left}
	}
	s := Stages{Startup: take(seconds - t.Job.ReadingSeconds)}
	s.Listing, s.Waiting = take(t.Job.ListingSeconds), take(t.Job.WaitingSeconds)
	s.Decoding = take(max(t.Job.DecodingSeconds, account(t).waitedForDecoding()))
	s.Computing = left
	return s
}

// waitedForDecoding is by the loops' own clocks, which also run while the engine rests and follows no worker.
func (a spent) waitedForDecoding() float64 {
	makers := a.ranks * max(a.workers, 1)
	waited := min(a.WaitSeconds/a.ranks, a.SampleSeconds/makers)
	return waited - max(a.Job.WaitingSeconds+a.Job.ListingSeconds, a.storage/makers)
}

// judgeWithoutLoop gives the verdict on a job that has no DataLoader.
func (a spent) judgeWithoutLoop(v *Verdict) {
	job := &a.Job
	if job.ReadingSeconds < 1 {
		return
	}
	held := min((job.WaitingSeconds+job.ListingSeconds)/job.ReadingSeconds, 1)
	v.Evidence = fmt.Sprintf("the job waited for storage %s of its time", share(held))
	switch making := job.DecodingSeconds / job.ReadingSeconds; {
	case making >= waitTolerated && making > held:
		v.Bound, v.Evidence = ByDecoding, fmt.Sprintf("%s, and %s for the threads or processes that read", v.Evidence, share(min(making, 1)))
		v.Advice = append(v.Advice, "give the threads or processes that read more cores or more of their kind, or make their work cheaper")
	case held < waitTolerated:
		v.Bound = ByCompute
	case a.linkIsFull():
		v.Bound = ByBandwidth
	default:
		v.Bound = ByLatency
	}
	if v.Bound == ByLatency || v.Bound == ByBandwidth {
		v.Advice = append(append(v.Advice, a.onCache()...), a.onWaiting(v))
	}
}

// onWaiting is for a wait for storage outside any DataLoader.
func (a spent) onWaiting(v *Verdict) string {
	var unserved, all float64
	for i := range a.Datasets {
		d := &a.Datasets[i]
		unserved, all = unserved+float64(d.MissedBytes), all+float64(d.UsedBytes)
	}
	switch {
	case a.Observing != 0:
		return "run it without --observe"
	case a.capped():
		return fmt.Sprintf("raise --max-bandwidth from %s/s", amount(float64(a.MaxBandwidth)))
	case a.Job.ListingSeconds > a.Job.WaitingSeconds:
		return "most of the wait was for folders and attributes: keep the list of files in a manifest, or name data that was written today with --data"
	case unserved > all/2 && v.Bound != ByBandwidth && a.CacheBudget > 0:
		return "most reads were not foreseen: fill the cache beforehand with `gofetch warm`, or name the coming reads with gofetch.announce()"
	case a.CacheBudget == 0:
		return "give GoFetch a cache on a local disk with --cache-dir and --cache-size"
	case all > float64(a.CacheBudget) && a.BytesFetched > a.CacheBudget:
		return fmt.Sprintf("the job reads more than the cache's %s: raise --cache-size", amount(float64(a.CacheBudget)))
	}
	return secondRun
}

// nextStep is the one thing that would help most.
func (a spent) nextStep(v *Verdict) string {
	job := &a.Job
	held := job.WaitingSeconds + job.ListingSeconds
	inLoop := a.WaitSeconds / a.ranks
	code := job.Seconds - job.ReadingSeconds
	switch {
	case a.Observing != 0 && v.JobGain >= Noticeable:
		return "run it without --observe"
	case a.Observing == 0 && v.JobGain > 0 && v.JobGain < 1/Noticeable && job.Seconds*(1-v.JobGain) >= leastLoss && !a.capped():
		return "run this job without GoFetch, or leave its data alone with --exclude"
	case code > max(held, inLoop, waitTolerated*job.Seconds, 2) && a.Observing == 0 && a.codeServed() < 0.25:
		return "the job's packages are on a remote mount: run it again, and its imports will be fetched ahead"
	case a.Batches >= leastJudged && held > 2*inLoop && held > waitTolerated*job.Seconds:
		return a.onWaiting(v)
	case len(v.Advice) > 0:
		return v.Advice[0]
	case job.ReadingSeconds <= 0 && v.JobGain >= Noticeable:
		return "none: the job's packages were fetched ahead, and it read no data"
	case v.Bound == Unjudged:
		return ""
	case v.Bound != ByCompute:
		return a.onWaiting(v)
	case v.JobGain > 0 && v.JobGain < Noticeable:
		return "none: storage does not hold this job up, with GoFetch or without"
	}
	return "none: storage does not hold this job up now, and only a faster step would help"
}

// codeServed is the share of the opens of remote code that found it local.
func (a spent) codeServed() float64 {
	var served, opens int64
	for i := range a.Datasets {
		if d := &a.Datasets[i]; d.Code {
			served, opens = served+d.Served, opens+d.Opens
		}
	}
	if opens < 100 {
		return 1
	}
	return stats.Ratio(served, opens)
}
