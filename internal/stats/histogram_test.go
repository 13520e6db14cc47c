package stats

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gofetch/internal/protocol"
)

func TestPercentilesAreWithinABucketOfTheTruth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SliceOfN(rapid.Float64Range(1e-4, 60), 1, 200).Draw(t, "times")
		var board protocol.MeasureCounters
		for _, seconds := range times {
			board.Fetched(time.Duration(seconds*1e9), 1)
		}
		h := latencies(&board)
		slices.Sort(times)
		for _, share := range []float64{0.5, 0.9, 0.99} {
			want := times[int(math.Ceil(share*float64(len(times))))-1]
			if got := h.Quantile(share); got > 1.27*want || got < want/1.27 {
				t.Fatalf("the %g quantile is %g, not %g", share, got, want)
			}
		}
	})
}
