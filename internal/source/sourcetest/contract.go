// Package sourcetest is the contract that every source.Backend and every wrapper of one must keep, and a backend in memory.
package sourcetest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"gofetch/internal/source"
)

// Random returns so many random bytes.
func Random(size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Int()), byte(rand.Int()), byte(rand.Int()), byte(rand.Int())}).Read(data)
	return data
}

// Write makes a file of random bytes that is old enough to be copied, and returns them.
func Write(t testing.TB, path string, size int64) []byte {
	t.Helper()
	data := Random(size)
	WriteData(t, path, data)
	return data
}

// WriteData makes a file that is old enough to be copied.
func WriteData(t testing.TB, path string, data []byte) {
	t.Helper()
	// Each write gets a time of its own, however coarse the clock.
	then := time.Now().Add(-time.Hour - rand.N(1000*time.Hour))
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600), os.Chtimes(path, then, then)); err != nil {
		t.Fatal(err)
	}
}

// ReadAll reads a file in its lanes.
func ReadAll(ctx context.Context, b source.Backend, file *source.File) ([]byte, error) {
	first, err := b.Open(ctx, file)
	if err != nil {
		return nil, err
	}
	data := make([]byte, file.Stat.Size)
	return data, first.Lanes().Read(ctx, file.Stat.Size, func(ctx context.Context, lane *source.Lane) (err error) {
		reader := first
		if lane.Offset > 0 {
			if reader, err = b.Open(ctx, file); err != nil {
				return err
			}
		}
		defer func() { err = cmp.Or(err, reader.Finish()) }()
		stream, err := reader.Range(ctx, lane.Offset, lane.End-lane.Offset)
		if err != nil {
			return err
		}
		defer stream.Close()
		for offset, length := range lane.Stripes() {
			if _, err := io.ReadFull(stream, data[offset:offset+length]); err != nil {
				return err
			}
		}
		return nil
	})
}

// Subject is a backend to test, and the means to change what lies below its Root.
type Subject struct {
	source.Backend
	Root   string
	Put    func(t *testing.T, name string, data []byte)
	Remove func(name string)
}

// Showing returns a Subject whose root shows the files of a folder.
func Showing(b source.Backend, root, folder string) Subject {
	return Subject{
		Backend: b, Root: root,
		Put:    func(t *testing.T, name string, data []byte) { WriteData(t, filepath.Join(folder, name), data) },
		Remove: func(name string) { _ = os.Remove(filepath.Join(folder, name)) },
	}
}

func (s Subject) stat(t *testing.T, name string) (*source.File, error) {
	file, err := s.Stat(t.Context(), s.Root+"/"+name, func(source.Place) bool { return true })
	return &file, err
}

func (s Subject) put(t *testing.T, name string, size int64) (*source.File, []byte) {
	t.Helper()
	data := Random(size)
	s.Put(t, name, data)
	file, err := s.stat(t, name)
	if err != nil || file.Stat.Size != size || !file.Regular() || !file.Stable() {
		t.Fatalf("%s should have %d bytes: %+v, %v", name, size, file, err)
	}
	return file, data
}

// with calls use with a handle on a file.
func (s Subject) with(t *testing.T, file *source.File, use func(source.Reader)) {
	t.Helper()
	reader, err := s.Open(t.Context(), file)
	if err != nil {
		t.Fatal(err)
	}
	use(reader)
	_ = reader.Finish()
}

func readRange(ctx context.Context, reader source.Reader, offset, length int64) ([]byte, error) {
	stream, err := reader.Range(ctx, offset, length)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return io.ReadAll(stream)
}

func version(file *source.File) uint64 {
	current, _ := file.Version()
	return current
}

// Run tests a backend.
func Run(t *testing.T, s Subject) {
	t.Run("whole files", s.wholeFiles)
	t.Run("ranges", s.ranges)
	t.Run("a piece is refused once the file has changed", s.pieces)
	t.Run("a version lasts until the file changes, and then cannot be read", s.versions)
	t.Run("a deleted file does not exist", s.deleted)
	t.Run("a listing is whole, stops when told and can be resumed", s.listing)
}

func (s Subject) wholeFiles(t *testing.T) {
	first, _ := s.put(t, "first", 1)
	var stripe int64
	s.with(t, first, func(r source.Reader) { stripe = r.Lanes().Stripe })
	for name, size := range map[string]int64{"empty": 0, "a b+c%2F?#é": 1, "deep/stripe": stripe, "lanes": 2*stripe + 1} {
		file, want := s.put(t, name, size)
		if got, err := ReadAll(t.Context(), s, file); err != nil || !bytes.Equal(got, want) || file.Name == first.Name {
			t.Errorf("%s: %d bytes, %v", name, len(got), err)
		}
	}
}

func (s Subject) ranges(t *testing.T) {
	file, want := s.put(t, "ranges", 1000)
	s.with(t, file, func(reader source.Reader) {
		for _, r := range [][2]int64{{0, 1}, {0, 1000}, {999, 1}, {123, 456}, {5, 0}} {
			if got, err := readRange(t.Context(), reader, r[0], r[1]); err != nil || !bytes.Equal(got, want[r[0]:r[0]+r[1]]) {
				t.Errorf("%v: %d bytes, %v", r, len(got), err)
			}
		}
		ended, end := context.WithCancel(t.Context())
		end()
		if got, err := readRange(ended, reader, 0, 1000); len(got) > 0 || !errors.Is(err, context.Canceled) {
			t.Errorf("after the context has ended: %d bytes, %v", len(got), err)
		}
	})
}

func (s Subject) pieces(t *testing.T) {
	file, want := s.put(t, "pieces", 1000)
	s.with(t, file, func(reader source.Reader) {
		got := make([]byte, 100)
		if err := reader.Piece(t.Context(), got, 900); err != nil || !bytes.Equal(got, want[900:]) {
			t.Errorf("an unchanged file: %v", err)
		}
		s.put(t, "pieces", 1000)
		if err := reader.Piece(t.Context(), got, 0); !errors.Is(err, source.ErrChanging) {
			t.Errorf("a changed file: %v", err)
		}
	})
}

func (s Subject) versions(t *testing.T) {
	for _, size := range []int64{100, 50, 200} {
		old, _ := s.put(t, "changing", 100)
		if again, _ := s.stat(t, "changing"); version(again) != version(old) || again.Name != old.Name {
			t.Error("an unchanged file has another name or version")
		}
		if changed, _ := s.put(t, "changing", size); version(changed) == version(old) || changed.Name != old.Name {
			t.Error("a changed file has the same version, or another name")
		}
		if _, err := ReadAll(t.Context(), s, old); !errors.Is(err, source.ErrChanging) {
			t.Errorf("reading the old version of what has %d bytes now: %v", size, err)
		}
	}
}

func (s Subject) deleted(t *testing.T) {
	file, _ := s.put(t, "deleted", 10)
	s.Remove("deleted")
	_, statErr := s.stat(t, "deleted")
	if _, err := ReadAll(t.Context(), s, file); !errors.Is(err, fs.ErrNotExist) || !errors.Is(statErr, fs.ErrNotExist) {
		t.Errorf("read: %v; stat: %v", err, statErr)
	}
}

func (s Subject) listing(t *testing.T) {
	want, files := []string{"a b", "c", "d+e", "f"}, map[string]*source.File{}
	for _, name := range want {
		files[name], _ = s.put(t, "listed/"+name, 3)
	}
	s.put(t, "listed2/other", 3)
	list := func(after string, most int) (names []string) {
		err := s.List(t.Context(), s.Root+"/listed", after, func(e source.Entry) bool {
			if file := files[e.Name]; !e.Type.IsRegular() || file != nil && e.File != nil && (version(e.File) != version(file) || e.File.Name != file.Name) {
				t.Errorf("%+v differs from %+v", e, file)
			}
			names = append(names, e.Name)
			return len(names) < most
		})
		if err != nil {
			t.Fatal(err)
		}
		return names
	}
	all := list("", 100)
	if !slices.Equal(slices.Sorted(slices.Values(all)), want) {
		t.Fatalf("listed %q", all)
	}
	if start, rest := list("", 2), list(all[1], 100); !slices.Equal(start, all[:2]) || !slices.Equal(rest, all[2:]) {
		t.Errorf("%q began with %q and went on with %q", all, start, rest)
	}
}
