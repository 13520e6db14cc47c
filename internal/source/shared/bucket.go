package shared

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/source"
	"gofetch/internal/source/s3"
)

const (
	bucketChunk   = 8 << 20
	bucketTimeout = 5 * time.Second
	// writeGap is how long R2 and Google Cloud Storage want between two writes to one key.
	writeGap      = time.Second
	writeAttempts = 3

	errThrottled refusal = "limits the rate of writes, so some of what was read is not kept"
)

// bucketStore keeps each entry as an object. Nothing expires there, so a lease is judged by its age on
// the store's own clock. Without conditional writes two nodes may claim one key, which only wastes a read.
//
// A lease lies at its entry's key, which takes the fewest requests and leaves nothing behind. In a store that
// limits writes to one key, or has no conditional write, it gets a key of its own and the entry's is written once.
type bucketStore struct {
	client *s3.Client
	prefix config.S3URL

	// Both are learnt from the store's answers.
	leasesApart, unconditional atomic.Bool
}

func dialBucket(settings config.Settings) (store, error) {
	client, err := s3.New(settings, s3.Retries{Attempts: 2, Silence: 2 * time.Second})
	if err != nil {
		return nil, err
	}
	return &bucketStore{client: client, prefix: settings.Sharing.Store.Bucket.Join(keyPrefix)}, nil
}

func (b *bucketStore) url(k key) config.S3URL {
	name := k.String()
	return b.prefix.Join(name[:2] + "/" + name[2:])
}

func (b *bucketStore) leaseURL(k key) config.S3URL {
	if b.leasesApart.Load() {
		return b.prefix.Join("leases/" + k.String())
	}
	return b.url(k)
}

func (b *bucketStore) get(ctx context.Context, k key) ([]byte, error) {
	value, _, err := b.read(ctx, b.url(k), headerSize+sampleLimit)
	return value, err
}

// read returns up to limit bytes of an object, or nil if there is none or it is a lease that has lapsed.
func (b *bucketStore) read(ctx context.Context, u config.S3URL, limit int) (value []byte, lapsed bool, err error) {
	value, age, err := b.client.Get(ctx, u, int64(limit))
	switch {
	case errors.Is(err, s3.ErrNoObject):
		return nil, false, nil
	case errors.Is(err, source.ErrChanging):
		return []byte(lease), false, nil // another node is writing it
	case string(value) == lease && age > leaseTime:
		return nil, true, nil
	}
	return value, false, err
}

// write puts an object, and learns from a refusal where leases must go.
func (b *bucketStore) write(ctx context.Context, u config.S3URL, value []byte, ifAbsent bool) error {
	err := b.client.Put(ctx, u, value, ifAbsent)
	switch {
	case errors.Is(err, s3.ErrTooOften):
		b.leasesApart.Store(true)
	case errors.Is(err, s3.ErrNotImplemented) && ifAbsent:
		b.leasesApart.Store(true)
		b.unconditional.Store(true)
	}
	return err
}

func (b *bucketStore) claim(ctx context.Context, k key) (bool, error) {
	ifAbsent := !b.unconditional.Load()
	u := b.leaseURL(k)
	if u != b.url(k) { // get has not looked there
		held, lapsed, err := b.read(ctx, u, headerSize)
		if held != nil || err != nil {
			return false, err
		}
		ifAbsent = ifAbsent && !lapsed
	}
	err := b.write(ctx, u, []byte(lease), ifAbsent)
	switch {
	case errors.Is(err, s3.ErrNotImplemented) && ifAbsent:
		return b.claim(ctx, k)
	case errors.Is(err, source.ErrChanging) || errors.Is(err, s3.ErrTooOften):
		// Another node was first, unless its lease has lapsed or the store throttles every write.
		held, lapsed, err := b.read(ctx, u, headerSize)
		if held != nil || err != nil {
			return false, err
		}
		if lapsed {
			return true, b.renew(ctx, k)
		}
		return true, nil
	}
	return err == nil, explainWrite(err)
}

// renew may miss a turn, since a lease lasts for three.
func (b *bucketStore) renew(ctx context.Context, k key) error {
	err := b.write(ctx, b.leaseURL(k), []byte(lease), false)
	if errors.Is(err, source.ErrChanging) || errors.Is(err, s3.ErrTooOften) {
		return nil
	}
	return explainWrite(err)
}

func (b *bucketStore) put(ctx context.Context, k key, value []byte) error {
	err := b.write(ctx, b.url(k), value, false)
	for attempt := 1; errors.Is(err, s3.ErrTooOften); attempt++ {
		// The checksum tells whether the write just before was another node's, of this very entry.
		if there, _, _ := b.read(ctx, b.url(k), headerSize); len(there) == headerSize && bytes.HasPrefix(value, there) {
			return nil
		}
		if attempt == writeAttempts {
			return errThrottled
		}
		pause(ctx, writeGap+rand.N(writeGap/4))
		if err = b.write(ctx, b.url(k), value, false); err != nil && ctx.Err() != nil {
			return errThrottled // the time went on waiting, not on a silent store
		}
	}
	if errors.Is(err, source.ErrChanging) {
		return nil // another node is writing the same bytes
	}
	return explainWrite(err)
}

// remove needs no success: a lease lapses, and so the right to delete is not needed.
func (b *bucketStore) remove(ctx context.Context, k key) error {
	_ = b.client.Remove(ctx, b.leaseURL(k))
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
