package idtrace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"gofetch/internal/ml/torchfile"
)

// MaxUnpackedBytes limits a .pt that has to be unpacked to a temporary file.
const MaxUnpackedBytes = 32 << 30

// readTorch reads Meta's (indices, offsets, lengths), or one tensor of ids. Input is source, buffered.
func readTorch(source io.Reader, input *bufio.Reader, options Options, b *builder) error {
	if options != (Options{}) {
		return errors.New("a .pt trace has no columns to choose from")
	}
	file, _ := source.(*os.File)
	size, err := sizeOf(file)
	if err != nil {
		// A zip archive is read from its end, which a stream does not allow.
		if file, err = os.CreateTemp("", "gofetch-trace-"); err != nil {
			return err
		}
		defer file.Close()
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
		if size, err = unpack(file, input); err != nil {
			return err
		}
	}
	root, err := torchfile.Read(file, size)
	if err != nil {
		return err
	}
	if ids, ok := root.(*torchfile.Tensor); ok && len(ids.Shape) == 1 {
		return eachNumber(ids, "ids", b, func(_ int, id number) error { return b.add(id) })
	}
	var tensors []*torchfile.Tensor
	items, _ := root.([]any)
	for _, item := range items {
		if tensor, ok := item.(*torchfile.Tensor); ok {
			tensors = append(tensors, tensor)
		}
	}
	if len(items) != 3 || len(tensors) != 3 || len(tensors[2].Shape) != 2 {
		return errors.New("a .pt trace must hold the tensors (indices, offsets, lengths), " +
			"with lengths as tables x batch, or one vector of ids")
	}
	return readBags(tensors[0], tensors[1], tensors[2], b)
}

func sizeOf(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0, os.ErrInvalid
	}
	return info.Size(), nil
}

func unpack(file *os.File, input *bufio.Reader) (int64, error) {
	// torch.save puts the pickle first. Looking for it refuses other archives before they fill the disk.
	const nameAt = 30
	head, _ := input.Peek(nameAt + 512)
	if head[0] != 'P' {
		return 0, torchfile.ErrLegacy
	}
	if !bytes.Contains(head, []byte("/data.pkl")) {
		return 0, errors.New("it is truncated, or a zip archive that is not from torch.save")
	}
	size, err := io.Copy(file, io.LimitReader(input, MaxUnpackedBytes+1))
	if size > MaxUnpackedBytes {
		err = fmt.Errorf("it unpacks to more than %d GiB", MaxUnpackedBytes>>30)
	}
	return size, err
}

func readBags(indices, offsets, lengths *torchfile.Tensor, b *builder) error {
	bags, batch := lengths.Len(), lengths.Shape[1]
	if offsets.Len() != bags+1 {
		return fmt.Errorf("lengths has %d bags, so offsets must have %d entries, not %d", bags, bags+1, offsets.Len())
	}
	var starts []uint32
	err := eachNumber(offsets, "offsets", b, func(_ int, start number) error {
		if start.negative || start.magnitude > uint64(indices.Len()) {
			return fmt.Errorf("%v is out of range for %d indices", start, indices.Len())
		}
		starts = append(starts, uint32(start.magnitude))
		return nil
	})
	if err != nil {
		return err
	}
	if starts[0] != 0 || int(starts[bags]) != indices.Len() || !slices.IsSorted(starts) {
		return fmt.Errorf("offsets must rise from 0 to the number of indices, %d", indices.Len())
	}
	err = eachNumber(lengths, "lengths", b, func(bag int, length number) error {
		if between := starts[bag+1] - starts[bag]; length != signed(int64(between)) {
			return fmt.Errorf("it is %v, but offsets gives that bag %d indices", length, between)
		}
		return nil
	})
	if err != nil {
		return err
	}
	b.trace.Bags = bags
	table := 0
	return eachNumber(indices, "indices", b, func(at int, row number) error {
		for at >= int(starts[(table+1)*batch]) {
			table++
		}
		return b.addRow(signed(int64(table)), row)
	})
}

func eachNumber(tensor *torchfile.Tensor, name string, b *builder, visit func(int, number) error) error {
	if tensor.Len() > MaxRequests {
		return fmt.Errorf("%s has more than %d entries", name, MaxRequests)
	}
	err := tensor.Stream(func(input io.Reader) error {
		values, err := newElements(input, tensor.DType.Kind, tensor.DType.Size, false)
		if err != nil {
			return err
		}
		defer values.noteRounding(b)
		for i := range tensor.Len() {
			value, err := values.next()
			if err == nil {
				err = visit(i, value)
			}
			if err != nil {
				return fmt.Errorf("entry %d: %w", i, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
