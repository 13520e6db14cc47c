package torchfile

import (
	"bytes"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"gofetch/internal/ml/torchfile/torchtest"
)

// Files from the real torch.save are read in tests/embedding.

func read(file []byte) (any, error) { return Read(bytes.NewReader(file), int64(len(file))) }

var matrix = torchtest.Tensor{Shape: []int{2, 2}, Values: []float32{1, 2, 3, 4.5}}

func TestPlainDataAndTensorsAreRead(t *testing.T) {
	root, err := read(torchtest.Save([]any{map[string]any{"a": -3, "b": []any{"x"}}, matrix}))
	if err != nil {
		t.Fatal(err)
	}
	items := root.([]any)
	if want := (map[string]any{"a": int64(-3), "b": []any{"x"}}); !reflect.DeepEqual(items[0], want) {
		t.Errorf("got %v", items[0])
	}
	if values, err := items[1].(*Tensor).Float32s(); err != nil || !slices.Equal(values, matrix.Values.([]float32)) {
		t.Errorf("got %v, %v", values, err)
	}
}

var badPickles = map[string]string{
	"cbuiltins\nprint\n)R.":                 `asks for "builtins.print"`,
	"\x8c\x08builtins\x8c\x05print\x93.":    `asks for "builtins.print"`,
	"(ibuiltins\nprint\n.":                  "opcode",
	"X\xff\xff\xff\xffa.":                   "ends too soon",
	"K\x01":                                 "ends too soon",
	"h\x05.":                                "malformed",
	"t.":                                    "malformed",
	"]q\x00h\x00a.":                         "nested more than",
	"N" + strings.Repeat("\x85", 1e5) + ".": "nested more than",
	strings.Repeat("(", 1e5):                "nested more than",
	"Nq\x00" + strings.Repeat("h\x00\x86q\x00", 30) + ".": "more than 1048576 values",
	strings.Repeat("N", MaxPickleBytes+1):                 "over the limit",
}

func TestBadPicklesAreRefused(t *testing.T) {
	for pickle, want := range badPickles {
		if _, err := read(torchtest.Archive(pickle)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", pickle, err, want)
		}
	}
}

func TestATensorCannotClaimMoreThanItsStorage(t *testing.T) {
	for _, shape := range [][]int{{5}, {1 << 32, 1 << 32}, {1 << 62}} {
		_, err := read(torchtest.Save(torchtest.Tensor{Shape: shape, Values: matrix.Values}))
		if err == nil || !strings.Contains(err.Error(), "larger than its storage") {
			t.Errorf("%v: %v", shape, err)
		}
	}
}

func TestDamageIsNoticed(t *testing.T) {
	file := torchtest.Save(matrix)
	for length := range file {
		if _, err := read(file[:length]); err == nil {
			t.Fatalf("the first %d bytes passed for a whole file", length)
		}
	}
	root, err := read(bytes.Replace(file, []byte("\x00\x00\x90\x40"), []byte("\x00\x00\x91\x40"), 1))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := root.(*Tensor).Float32s(); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a changed element gave %v", err)
	}
}

func streamAll(t *testing.T, value any, fileSize int) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			streamAll(t, item, fileSize)
		}
	case *Tensor:
		var n int64
		err := value.Stream(func(r io.Reader) (err error) { n, err = io.Copy(io.Discard, r); return err })
		if err == nil && (int(n) != value.Len()*value.DType.Size || int(n) > fileSize) {
			t.Fatalf("%d bytes for %+v", n, value)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(torchtest.Save([]any{matrix, 1}))
	f.Fuzz(func(t *testing.T, file []byte) {
		root, _ := read(file)
		streamAll(t, root, len(file))
	})
}

// FuzzPickle gets past the archive's checksums, which stop most of FuzzRead's inputs.
func FuzzPickle(f *testing.F) {
	file := torchtest.Save([]any{matrix, map[string]any{"a": 1}})
	f.Add(string(file[bytes.Index(file, []byte("\x80\x02")):bytes.Index(file, []byte("PK\x07\x08"))]))
	for pickle := range badPickles {
		if len(pickle) < 100 {
			f.Add(pickle)
		}
	}
	f.Fuzz(func(t *testing.T, pickle string) {
		root, _ := read(torchtest.Archive(pickle, make([]byte, 16)))
		streamAll(t, root, 16)
	})
}
