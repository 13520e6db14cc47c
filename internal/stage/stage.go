// Package stage moves one file up a tier: from its source to the disk, or into memory.
// The engine and `gofetch warm` both work through it.
package stage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/pagecache"
	"gofetch/internal/source"
)

// ErrDatabase means that the file is one that its readers lock and its writers change in place.
var ErrDatabase = errors.New("the file is a database")

// DiskError is a failure of the cache's disk, as opposed to the source's.
type DiskError struct{ error }

func (e DiskError) Unwrap() error { return e.error }

func onDisk(err error) error {
	if err == nil || errors.Is(err, disk.ErrBusy) || errors.Is(err, disk.ErrFull) || errors.Is(err, disk.ErrTooLarge) {
		return err
	}
	return DiskError{err}
}

// Placement says how a copy is to be kept.
type Placement struct {
	Dataset disk.Dataset
	Need    disk.Need
	Pin     bool
	// Progress, if set, is called with each number of bytes read from the source, from several goroutines.
	Progress func(bytes int64)
}

// Copy is a leased copy.
type Copy struct {
	disk.Lease
	// Fetched says that this call read the source. Waited says that it waited for another's fetch.
	Fetched, Waited bool
	// Relayed is how many of the fetched bytes came from the shared store in the source's place.
	Relayed int64
}

// ToDisk returns the copy of an object, and fetches it unless the cache has it or another engine is fetching it.
func ToDisk(ctx context.Context, store *disk.Store, limits *source.Limits, object source.Object, p Placement) (Copy, error) {
	copied, err := toDisk(ctx, store, limits, object, p)
	if object.Fallback != nil && ctx.Err() == nil && ofSource(err) {
		return toDisk(ctx, store, limits, object.Fallback(err), p)
	}
	return copied, err
}

func ofSource(err error) bool {
	return err != nil && !errors.As(err, &DiskError{}) &&
		!errors.Is(err, ErrDatabase) && !errors.Is(err, disk.ErrFull) && !errors.Is(err, disk.ErrTooLarge)
}

// Request returns what to ask the cache for an object.
func (p Placement) Request(object source.Object) disk.Request {
	return disk.Request{Key: disk.KeyOf(object.Name), Version: object.Version, Untagged: object.Untagged, Size: object.Size, Dataset: p.Dataset, Need: p.Need, Pin: p.Pin}
}

func toDisk(ctx context.Context, store *disk.Store, limits *source.Limits, object source.Object, p Placement) (Copy, error) {
	request := p.Request(object)
	var result Copy
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		lease, writer, err := store.Acquire(request)
		if p.Progress != nil && !result.Waited && (writer != nil || errors.Is(err, disk.ErrBusy)) {
			p.Progress(0)
		}
		if err = onDisk(err); writer != nil {
			if result.Relayed, err = fill(ctx, writer, limits, object, p.Progress); err != nil {
				writer.Abandon()
			} else {
				err = onDisk(writer.Commit())
			}
		}
		if !errors.Is(err, disk.ErrBusy) {
			result.Lease, result.Fetched = lease, writer != nil
			return result, err
		}
		result.Waited = true
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return Copy{}, ctx.Err()
		}
	}
}

func fill(ctx context.Context, writer *disk.Writer, limits *source.Limits, object source.Object, progress func(int64)) (relayed int64, err error) {
	var reader source.Reader
	err = limits.Request(ctx, func() (err error) {
		reader, err = object.Open(ctx)
		return err
	})
	if err != nil {
		return 0, err
	}
	relay, relays := reader.(source.Relay)
	err = limits.InLanes(ctx, object.Size, object.Stripe, func(ctx context.Context, offset, length int64) error {
		if length == 0 {
			return nil
		}
		stream, err := reader.Range(ctx, offset, length)
		if err != nil {
			return err
		}
		defer stream.Close()
		buffer, giveBack := borrow(length)
		defer giveBack()
		for end := offset + length; offset < end; offset += int64(len(buffer)) {
			block := buffer[:min(int64(len(buffer)), end-offset)]
			if !relays {
				if err := limits.Spend(ctx, int64(len(block))); err != nil {
					return err
				}
			}
			if _, err := io.ReadFull(stream, block); err != nil {
				return err
			}
			if offset == 0 && isDatabase(block) {
				return ErrDatabase
			}
			if err := writer.WriteAt(block, offset); err != nil {
				return onDisk(err)
			}
			if progress != nil {
				progress(int64(len(block)))
			}
		}
		return nil
	})
	if relays {
		relayed = relay.Relayed()
	}
	return relayed, cmp.Or(err, reader.Finish())
}

// isDatabase knows SQLite and LMDB by their first bytes. Both take their locks where a copy's
// reader would not see a writer: SQLite also in side files, LMDB only there.
func isDatabase(start []byte) bool {
	lmdbMagic := []byte{0xde, 0xc0, 0xef, 0xbe}
	return bytes.HasPrefix(start, []byte("SQLite format 3\x00")) ||
		len(start) >= 32 && (bytes.Equal(start[16:20], lmdbMagic) || bytes.Equal(start[24:28], lmdbMagic))
}

var blocks = sync.Pool{New: func() any { return new([disk.BlockSize]byte) }}

// borrow gives small files buffers of their own, so that hundreds in flight take little memory.
func borrow(length int64) (buffer []byte, giveBack func()) {
	if length <= 32<<10 {
		return make([]byte, length), func() {}
	}
	block := blocks.Get().(*[disk.BlockSize]byte)
	return block[:], func() { blocks.Put(block) }
}

// Range is a part of an open file to load into memory.
type Range struct {
	FD             int
	Offset, Length int64
	// Remote says that the file is on a mount where only real reads are sure to load it.
	Remote bool
	// Progress, if set, is called with each number of bytes that had to be loaded, from several goroutines.
	Progress func(bytes int64)
}

// ToMemory loads what is missing of a range into the page cache.
func ToMemory(ctx context.Context, limits *source.Limits, r Range) error {
	return limits.InLanes(ctx, r.Length, source.FileStripe, func(ctx context.Context, offset, length int64) error {
		for at, end := r.Offset+offset, r.Offset+offset+length; at < end; at += pagecache.Step {
			step := min(pagecache.Step, end-at)
			if r.Length > pagecache.Step && pagecache.Resident(r.FD, at+step-1) && pagecache.Resident(r.FD, at) {
				continue
			}
			if err := limits.Spend(ctx, step); err != nil {
				return err
			}
			if err := pagecache.Load(r.FD, at, step, !r.Remote); err != nil {
				return err
			}
			if r.Progress != nil {
				r.Progress(step)
			}
		}
		return nil
	})
}
