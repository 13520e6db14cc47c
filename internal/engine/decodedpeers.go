package engine

import (
	"context"
	"os"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/sample"
	"gofetch/internal/protocol"
)

const (
	errandLimit   = 4096
	errandRunners = 4
	// largestImage is the most that a job hashes, so no larger file has a decoded sample.
	largestImage = 64 << 20
	lookedLimit  = 1 << 21
	// fromPeers is the text of the event that the engine sends itself for a draft that it has written.
	fromPeers = "from peers"
)

// sampleStore carries decoded samples between machines. It holds one entry for each encoded file,
// by sample.ContentOf. That entry's own key says whether it is of use to this job's decoder.
type sampleStore interface {
	// GetSample returns nil and no error if there is none.
	GetSample(ctx context.Context, content [16]byte) ([]byte, error)
	PutSample(ctx context.Context, content [16]byte, entry []byte) error
}

func (d *decoded) runErrands(ctx context.Context) {
	for i := 0; d.peers != nil && i < errandRunners; i++ {
		go func() {
			for ctx.Err() == nil {
				select {
				case errand := <-d.errands:
					errand(ctx)
				case <-ctx.Done():
				}
			}
		}()
	}
}

// send drops an errand when too many are waiting, and the job then decodes for itself.
func (d *decoded) send(errand func(context.Context)) bool {
	select {
	case d.errands <- errand:
		return true
	default:
		return false
	}
}

func (d *decoded) tellPeers(key disk.Key) {
	if store := d.store; d.peers != nil {
		d.send(func(ctx context.Context) {
			if entry, header, err := store.ReadSample(key); err == nil && header.Kind == sample.Decoded {
				_ = d.peers.PutSample(ctx, header.Content, entry) // the shared tier counts its own failures
			}
		})
	}
}

// askPeers fetches, once, the sample of a file that the job is about to read. It is called with d.mu held.
func (d *decoded) askPeers(file protocol.Key, r *outcome) {
	if d.peers == nil || r.seen.Stat.Size > largestImage || !d.storing() || d.credit(sample.Decoded).Load() <= 0 {
		return
	}
	if d.looked == nil || len(d.looked) >= lookedLimit {
		d.looked = map[protocol.Key]struct{}{}
	}
	store, path := r.store, r.store.Path(r.verdict.Serial)
	if _, done := d.looked[file]; !done && d.send(func(ctx context.Context) { d.bring(ctx, store, path) }) {
		d.looked[file] = struct{}{}
	}
}

func (d *decoded) bring(ctx context.Context, store *disk.Store, path string) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return
	}
	content := sample.ContentOf(encoded)
	entry, _ := d.peers.GetSample(ctx, content) // a failure is a miss
	header, err := sample.Check(entry)
	// A prepared sample is unpickled, so none is ever taken from another machine.
	if err != nil || header.Kind != sample.Decoded || header.Content != content {
		return
	}
	key, charge, credit := disk.SampleKey(header.Key), disk.Charge(int64(len(entry))), d.credit(sample.Decoded)
	if store.Has(key) {
		return
	}
	if credit.Add(-charge) < 0 || store.WriteDraft(key, entry) != nil {
		credit.Add(charge)
		return
	}
	d.handle(&protocol.Event{A: int64(key.Low), B: int64(key.High), Text: fromPeers})
}
