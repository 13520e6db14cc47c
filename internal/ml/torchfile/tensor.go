package torchfile

import (
	"archive/zip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// DType is the type of a tensor's elements, which are little-endian.
type DType struct {
	Kind byte // as in NumPy: 'i', 'u', 'f' or 'b'; and 'g' for bfloat16
	Size int  // in bytes
}

var storageTypes = map[string]DType{
	"torch.LongStorage": {'i', 8}, "torch.IntStorage": {'i', 4}, "torch.ShortStorage": {'i', 2},
	"torch.CharStorage": {'i', 1}, "torch.ByteStorage": {'u', 1}, "torch.BoolStorage": {'b', 1},
	"torch.DoubleStorage": {'f', 8}, "torch.FloatStorage": {'f', 4}, "torch.HalfStorage": {'f', 2},
	"torch.BFloat16Storage": {'g', 2},
}

// Tensor is a tensor whose elements are still in the file.
type Tensor struct {
	DType DType
	Shape []int

	record     *zip.File
	offset     int
	length     int
	contiguous bool
}

type storage struct {
	dtype  DType
	record *zip.File
}

// Len is the number of elements.
func (t *Tensor) Len() int { return t.length }

// Stream gives read the elements' bytes in row-major order, and then checks the record's checksum.
func (t *Tensor) Stream(read func(io.Reader) error) error {
	if !t.contiguous {
		return errors.New("the tensor is a strided view; save tensor.contiguous() instead")
	}
	reader, err := open(t.record)
	if err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, reader, int64(t.offset*t.DType.Size)); err != nil {
		return fmt.Errorf("the tensor's bytes are damaged: %w", err)
	}
	if err := read(io.LimitReader(reader, int64(t.length*t.DType.Size))); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, reader); err != nil {
		return fmt.Errorf("the tensor's bytes are damaged: %w", err)
	}
	return nil
}

// Float32s reads a whole float32 tensor. Check its Shape first: it decides how much is allocated.
func (t *Tensor) Float32s() (values []float32, err error) {
	if t.DType != (DType{'f', 4}) {
		return nil, errors.New("the tensor is not float32")
	}
	err = t.Stream(func(r io.Reader) error {
		values = make([]float32, t.length)
		return binary.Read(r, binary.LittleEndian, values)
	})
	return values, err
}

// newStorage resolves a persistent id: ("storage", type, key, device, length).
func newStorage(id any, records map[string]*zip.File) (storage, error) {
	fields, _ := id.(tuple)
	if len(fields) != 5 {
		return storage{}, errors.New("a malformed reference to a storage")
	}
	name, _ := fields[1].(global)
	key, _ := fields[2].(string)
	dtype, known := storageTypes[string(name)]
	record := records["data/"+key]
	if !known || record == nil {
		return storage{}, fmt.Errorf("storage %.40q is missing from the archive", key)
	}
	return storage{dtype, record}, nil
}

// newTensor takes the arguments of torch._utils._rebuild_tensor_v2: storage, offset, shape, strides, ...
func newTensor(args tuple) (*Tensor, error) {
	malformed := errors.New("a malformed tensor")
	if len(args) < 4 {
		return nil, malformed
	}
	source, isStorage := args[0].(storage)
	offset, isOffset := args[1].(int64)
	shape, isShape := sizes(args[2])
	strides, isStrides := sizes(args[3])
	if !isStorage || !isOffset || !isShape || !isStrides || offset < 0 || len(shape) != len(strides) {
		return nil, malformed
	}
	t := &Tensor{DType: source.dtype, Shape: shape, record: source.record, contiguous: true}
	if slices.Contains(shape, 0) {
		return t, nil
	}
	room := int64(min(source.record.UncompressedSize64, 1<<62))/int64(source.dtype.Size) - offset
	t.offset, t.length = int(offset), 1
	for i, size := range slices.Backward(shape) {
		if int64(size) > room/int64(t.length) {
			return nil, fmt.Errorf("a tensor of shape %v is larger than its storage", shape)
		}
		t.contiguous = t.contiguous && (size == 1 || strides[i] == t.length)
		t.length *= size
	}
	if room < 1 {
		return nil, errors.New("a tensor starts beyond its storage")
	}
	return t, nil
}

func sizes(value any) ([]int, bool) {
	items, ok := value.(tuple)
	if !ok || len(items) > maxDimensions {
		return nil, false
	}
	result := make([]int, len(items))
	for i, item := range items {
		size, ok := item.(int64)
		if !ok || size < 0 {
			return nil, false
		}
		result[i] = int(size)
	}
	return result, true
}
