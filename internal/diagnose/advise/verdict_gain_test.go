package advise

import (
	"testing"

	"gofetch/internal/stats"
)

func TestAWaitInTheSourcesQueueIsALossOnlyIfMoreWasFetchedThanUsed(t *testing.T) {
	for fetched, want := range map[int64]float64{1000: 1, 2000: 0.75} {
		var status stats.Status
		status.Job.Seconds, status.Job.SavedSeconds = 32, -8
		status.Datasets, status.Sources = []stats.Dataset{{UsedBytes: 1000, FetchedBytes: fetched}}, make([]stats.Source, 1)
		status.Sources[0].MostReads = 200
		if gain := Judge(status).JobGain; gain != want {
			t.Errorf("with %d bytes fetched the gain is %g", fetched, gain)
		}
	}
}
