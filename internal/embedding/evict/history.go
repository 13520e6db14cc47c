package evict

import "math"

// FeatureCount is the length of a request's Features.
const FeatureCount = 15

// Features describe one request to a model. They come only from the requests up to that one, and
// never from the value of an id. Changing them needs a new version of the models' formats.
type Features [FeatureCount]float32

// halfLives of the decaying request counts, in multiples of a History's scale.
var halfLives = [...]float64{0.125, 1, 8, 64}

// History turns a stream of requests into Features. Training and inference both use it.
type History struct {
	scale   float64
	now     int64
	ids     []pastUse
	lastGap float64
	novelty float32 // the recent share of requests for ids not seen before
}

type pastUse struct {
	at      int64
	count   float32
	gaps    [3]float32 // logarithms, latest first
	meanGap float32
	decayed [len(halfLives)]float32
}

// NewHistory returns a History for a cache of about scale entries.
func NewHistory(scale int) *History { return &History{scale: float64(scale)} }

// Count is how often id has been requested.
func (h *History) Count(id ID) float32 { return h.ids[id].count }

// Age is how many requests ago a known id was last requested; 0 for the latest one.
func (h *History) Age(id ID) int64 { return h.now - h.ids[id].at }

// Forget makes id one that has never been requested.
func (h *History) Forget(id ID) {
	if int(id) < len(h.ids) {
		h.ids[id] = pastUse{}
	}
}

// Observe records a request and describes it.
func (h *History) Observe(id ID) (f Features) {
	h.ids = Reach(h.ids, id)
	past := &h.ids[id]
	h.now++

	var gap float64
	if past.count == 0 {
		f[0] = 1
	} else {
		gap = float64(h.now - past.at)
		logGap := squash(gap)
		f[1], f[2], f[3], f[4] = logGap, past.gaps[0], past.gaps[1], past.gaps[2]
		past.gaps = [3]float32{logGap, past.gaps[0], past.gaps[1]}
		past.meanGap += (logGap - past.meanGap) / min(past.count, 8)
		f[5] = past.meanGap
		// Equal gaps for neighbouring requests mean that a run is being repeated.
		f[6] = 1 / (1 + 4*squash(math.Abs(gap-h.lastGap)))
	}
	for i, halfLife := range halfLives {
		earlier := float64(past.decayed[i]) * math.Exp2(max(-gap/(halfLife*h.scale), -60))
		past.decayed[i] = float32(earlier + 1)
		f[7+i] = 2 * squash(earlier)
	}
	f[11] = 1 / (1 + past.count)
	if past.count == 1 {
		f[12] = 1
	}
	if gap > h.scale {
		f[13] = squash(gap / h.scale)
	}
	h.novelty += (f[0] - h.novelty) / 16
	f[14] = h.novelty

	past.count++
	past.at, h.lastGap = h.now, gap
	return f
}

// squash brings a count or a distance to around 1.
func squash(x float64) float32 { return float32(math.Log(1+x) / 4) }
