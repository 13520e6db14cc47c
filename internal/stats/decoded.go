package stats

import (
	"time"

	"gofetch/internal/protocol"
)

// DecodedTotals are DecodedCounters as reports give them. docs/formats.md explains each key.
type DecodedTotals struct {
	Hits              int64   `json:"hits" help:"Images answered from decoded pixels."`
	Decodes           int64   `json:"decodes" help:"Images decoded."`
	DecodeSeconds     float64 `json:"decode_seconds" help:"Processor time in decoders."`
	SavedSeconds      float64 `json:"saved_seconds" help:"Processor time that decoded pixels saved."`
	StoreSeconds      float64 `json:"store_seconds" help:"Processor time to store samples, and to look for pixels in vain."`
	Bytes             int64   `json:"bytes" level:"true" help:"Room that decoded samples take."`
	Damaged           int64   `json:"damaged" help:"Stored samples that failed their check."`
	FromShared        int64   `json:"from_shared" help:"Decoded samples from other machines."`
	PreparedHits      int64   `json:"prepared_hits" help:"Samples answered from the prepared cache."`
	PreparedMade      int64   `json:"prepared_made" help:"Samples made that were fit for the prepared cache."`
	PreparedSeconds   float64 `json:"prepared_seconds" help:"Processor time to load those from the prepared cache."`
	PreparedRandom    int64   `json:"prepared_random" help:"Random samples among those made and reused."`
	PreparedBytes     int64   `json:"prepared_bytes" level:"true" help:"Room that prepared samples take."`
	TransferBytes     int64   `json:"transfer_bytes" help:"Bytes copied to the device."`
	TransferSeconds   float64 `json:"transfer_seconds" help:"Time in copies to the device."`
	PredictedRate     int64   `json:"predicted_rate" level:"true" help:"Samples a second expected of the chosen split."`
	PredictedUncached int64   `json:"predicted_rate_uncached" level:"true" help:"Samples a second expected of copies alone."`
}

// DecodingSaved is the processor time that decoded and prepared samples have saved, less what storing them took. A prepared one saves the mean time to make one.
func (t *Totals) DecodingSaved() float64 {
	d := &t.Decoded
	making := Ratio(t.SampleCPUSeconds-d.PreparedSeconds, float64(t.Samples-d.PreparedHits))
	return d.SavedSeconds - d.StoreSeconds + max(float64(d.PreparedHits)*making-d.PreparedSeconds, 0)
}

func decoded(c *protocol.DecodedCounters) DecodedTotals {
	return DecodedTotals{
		Hits: c.Hits.Load(), Decodes: c.Decodes.Load(), DecodeSeconds: seconds(&c.DecodeTime),
		SavedSeconds: time.Duration(c.SavedTime.Load() - c.HitTime.Load()).Seconds(), Bytes: c.Kept[0].Load(),
		StoreSeconds: seconds(&c.StoreTime) + seconds(&c.MissTime),
		Damaged:      int64(c.Damaged.Load()), FromShared: int64(c.FromShared.Load()),
		PreparedHits: c.PreparedHits.Load(), PreparedMade: c.PreparedMade.Load(), PreparedSeconds: seconds(&c.PreparedTime),
		PreparedRandom: c.PreparedRandom.Load(), PreparedBytes: c.Kept[1].Load(),
		TransferBytes: c.TransferBytes.Load(), TransferSeconds: seconds(&c.TransferTime),
		PredictedRate: int64(c.Predicted.Load()), PredictedUncached: int64(c.Uncached.Load()),
	}
}
