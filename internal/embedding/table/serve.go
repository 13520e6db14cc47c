package table

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"unsafe"
)

// Protocol is the version of the exchange with python/gofetch/embedding/_server.py. All numbers
// are int64 in the machine's byte order.
//
//	request  len(indices), len(upcoming), known; indices; upcoming
//	reply    0, len(Slots), len(Missing), len(KeepTo), len(AheadTo), Prefetched, Wasted;
//	         Local, Slots, Missing, KeepFrom, KeepTo, Ahead, AheadTo; with a file, the missing rows' bytes
//	refusal  the length of a message, and six zeros; the message
//
// An index out of range gets a refusal, and serving goes on. Any other error ends it.
const Protocol = 1

// MaxIndices limits the indices of one batch, and the upcoming ones sent with it.
const MaxIndices = 1 << 26

// Serve answers requests until they end. File is nil for a table in the client's memory.
//
// Rows are read ahead after the reply has gone, which is while the client computes; the next
// request waits for them. Overlapping the two as well would need locks around the ring, and gains
// nothing while the disk is what both wait for.
func Serve(requests io.Reader, replies io.Writer, planner *Planner, file *File) error {
	in, out := bufio.NewReaderSize(requests, 1<<16), bufio.NewWriterSize(replies, 1<<16)
	var indices []int64
	for {
		var header struct{ Indices, Upcoming, Known uint64 }
		if err := binary.Read(in, binary.NativeEndian, &header); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if max(header.Indices, header.Upcoming) > MaxIndices {
			return fmt.Errorf("a batch has more than %d indices", MaxIndices)
		}
		var err error
		if indices, err = readIndices(in, indices[:0], int(header.Indices+header.Upcoming)); err != nil {
			return err
		}
		plan, err := planner.Lookup(indices[:header.Indices], indices[header.Indices:], header.Known != 0)
		if err != nil {
			err = refuse(out, err)
		} else {
			err = reply(out, plan, file)
		}
		if err != nil {
			return err
		}
	}
}

// readIndices takes memory as the indices come, and not on the header's word.
func readIndices(in io.Reader, indices []int64, length int) ([]int64, error) {
	for len(indices) < length {
		have := len(indices)
		more := min(length-have, max(have, 1<<13))
		indices = slices.Grow(indices, more)[:have+more]
		if _, err := io.ReadFull(in, bytesOf(indices[have:])); err != nil {
			return nil, err
		}
	}
	return indices, nil
}

// Writes to a bufio.Writer go unchecked here: Flush reports their error.

func refuse(out *bufio.Writer, reason error) error {
	_, _ = out.Write(bytesOf([]int64{int64(len(reason.Error())), 6: 0}))
	_, _ = out.WriteString(reason.Error())
	return out.Flush()
}

func reply(out *bufio.Writer, plan *Plan, file *File) error {
	counts := []int64{
		0, int64(len(plan.Slots)), int64(len(plan.Missing)), int64(len(plan.KeepTo)), int64(len(plan.AheadTo)),
		int64(plan.Prefetched), int64(plan.Wasted),
	}
	for _, list := range [][]int64{counts, plan.Local, plan.Slots, plan.Missing, plan.KeepFrom, plan.KeepTo, plan.Ahead, plan.AheadTo} {
		_, _ = out.Write(bytesOf(list))
	}
	if file == nil {
		return out.Flush()
	}
	if err := file.Missing(plan, out); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return file.Ahead(plan)
}

func bytesOf(list []int64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), 8*len(list))
}
