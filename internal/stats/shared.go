package stats

import "gofetch/internal/protocol"

var sharedStates = [...]string{protocol.SharedOff: "off", protocol.SharedUp: "up", protocol.SharedFull: "full", protocol.SharedDown: "down"}

// SharedTotals are explained in docs/formats.md.
type SharedTotals struct {
	State        string `json:"state"`
	Hits         int64  `json:"hits"`
	Misses       int64  `json:"misses"`
	Waits        int64  `json:"waits"`
	BytesRead    int64  `json:"bytes_read"`
	BytesWritten int64  `json:"bytes_written"`
	Refused      int64  `json:"refused"`
	Corrupt      int64  `json:"corrupt"`
	Outages      int64  `json:"outages"`
	Bypassed     int64  `json:"bypassed"`
}

// ReadShared reads the shared store's counters.
func ReadShared(c *protocol.SharedCounters) SharedTotals {
	return SharedTotals{
		State: sharedStates[uint64(c.State.Load())%uint64(len(sharedStates))],
		Hits:  c.Hits.Load(), Misses: c.Misses.Load(), Waits: c.Waits.Load(),
		BytesRead: c.BytesRead.Load(), BytesWritten: c.BytesWritten.Load(), Refused: c.Refused.Load(),
		Corrupt: c.Corrupt.Load(), Outages: c.Outages.Load(), Bypassed: c.Bypassed.Load(),
	}
}
