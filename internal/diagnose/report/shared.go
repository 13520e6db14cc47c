package report

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"gofetch/internal/stats"
)

func (s Summary) sharedLines() []string { return SharedLines(s.Shared) }

// SharedLines says what the shared store did, if anything.
func SharedLines(t stats.SharedTotals) []string {
	if t.Hits+t.Misses+t.BytesWritten == 0 {
		return nil
	}
	line := fmt.Sprintf("took %s from the shared store, and added %s to it", Bytes(t.BytesRead), Bytes(t.BytesWritten))
	if t.Corrupt > 0 {
		line += "; damaged entries replaced: " + humanize.Comma(t.Corrupt)
	}
	if t.Outages > 0 {
		line += "; outages: " + humanize.Comma(t.Outages)
	}
	return []string{line}
}
