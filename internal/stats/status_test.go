package stats

import "testing"

func TestAWindowHasItsOwnSumsAndRatesAndTheLaterLevels(t *testing.T) {
	reading := func(n, wrong int64) (t Totals) {
		t.Hits, t.Misses, t.WaitSeconds, t.Fetches, t.Latencies[3] = 3*n, wrong, float64(n), n, n
		t.Queued, t.Decoded.Bytes, t.Decoded.PredictedRate = n, n, n
		t.Decoded.Hits, t.Shared.Hits, t.Shared.State = n, n, "up"
		t.Guesses.GRU = PredictorTotals{Right: n, Wrong: wrong}
		return t.Since(Totals{})
	}
	want := reading(2, 2)
	want.Queued, want.Decoded.Bytes, want.Decoded.PredictedRate = 7, 7, 7
	if got := reading(7, 2).Since(reading(5, 0)); got != want || got.HitRate != 0.75 || got.Guesses.GRU.Accuracy != 0.5 {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}
