package engine

import (
	"context"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/samples"
	"gofetch/internal/source"
	"gofetch/internal/source/s3"
	"gofetch/internal/source/shared"
)

// lastWrites is how long a stopping engine goes on writing to the shared store. Its supervisor allows little more.
const lastWrites = 200 * time.Millisecond

// objects says where a remote file's bytes are to be read: through its mount or straight from its bucket,
// and by way of the shared store if there is one.
type objects struct {
	engine  *Engine
	folders *s3.Folders
	shared  *shared.Tier
}

func newObjects(e *Engine) *objects {
	return &objects{e, s3.NewFolders(e.settings, e.limits, e.note), shared.New(e.settings, e.limits, &e.board.Shared, e.note)}
}

// name returns the name under which the cache may have a file. One of a mounted bucket has the
// mount's name if it was fetched while the store failed.
func (o *objects) name(place source.Place) string {
	u, mapped := o.folders.URL(place.Real)
	if store := o.engine.cache.current(); !mapped || store != nil && store.Has(disk.KeyOf(place.Name)) {
		return place.Name
	}
	return u.String()
}

func (o *objects) find(ctx context.Context, f *source.File) (source.Object, error) {
	object, err := o.folders.Object(ctx, f)
	if err != nil {
		return object, err
	}
	return o.shared.File(f, object), nil
}

// samples returns where machines exchange decoded samples, or nil if they do not.
func (o *objects) samples() samples.Peers {
	if o.shared == nil || !o.engine.settings.Sharing.Decoded {
		return nil
	}
	return o.shared
}

// tend runs until the engine stops, which waits for it.
func (o *objects) tend(ctx context.Context) { o.shared.Run(ctx, lastWrites) }
