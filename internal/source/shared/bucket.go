package shared

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/source"
	"gofetch/internal/source/s3"
)

const (
	bucketChunk   = 8 << 20
	bucketTimeout = 5 * time.Second
)

// bucketStore keeps each entry as an object. Nothing expires there, so a lease is judged by its age on
// the store's own clock. A store that ignores conditional writes lets two nodes claim one key, which only wastes a read.
type bucketStore struct {
	client *s3.Client
	prefix config.S3URL
}

func dialBucket(settings config.Settings) (store, error) {
	client, err := s3.New(settings, s3.Retries{Attempts: 2, Silence: 2 * time.Second})
	if err != nil {
		return nil, err
	}
	return &bucketStore{client, settings.Sharing.Store.Bucket.Join(keyPrefix)}, nil
}

func (b *bucketStore) url(k key) config.S3URL {
	name := k.String()
	return b.prefix.Join(name[:2] + "/" + name[2:])
}

func (b *bucketStore) get(ctx context.Context, k key) ([]byte, error) {
	value, age, err := b.client.Get(ctx, b.url(k), int64(headerSize+sampleLimit))
	if errors.Is(err, s3.ErrNoObject) || string(value) == lease && age > leaseTime {
		return nil, nil
	}
	if errors.Is(err, source.ErrChanging) {
		return []byte(lease), nil // another node is writing it
	}
	return value, err
}

func (b *bucketStore) claim(ctx context.Context, k key) (bool, error) {
	err := b.client.Put(ctx, b.url(k), []byte(lease), true)
	if errors.Is(err, source.ErrChanging) {
		// The condition fails on a lease that has lapsed too.
		if value, err := b.get(ctx, k); value != nil || err != nil {
			return false, err
		}
		return true, b.renew(ctx, k)
	}
	return err == nil, explainWrite(err)
}

func (b *bucketStore) renew(ctx context.Context, k key) error { return b.put(ctx, k, []byte(lease)) }

func (b *bucketStore) put(ctx context.Context, k key, value []byte) error {
	if err := b.client.Put(ctx, b.url(k), value, false); !errors.Is(err, source.ErrChanging) {
		return explainWrite(err)
	}
	return nil // another node is writing the same bytes
}

// remove needs no success: a lease lapses, and so the right to delete is not needed.
func (b *bucketStore) remove(ctx context.Context, k key) error {
	_ = b.client.Remove(ctx, b.url(k))
	return nil
}

func explainWrite(err error) error {
	switch {
	case errors.Is(err, s3.ErrFull):
		return errFull
	case errors.Is(err, fs.ErrPermission):
		return refusal("refuses writes with these credentials, so only what it has is used")
	}
	return err
}

func (b *bucketStore) close() { b.client.Close() }
