// Package torchtest writes files as torch.save does, for tests that run without PyTorch.
package torchtest

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// Tensor is a contiguous tensor. Values is a []int32, []int64 or []float32.
type Tensor struct {
	Shape  []int
	Values any
}

// Save encodes a value made of int, string, []any, map[string]any and Tensor.
func Save(value any) []byte {
	p := &pickler{}
	p.WriteString("\x80\x02")
	p.value(value)
	return Archive(p.String()+".", p.storages...)
}

// Archive packs a pickle, and the storages named "0", "1" and so on.
func Archive(pickle string, storages ...[]byte) []byte {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	add := func(name string, content []byte) {
		record, _ := archive.CreateHeader(&zip.FileHeader{Name: "test/" + name})
		_, _ = record.Write(content)
	}
	add("data.pkl", []byte(pickle))
	for i, content := range storages {
		add(fmt.Sprint("data/", i), content)
	}
	_ = archive.Close()
	return file.Bytes()
}

type pickler struct {
	bytes.Buffer
	storages [][]byte
}

type raw string

func (p *pickler) value(value any) {
	switch value := value.(type) {
	case raw:
		p.WriteString(string(value))
	case int:
		p.Write(binary.LittleEndian.AppendUint64([]byte("\x8a\x08"), uint64(value)))
	case string:
		p.Write(append(binary.LittleEndian.AppendUint32([]byte("X"), uint32(len(value))), value...))
	case []any:
		p.values(raw("("))
		p.values(value...)
		p.values(raw("t"))
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			defer p.values(key, value[key], raw("s"))
		}
		p.values(raw("}"))
	case Tensor:
		p.tensor(value)
	default:
		panic(fmt.Sprintf("torchtest cannot save a %T", value))
	}
}

func (p *pickler) values(values ...any) {
	for _, value := range values {
		p.value(value)
	}
}

func (p *pickler) tensor(t Tensor) {
	kind := map[string]string{"[]int32": "Int", "[]int64": "Long", "[]float32": "Float"}[fmt.Sprintf("%T", t.Values)]
	shape, strides, length := make([]any, len(t.Shape)), make([]any, len(t.Shape)), 1
	for i, size := range slices.Backward(t.Shape) {
		shape[i], strides[i], length = size, length, length*size
	}
	storage := []any{"storage", raw("ctorch\n" + kind + "Storage\n"), fmt.Sprint(len(p.storages)), "cpu", length}
	content, _ := binary.Append(nil, binary.LittleEndian, t.Values)
	p.storages = append(p.storages, content)
	p.values(raw("ctorch._utils\n_rebuild_tensor_v2\n("), storage, raw("Q"), 0, shape, strides, raw("tR"))
}
