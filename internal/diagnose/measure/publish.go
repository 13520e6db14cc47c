package measure

import (
	"encoding/json"
	"math"
	"sync/atomic"

	"gofetch/internal/diagnose/gain"
	"gofetch/internal/protocol"
	"gofetch/internal/stats"
)

var reasonNames = [gain.Reasons]string{
	gain.Unforeseen: stats.Unforeseen, gain.InPart: stats.InPart, gain.NoRoom: stats.NoRoom,
	gain.Changing: stats.Changing, gain.Uncacheable: stats.Uncacheable, gain.Failed: stats.Failed,
}

// publish adds the model's results to those of earlier engines. It needs a.mu.
func (a *Account) publish(t gain.Totals) {
	m, before := &a.board.Measures, &a.before.Job
	set := func(word *atomic.Int64, seconds float64) { word.Store(int64(1e9 * seconds)) }
	set(&m.JobTime, before.Seconds+t.Job)
	set(&m.ReadingTime, before.ReadingSeconds+t.Reading)
	set(&m.ListingTime, before.ListingSeconds+t.Listing)
	set(&m.WaitingTime, before.WaitingSeconds+t.Waiting)
	set(&m.DecodingTime, before.DecodingSeconds+t.Decoding)
	set(&m.TimeSaved, before.SavedSeconds+t.Saved)
	set(&m.TimeSavedInLoops, before.SavedInLoopsSeconds+t.SavedInLoops)
	set(&m.TimeUnknown, before.UnpricedSeconds+t.Unpriced)

	var data stats.Data
	listed := map[*gain.Source]bool{}
	for _, d := range a.model.Datasets() {
		data.Datasets = append(data.Datasets, describe(&d))
		if !listed[d.Source] {
			listed[d.Source] = true
			data.Sources = append(data.Sources, stats.Source{Name: d.Source.Name, Costs: d.Source.Costs})
		}
	}
	// The datasets with the fewest bytes go if the names are too long for all.
	for data.Datasets = stats.Merge(data.Datasets, a.before.Datasets, 1); len(data.Datasets) > 0; data.Datasets = data.Datasets[:len(data.Datasets)-1] {
		if text, err := json.Marshal(data); err == nil && a.board.SetReport(text) {
			return
		}
	}
}

func describe(d *gain.Dataset) stats.Dataset {
	whole := func(x float64) int64 { return int64(math.Round(x)) }
	out := stats.Dataset{
		Source: d.Source.Name, Folder: protocol.WithURLs(d.Folder), Suffix: d.Suffix, File: protocol.WithURLs(d.One), Code: d.Code,
		Opens: whole(d.Opens), Served: whole(d.Served), Late: whole(d.Late), Unserved: map[string]int64{},
		UsedBytes: whole(d.UsedBytes), FetchedBytes: whole(d.FetchedBytes), MissedBytes: whole(d.MissedBytes),
		LargeBytes: whole(d.LargeBytes), UnservedBytes: map[string]int64{},
	}
	for reason, name := range reasonNames {
		if n := whole(d.Unserved[reason]); n > 0 {
			out.Unserved[name] = n
		}
		if n := whole(d.UnservedBytes[reason]); n > 0 {
			out.UnservedBytes[name] = n
		}
	}
	return out
}
