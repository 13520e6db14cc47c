package stats

import "gofetch/internal/protocol"

// ExtentTotals count the job's reads within large remote files that it has open at their source.
type ExtentTotals struct {
	Reads         int64 `json:"reads" help:"Reads within large files that were served from the cache."`
	Bytes         int64 `json:"bytes" help:"Bytes of those reads."`
	SourceReads   int64 `json:"source_reads" help:"Reads within large files that went to the source or its pages."`
	SourceBytes   int64 `json:"source_bytes" help:"Bytes of those reads."`
	MappedBytes   int64 `json:"mapped_bytes_estimated" help:"Bytes that the job touched in mappings of large files, estimated as each ends."`
	OverlaidBytes int64 `json:"overlaid_bytes_estimated" help:"The part of those bytes that chunks covered by then."`
}

func extents(c *protocol.ExtentCounters) ExtentTotals {
	return ExtentTotals{
		Reads: c.ServedReads.Load(), Bytes: c.ServedBytes.Load(), SourceReads: c.UnservedReads.Load(), SourceBytes: c.UnservedBytes.Load(),
		MappedBytes: c.TouchedBytes.Load(), OverlaidBytes: c.CoveredBytes.Load(),
	}
}
