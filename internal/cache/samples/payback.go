package samples

import (
	"time"

	"gofetch/internal/diagnose/advise"
)

// mostLoss is the share of a job's time so far that storing decoded samples may cost, beyond what its further epochs bring back.
const mostLoss = 0.07

// payback is what decoded samples have cost a job and brought it.
type payback struct {
	first   *[quantities]int64 // the reading as the job began
	starts  int64
	elapsed time.Duration
	// lost is the workers' time in storing, looking and copying back, less that of the decodes which they were spared.
	lost   time.Duration
	stored int64 // bytes
	paused bool  // the job is to store no more for now
}

// count takes in a reading. Each job that has started has an account of its own.
func (p *payback) count(reading *[quantities]int64, starts int64) {
	if p.first == nil || starts != p.starts {
		*p = payback{first: reading, starts: starts}
	}
	since := func(quantity int) time.Duration { return time.Duration(reading[quantity] - p.first[quantity]) }
	p.elapsed = since(sumElapsed)
	p.lost = since(sumStoreTime) + since(sumMissTime) + since(sumHitTime) - since(sumSavedTime)
}

// affordsMore reports whether the job will have been slowed by at most mostLoss, if it reads what it has stored in so many more epochs.
func (p *payback) affordsMore(c advise.Costs, epochsLeft int64) bool {
	toCome := float64(p.stored) * float64(epochsLeft) * per(c.Decode-c.Hit, c.DecodedBytes)
	return (p.lost.Seconds()-toCome)/max(min(c.Workers, c.Cores), 1) <= mostLoss*p.elapsed.Seconds()
}

// looksPay reports whether the hits in so many bytes of decoded samples save more than the misses of the other samples cost.
func looksPay(c advise.Costs, kept int64) bool {
	share := min(per(float64(kept), c.Samples*c.DecodedBytes), 1)
	return share*(c.Decode-c.Hit) > (1-share)*c.Miss
}
