package protocol

import (
	"sync/atomic"
	"time"
)

// DecodedCounters are the board's counters from 32 on. preload/samples/store.c and
// python/gofetch/_counters.py have the same order. Times are processor time unless they say otherwise.
type DecodedCounters struct {
	// The engine's terms.
	Looking  atomic.Int64    // one of the Look values
	Credit   [2]atomic.Int64 // bytes that the job may still write, decoded and prepared; it takes from them
	Drafts   atomic.Int64    // the number of the folder for them
	Resident atomic.Int64    // how many in ResidentAll samples may stay in memory once read

	// What the job knows of itself.
	Repeating atomic.Int64 // a loader has begun a second epoch
	Length    atomic.Int64 // samples in its datasets, or 0 if unknown
	Loops     atomic.Int64 // training loops on this machine
	Uses      atomic.Int64 // of a random prepared sample, or 0 if none are to be prepared

	// What it has measured.
	ProcessTime                 atomic.Int64 // of its loops and workers, all told
	Decodes, DecodeTime         atomic.Int64
	Hits, HitTime, SavedTime    atomic.Int64
	Misses, MissTime, StoreTime atomic.Int64
	PixelBytes                  atomic.Int64 // of hits and decodes
	ColdBytes, ColdTime         atomic.Int64 // reads of samples that are not kept in memory, by the clock
	PreparedMade, PreparedHits  atomic.Int64
	PreparedRandom              atomic.Int64 // of both of those
	PreparedBytes, PreparedTime atomic.Int64 // bytes of both, time of the hits
	TransferBytes, TransferTime atomic.Int64 // to the device, by the clock

	// The engine's reports.
	Kept                [2]atomic.Int64 // bytes, decoded and prepared
	Damaged, FromShared atomic.Uint32
	Predicted, Uncached atomic.Uint32 // samples a second, with the chosen split and with only copies
}

// Whether the job looks for decoded samples. It also does while it stores them.
const (
	LookNever  = iota - 1 // nor does it measure
	LookNot               // it measures some decodes
	LookAlways            // the cache may have some
	LookEager             // and it stores them from the first epoch on
)

// ResidentAll is the value of Resident with which every sample stays in memory.
const ResidentAll = 1 << 16

// What a Decoded event's text says about the sample whose key is in A and B.
const (
	WroteDecoded  = "d"
	WrotePrepared = "p"
	SampleRead    = "r"
	SampleDamaged = "x"
	WriteFailed   = "f" // B: the error number
)

// DecodedTotals are DecodedCounters as reports give them. docs/decoded.md explains each key.
type DecodedTotals struct {
	Hits              int64   `json:"hits" help:"Images answered from decoded pixels."`
	Decodes           int64   `json:"decodes" help:"Images decoded."`
	DecodeSeconds     float64 `json:"decode_seconds" help:"Processor time in decoders."`
	SavedSeconds      float64 `json:"saved_seconds" help:"Processor time that decoded pixels saved."`
	Bytes             int64   `json:"bytes" help:"Room that decoded samples take."`
	Damaged           int64   `json:"damaged" help:"Stored samples that failed their check."`
	FromShared        int64   `json:"from_shared" help:"Decoded samples from other machines."`
	PreparedHits      int64   `json:"prepared_hits" help:"Samples answered from the prepared cache."`
	PreparedMade      int64   `json:"prepared_made" help:"Samples made that were fit for the prepared cache."`
	PreparedRandom    int64   `json:"prepared_random" help:"Random samples among those made and reused."`
	PreparedBytes     int64   `json:"prepared_bytes" help:"Room that prepared samples take."`
	TransferBytes     int64   `json:"transfer_bytes" help:"Bytes copied to the device."`
	TransferSeconds   float64 `json:"transfer_seconds" help:"Time in copies to the device."`
	PredictedRate     int64   `json:"predicted_rate" help:"Samples a second expected of the chosen split."`
	PredictedUncached int64   `json:"predicted_rate_uncached" help:"Samples a second expected of copies alone."`
}

func (c *DecodedCounters) totals() DecodedTotals {
	return DecodedTotals{
		Hits: c.Hits.Load(), Decodes: c.Decodes.Load(), DecodeSeconds: seconds(&c.DecodeTime),
		SavedSeconds: time.Duration(c.SavedTime.Load() - c.HitTime.Load()).Seconds(), Bytes: c.Kept[0].Load(),
		Damaged: int64(c.Damaged.Load()), FromShared: int64(c.FromShared.Load()),
		PreparedHits: c.PreparedHits.Load(), PreparedMade: c.PreparedMade.Load(),
		PreparedRandom: c.PreparedRandom.Load(), PreparedBytes: c.Kept[1].Load(),
		TransferBytes: c.TransferBytes.Load(), TransferSeconds: seconds(&c.TransferTime),
		PredictedRate: int64(c.Predicted.Load()), PredictedUncached: int64(c.Uncached.Load()),
	}
}

// since leaves sizes and predictions as they are.
func (t DecodedTotals) since(old DecodedTotals) DecodedTotals {
	t.Hits -= old.Hits
	t.Decodes -= old.Decodes
	t.DecodeSeconds -= old.DecodeSeconds
	t.SavedSeconds -= old.SavedSeconds
	t.Damaged -= old.Damaged
	t.FromShared -= old.FromShared
	t.PreparedHits -= old.PreparedHits
	t.PreparedMade -= old.PreparedMade
	t.PreparedRandom -= old.PreparedRandom
	t.TransferBytes -= old.TransferBytes
	t.TransferSeconds -= old.TransferSeconds
	return t
}
