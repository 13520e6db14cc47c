package samples

import (
	"time"

	"gofetch/internal/diagnose/advise"
)

// mostLoss is the share of a job's time so far that storing decoded samples may cost, beyond what it is sure to bring back.
const mostLoss = 0.07

// account is what decoded samples have cost a job and brought it.
type account struct {
	elapsed time.Duration
	// lost is the workers' time in storing, looking and copying back, less that of the decodes which they were spared.
	lost time.Duration
	// stored is the bytes that the job has stored, each of which it reads in every one of epochsLeft.
	stored, epochsLeft int64
}

// affordsMore reports whether the job may go on storing. If it ends when it is known to, or at once if that is unknown,
// it has then been slowed by no more than mostLoss.
func (a account) affordsMore(c advise.Costs) bool {
	toCome := float64(a.stored) * float64(a.epochsLeft) * per(c.Decode-c.Hit, c.DecodedBytes)
	return (a.lost.Seconds()-toCome)/max(min(c.Workers, c.Cores), 1) <= mostLoss*a.elapsed.Seconds()
}

// timeLost is an account's lost, over all of the board's jobs.
func timeLost(reading *[quantities]int64) time.Duration {
	return time.Duration(reading[sumStoreTime] + reading[sumMissTime] + reading[sumHitTime] - reading[sumSavedTime])
}
