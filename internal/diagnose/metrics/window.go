package metrics

import (
	"math"
	"time"

	"gofetch/internal/diagnose/advise"
	"gofetch/internal/stats"
)

// Reading is an engine's status at a moment.
type Reading struct {
	At time.Time
	stats.Status
}

// Window is what happened between two readings. Its levels are those of the later one.
type Window struct {
	Length float64 // seconds
	stats.Status
}

// Since gives the window that began with an earlier reading.
func (r Reading) Since(old Reading) Window {
	w := Window{r.At.Sub(old.At).Seconds(), r.Status}
	w.Totals = r.Status.Since(old.Totals)
	return w
}

// Point is a window as plots show it.
type Point struct {
	Seconds          float64 `json:"seconds"` // since the run began, at the window's end
	SamplesPerSecond float64 `json:"samples_per_second"`
	OpensPerSecond   float64 `json:"opens_per_second"`
	BytesPerSecond   float64 `json:"source_bytes_per_second"`
	InFlight         float64 `json:"in_flight"`
	// These are absent where the window has nothing to take a share of.
	WaitShare *float64 `json:"wait_share,omitempty"`
	IdleShare *float64 `json:"worker_idle_share,omitempty"`
	HitRate   *float64 `json:"hit_rate,omitempty"`
	GPUUse    *float64 `json:"gpu_use,omitempty"`

	Bound advise.Bound `json:"bound,omitempty"`
}

// Point places the window in a run that is so many seconds old at its end.
func (w Window) Point(seconds float64) Point {
	short := func(x float64) float64 { return math.Round(1000*x) / 1000 }
	perSecond := func(n float64) float64 { return short(stats.Ratio(n, w.Length)) }
	share := func(x float64, known bool) *float64 {
		if !known {
			return nil
		}
		return new(short(x))
	}
	return Point{
		Seconds: short(seconds), SamplesPerSecond: perSecond(float64(w.Samples)), OpensPerSecond: perSecond(float64(w.Opens)),
		BytesPerSecond: perSecond(float64(w.SourceBytes())), InFlight: perSecond(w.FetchSeconds),
		WaitShare: share(w.WaitShare, w.Batches > 0), IdleShare: share(w.WorkerIdleShare, w.Batches > 0 && w.WorkerSeconds > 0),
		HitRate: share(w.HitRate, w.Opens > 0), GPUUse: share(w.GPUUse, w.GPUReadings > 0),
		Bound: advise.Judge(w.Status).Bound,
	}
}

// SourceBytes is what the engine read from the source. Files that stay open are warmed without fetches.
func (w Window) SourceBytes() int64 {
	if w.Fetches == 0 && w.DiskHits == 0 {
		return max(w.BytesWarmed, w.BytesFetched)
	}
	return max(w.FetchBytes, w.BytesFetched)
}

const timelineLimit = 256

// timeline keeps a run of any length in a bounded number of readings, by keeping every second one when it is full.
type timeline struct {
	readings []Reading
	skip     int // readings to pass over for each that is kept
	skipped  int
}

func (t *timeline) add(r Reading) {
	if t.skipped < t.skip {
		t.skipped++
		return
	}
	t.readings, t.skipped = append(t.readings, r), 0
	if len(t.readings) > timelineLimit {
		for i := range len(t.readings)/2 + 1 {
			t.readings[i] = t.readings[2*i]
		}
		t.readings, t.skip = t.readings[:len(t.readings)/2+1], 2*t.skip+1
	}
}

// points ends the timeline with a last reading, which joins the window before it if its own would be a sliver.
func (t *timeline) points(last Reading) []Point {
	all := t.readings[:len(t.readings):len(t.readings)]
	if n := len(all); n > 1 && last.At.Sub(all[n-1].At) < all[n-1].At.Sub(all[n-2].At)/2 {
		all = all[: n-1 : n-1]
	}
	all = append(all, last)
	points := make([]Point, len(all)-1)
	for i := range points {
		points[i] = all[i+1].Since(all[i]).Point(all[i+1].At.Sub(all[0].At).Seconds())
	}
	return points
}
