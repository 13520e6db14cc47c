package nn

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"syscall"

	"gofetch/internal/ml/torchfile"
)

// File is a model file being read: a torch.save of
//
//	{"format": str, "version": int, "settings": {str: int}, "weights": state_dict}
//
// Its methods remember the first thing that is wrong and Close reports it, so that a model can be
// put together without a check after each layer. Nothing read may be used unless Close returns nil.
type File struct {
	source            *os.File
	settings, weights map[string]any
	err               error
}

// Open opens a model file of the given format and version.
func Open(path, format string, version int64) (*File, error) {
	source, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe must not make it wait
	if err != nil {
		return nil, fmt.Errorf("model: %w", err)
	}
	f := &File{source: source}
	if f.err = f.readIndex(format, version); f.err != nil {
		return nil, f.Close()
	}
	return f, nil
}

func (f *File) readIndex(format string, version int64) error {
	info, err := f.source.Stat()
	if err != nil {
		return err
	}
	root, err := torchfile.Read(f.source, info.Size())
	if err != nil {
		return err
	}
	top, _ := root.(map[string]any)
	f.settings, _ = top["settings"].(map[string]any)
	f.weights, _ = top["weights"].(map[string]any)
	foundFormat, _ := top["format"].(string)
	foundVersion, _ := top["version"].(int64)
	switch {
	case foundFormat == "":
		return errors.New("it was not written by `gofetch train`")
	case foundFormat != format:
		return fmt.Errorf("it is a %.40q model, and a %q model is needed", foundFormat, format)
	case foundVersion != version:
		return fmt.Errorf("its format is version %d, and this GoFetch reads version %d; train it again", foundVersion, version)
	}
	return nil
}

// Fail records a reason to refuse the file.
func (f *File) Fail(format string, args ...any) {
	if f.err == nil {
		f.err = fmt.Errorf(format, args...)
	}
}

// Sound reports whether all that has been read so far may be used.
func (f *File) Sound() bool { return f.err == nil }

// Close closes the file, and returns the first reason to refuse it.
func (f *File) Close() error {
	if err := errors.Join(f.err, f.source.Close()); err != nil {
		return fmt.Errorf("model %s: %w", f.source.Name(), err)
	}
	return nil
}

// Setting reads an integer from 1 to limit.
func (f *File) Setting(name string, limit int) int {
	value, _ := f.settings[name].(int64)
	if value < 1 || value > int64(limit) {
		f.Fail("setting %s must be an integer from 1 to %d", name, limit)
		return 1
	}
	return int(value)
}

// Tensor reads the weights of that name and shape, in row-major order.
func (f *File) Tensor(name string, shape ...int) []float32 {
	tensor, found := f.weights[name].(*torchfile.Tensor)
	switch {
	case !found:
		f.Fail("it has no weights named %s", name)
	case !slices.Equal(tensor.Shape, shape):
		f.Fail("%s has shape %v, not %v", name, tensor.Shape, shape)
	}
	if f.err != nil {
		return nil
	}
	values, err := tensor.Float32s()
	if err != nil {
		f.Fail("%s: %w", name, err)
	}
	if slices.ContainsFunc(values, func(v float32) bool { return math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) }) {
		f.Fail("%s holds a value that is not finite", name)
	}
	return values
}

// Bytes reads a vector of at most limit bytes.
func (f *File) Bytes(name string, limit int) (content []byte) {
	tensor, found := f.weights[name].(*torchfile.Tensor)
	if !found || tensor.DType != (torchfile.DType{Kind: 'u', Size: 1}) || tensor.Len() > limit {
		f.Fail("it has no %s of at most %d bytes", name, limit)
	}
	if f.err != nil {
		return nil
	}
	content = make([]byte, tensor.Len())
	if err := tensor.Stream(func(r io.Reader) error {
		_, err := io.ReadFull(r, content)
		return err
	}); err != nil {
		f.Fail("%s: %w", name, err)
	}
	return content
}

// Linear reads a torch.nn.Linear.
func (f *File) Linear(name string, in, out int) Linear {
	return f.linear(name+".weight", name+".bias", in, out)
}

// GRU reads the first layer of a torch.nn.GRU.
func (f *File) GRU(name string, in, hidden int) GRU {
	return GRU{
		Hidden:    hidden,
		input:     f.linear(name+".weight_ih_l0", name+".bias_ih_l0", in, 3*hidden),
		recurrent: f.linear(name+".weight_hh_l0", name+".bias_hh_l0", hidden, 3*hidden),
	}
}

func (f *File) linear(weight, bias string, in, out int) Linear {
	return Linear{In: in, Out: out, weight: f.Tensor(weight, out, in), bias: f.Tensor(bias, out)}
}
