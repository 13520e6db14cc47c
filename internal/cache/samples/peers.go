package samples

import (
	"context"
	"os"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/sample"
	"gofetch/internal/protocol"
)

const (
	taskLimit   = 4096
	taskRunners = 4
	// largestImage is the most that a job hashes, so no larger file has a decoded sample.
	largestImage = 64 << 20
	lookedLimit  = 1 << 21
	// fromPeers is the text of the event that the Keeper sends itself for a draft that it has written.
	fromPeers = "from peers"
)

// Peers carries decoded samples between machines. It holds one entry for each encoded file,
// by sample.ContentOf. That entry's own key says whether it is of use to this job's decoder.
type Peers interface {
	// GetSample returns nil and no error if there is none.
	GetSample(ctx context.Context, content [16]byte) ([]byte, error)
	PutSample(ctx context.Context, content [16]byte, entry []byte) error
}

func (k *Keeper) runTasks(ctx context.Context) {
	for i := 0; k.options.Peers != nil && i < taskRunners; i++ {
		go func() {
			for ctx.Err() == nil {
				select {
				case task := <-k.tasks:
					task(ctx)
				case <-ctx.Done():
				}
			}
		}()
	}
}

// send drops a task when too many are waiting, and the job then decodes for itself.
func (k *Keeper) send(task func(context.Context)) bool {
	select {
	case k.tasks <- task:
		return true
	default:
		return false
	}
}

func (k *Keeper) tellPeers(key disk.Key) {
	if store := k.store; k.options.Peers != nil {
		k.send(func(ctx context.Context) {
			if entry, header, err := store.ReadSample(key); err == nil && header.Kind == sample.Decoded {
				_ = k.options.Peers.PutSample(ctx, header.Content, entry) // the shared tier counts its own failures
			}
		})
	}
}

// askPeers fetches, once, the sample of a file that the job is about to read. It is called with k.mu held.
func (k *Keeper) askPeers(c Copy) {
	if k.options.Peers == nil || c.Size > largestImage || !k.storing() || k.credit(sample.Decoded).Load() <= 0 {
		return
	}
	if k.looked == nil || len(k.looked) >= lookedLimit {
		k.looked = map[protocol.Key]struct{}{}
	}
	store, file := k.options.Store(), k.board.KeyOf(c.Path)
	if store == nil {
		return
	}
	if _, done := k.looked[file]; !done && k.send(func(ctx context.Context) { k.bring(ctx, store, store.Path(c.Serial)) }) {
		k.looked[file] = struct{}{}
	}
}

func (k *Keeper) bring(ctx context.Context, store *disk.Store, path string) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return
	}
	content := sample.ContentOf(encoded)
	entry, _ := k.options.Peers.GetSample(ctx, content) // a failure is a miss
	header, err := sample.Check(entry)
	// A prepared sample is unpickled, so none is ever taken from another machine.
	if err != nil || header.Kind != sample.Decoded || header.Content != content {
		return
	}
	key, charge, credit := disk.SampleKey(header.Key), disk.Charge(int64(len(entry))), k.credit(sample.Decoded)
	if store.Has(key) {
		return
	}
	if credit.Add(-charge) < 0 || store.WriteDraft(key, entry) != nil {
		credit.Add(charge)
		return
	}
	k.Handle(&protocol.Event{A: int64(key.Low), B: int64(key.High), Text: fromPeers})
}
