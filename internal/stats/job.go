package stats

import "gofetch/internal/protocol"

// JobTotals say where the job's time went by the clock, and how much GoFetch saved. docs/gain-model.md has the method.
// They are revised as the sources' costs become known, and so can fall.
type JobTotals struct {
	Seconds             float64 `json:"seconds" help:"Time since the job first used data or remote code, until its Python began to shut down."`
	ReadingSeconds      float64 `json:"reading_seconds" help:"Time since it first used data."`
	ListingSeconds      float64 `json:"listing_seconds" help:"The part of that in which it read folders and attributes."`
	WaitingSeconds      float64 `json:"waiting_seconds" help:"The part in which it waited for data."`
	DecodingSeconds     float64 `json:"decoding_seconds" help:"The part in which it waited for samples to be made."`
	SavedSeconds        float64 `json:"saved_seconds" help:"How much longer it would have taken without GoFetch, or less than 0."`
	SavedInLoopsSeconds float64 `json:"saved_in_loops_seconds" help:"The part of that in loops over batches."`
	UnpricedSeconds     float64 `json:"unpriced_seconds" help:"Time in which reads were served whose cost is not known."`
}

func job(m *protocol.MeasureCounters) JobTotals {
	return JobTotals{
		Seconds: seconds(&m.JobTime), ReadingSeconds: seconds(&m.ReadingTime), ListingSeconds: seconds(&m.ListingTime),
		WaitingSeconds: seconds(&m.WaitingTime), DecodingSeconds: seconds(&m.DecodingTime), SavedSeconds: seconds(&m.TimeSaved),
		SavedInLoopsSeconds: seconds(&m.TimeSavedInLoops), UnpricedSeconds: seconds(&m.TimeUnknown),
	}
}
