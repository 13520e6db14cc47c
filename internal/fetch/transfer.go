package fetch

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/source"
	"gofetch/internal/source/s3"
)

// copyWriter takes whole blocks, or the last part, in any order.
type copyWriter interface {
	WriteAt(data []byte, offset int64) error
}

// transfer reads one file, or a run of its chunks, from its source into a copy.
type transfer struct {
	route
	// It reads size bytes from base, from which all other offsets count. Only a part may be of a database.
	base, size int64
	part       bool
	// yield, unless nil, keeps it below the job's own reads.
	yield *source.Yield

	folders  *s3.Folders
	progress func(bytes int64)

	// head is the first lane's handle, if it has been opened early and holds the file's first block.
	head          *handle
	read, relayed atomic.Int64
}

// sourceBytes leaves out what the shared store gave in the source's place.
func (x *transfer) sourceBytes() int64 { return max(x.read.Load()-x.relayed.Load(), 0) }

// handle is one lane's way to the file. It only ever moves forward.
type handle struct {
	reader source.Reader
	stream io.ReadCloser // nil until the first read
	end    int64         // of the stream
	buffer []byte
	// unwritten is the part of the buffer that readHead has filled.
	unwritten []byte
	// writing is the time that the cache's disk took for the latest stripe.
	writing time.Duration
}

// Buffers hold a block, or for a file with many stripes, one of those: a request costs a round trip and processor time.
var (
	blocks  = sync.Pool{New: func() any { return new([disk.BlockSize]byte) }}
	stripes = sync.Pool{New: func() any { return new([source.FileStripe]byte) }}
)

// ownBuffer is the size up to which a file gets a buffer of its own, so that hundreds in flight take little memory.
const ownBuffer = 32 << 10

func (x *transfer) open(ctx context.Context) (handle, error) {
	if x.direct && x.folders.Resting() {
		return handle{}, errStoreFailed
	}
	reader, err := x.backend.Open(ctx, x.file)
	switch {
	case err != nil:
		return handle{}, err
	case x.size <= ownBuffer:
		return handle{reader: reader, buffer: make([]byte, x.size)}, nil
	case x.size >= leastChunk:
		return handle{reader: reader, buffer: stripes.Get().(*[source.FileStripe]byte)[:]}, nil
	}
	return handle{reader: reader, buffer: blocks.Get().(*[disk.BlockSize]byte)[:]}, nil
}

// finish closes a handle, and fails if the file has changed.
func (x *transfer) finish(h *handle) error {
	if h.stream != nil {
		_ = h.stream.Close()
	}
	if relay, ok := h.reader.(source.Relay); ok {
		x.relayed.Add(relay.Relayed())
	}
	switch len(h.buffer) {
	case disk.BlockSize:
		blocks.Put((*[disk.BlockSize]byte)(h.buffer))
	case source.FileStripe:
		stripes.Put((*[source.FileStripe]byte)(h.buffer))
	}
	return h.reader.Finish()
}

// next returns blocks from an offset, which follows the handle's last, up to a limit. If it needs a new stream, that runs to end.
func (x *transfer) next(ctx context.Context, h *handle, offset, limit, end int64) (block []byte, err error) {
	if block, h.unwritten = h.unwritten, nil; block != nil {
		return block, nil
	}
	if h.stream != nil && offset == h.end {
		_ = h.stream.Close()
		h.stream = nil
	}
	if h.stream == nil {
		if h.stream, err = h.reader.Range(ctx, x.base+offset, end-offset); err != nil {
			return nil, err
		}
		h.end = end
	}
	block = h.buffer[:min(int64(len(h.buffer)), limit-offset)]
	if _, err := io.ReadFull(h.stream, block); err != nil {
		return nil, err
	}
	x.read.Add(int64(len(block)))
	x.progress(int64(len(block)))
	if offset == 0 && !x.part {
		err = databaseKind(block)
	}
	return block, err
}

// readHead reads the first block before there is a copy to write it to. The first lane then goes on with the same handle.
func (x *transfer) readHead(ctx context.Context) error {
	h, err := x.open(ctx)
	if err != nil {
		return err
	}
	x.head = &h
	h.unwritten, err = x.next(ctx, &h, 0, min(x.size, disk.BlockSize), min(x.size, h.reader.Lanes().Stripe))
	return err
}

func (x *transfer) dropHead() {
	if x.head != nil {
		_ = x.finish(x.head) // nothing of it is kept
		x.head = nil
	}
}

// fill reads the file into a copy, with a handle for each lane.
func (x *transfer) fill(ctx context.Context, writer copyWriter) (err error) {
	var first handle
	if x.head != nil {
		first, x.head = *x.head, nil
	} else if first, err = x.open(ctx); err != nil {
		return err
	}
	size := x.size
	if size <= source.FileStripe {
		return cmp.Or(x.run(ctx, &first, writer, 0, size, size), x.finish(&first))
	}
	return x.fillInLanes(ctx, first, writer)
}

func (x *transfer) fillInLanes(ctx context.Context, first handle, writer copyWriter) error {
	lanes := first.reader.Lanes()
	if x.yield != nil {
		lanes.Meter, lanes.Most = nil, int64(yieldingLanes(x.file))
	}
	return lanes.Read(ctx, x.size, func(ctx context.Context, lane *source.Lane) (err error) {
		h := first
		if lane.Offset > 0 {
			if h, err = x.open(ctx); err != nil {
				return err
			}
		}
		for offset, length := range lane.Stripes() {
			run := func() (time.Duration, error) {
				h.writing = 0
				err := x.run(ctx, &h, writer, offset, offset+length, lane.End)
				return h.writing, err
			}
			if x.yield == nil {
				_, err = run()
			} else {
				// A stream's first read waits for it to begin.
				err = x.yield.Read(ctx, length == lanes.Stripe && (h.stream != nil || lanes.Most > 1), run)
			}
			if err != nil {
				break
			}
		}
		return cmp.Or(err, x.finish(&h))
	})
}

// run copies the blocks from offset to end, of a lane that ends at laneEnd.
func (x *transfer) run(ctx context.Context, h *handle, writer copyWriter, offset, end, laneEnd int64) error {
	for offset < end {
		if err := ctx.Err(); err != nil {
			return err
		}
		block, err := x.next(ctx, h, offset, end, laneEnd)
		if err != nil {
			return err
		}
		began := time.Now()
		if err := writer.WriteAt(block, offset); err != nil {
			return onDisk(err)
		}
		h.writing += time.Since(began)
		offset += int64(len(block))
	}
	return nil
}

// mayBeDatabase judges by size. SQLite's and LMDB's files are whole pages, but for an LMDB that is as large as its map.
// One that fits a block is not worth a look beforehand, which would be lost if another fetch then took the room.
func mayBeDatabase(size int64) bool { return size > disk.BlockSize && size%512 == 0 || size >= 64<<20 }

// databaseKind knows SQLite and LMDB by their first bytes, and returns nil for any other file. Both take their locks
// where a copy's reader would not see a writer: SQLite also in side files, LMDB only there.
func databaseKind(start []byte) error {
	lmdbMagic := []byte{0xde, 0xc0, 0xef, 0xbe}
	switch {
	case bytes.HasPrefix(start, []byte("SQLite format 3\x00")):
		return ErrDatabase
	case len(start) >= 32 && (bytes.Equal(start[16:20], lmdbMagic) || bytes.Equal(start[24:28], lmdbMagic)):
		return errLMDB
	}
	return nil
}
