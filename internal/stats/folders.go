package stats

import "gofetch/internal/protocol"

// FolderTotals count what listings have done for the job.
type FolderTotals struct {
	Listed   int64 `json:"listed" help:"Listings that the engine made for the job."`
	Served   int64 `json:"served" help:"Folders that the job read from those listings."`
	Absences int64 `json:"absences" help:"Questions about missing files that those listings answered."`
}

func folders(c *protocol.FolderCounters) FolderTotals {
	return FolderTotals{Listed: c.ListingsMade.Load(), Served: c.ListingsServed.Load(), Absences: c.AbsencesServed.Load()}
}
