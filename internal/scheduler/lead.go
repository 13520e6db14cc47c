package scheduler

import "time"

const (
	// The most is above what the workers of eight ranks have in hand at once: 96 batches of 256.
	leastDistance, firstDistance, mostDistance = 64, 1024, 65536
	leastShare, mostShare                      = 1.0 / 16, 1.0 / 2
	leastWindowBytes                           = 4 << 20
)

// lead adapts how far the fetches run ahead of the job, in files and in bytes. It grows when it holds them back and the job stalls.
type lead struct {
	distance float64
	share    float64 // of the room that the window may take
	// Since the last tick, the job has wanted an expected file before it was ready, and a plan has waited for its window to move.
	stalled, atEdge bool
}

func newLead() lead { return lead{distance: firstDistance, share: leastShare} }

// Distance is the most files to be ahead of the job.
func (l *lead) Distance() int { return int(l.distance) }

// Window is the most bytes to be ahead of the job, when the tightest tier has so much room.
func (l *lead) Window(room int64) int64 {
	return int64(max(float64(room)*l.share, min(leastWindowBytes, float64(room)*mostShare)))
}

// tick is given the greatest depth of any source. pressure says that memory for the window is running short.
func (l *lead) tick(elapsed time.Duration, depth int, pressure bool) {
	switch {
	case pressure:
		l.distance, l.share = l.distance/2, l.share/2
	case l.stalled && l.atEdge:
		l.distance, l.share = l.distance*1.5, l.share*1.5
	case !l.stalled:
		// A window costs room that could hold data for the next epoch, so it is given back slowly.
		l.share *= 1 - min(elapsed.Seconds()/10, 1)
		if l.distance < firstDistance {
			l.distance *= 1 + min(elapsed.Seconds(), 1)
		}
	}
	l.distance = min(max(l.distance, leastDistance, 2*float64(depth)), mostDistance)
	l.share = min(max(l.share, leastShare), mostShare)
	l.stalled, l.atEdge = false, false
}
