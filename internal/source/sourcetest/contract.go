// Package sourcetest is the contract that every kind of source must keep.
package sourcetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/source"
	"gofetch/internal/stage"
)

// Write makes a file of random bytes that is old enough to be copied, and returns them.
func Write(t testing.TB, path string, size int64) []byte {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Int()), byte(rand.Int()), byte(rand.Int()), byte(rand.Int())}).Read(data)
	// Each write gets a time of its own, however coarse the clock.
	then := time.Now().Add(-time.Hour - rand.N(1000*time.Hour))
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600), os.Chtimes(path, then, then)); err != nil {
		t.Fatal(err)
	}
	return data
}

// Cache returns an empty cache that lasts as long as the test.
func Cache(t testing.TB) *disk.Store {
	t.Helper()
	store, err := disk.Open(t.TempDir(), disk.Options{Budget: 1 << 30})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

// Fetch returns the contents of an object's copy in a fresh cache.
func Fetch(t testing.TB, object source.Object) ([]byte, error) {
	t.Helper()
	store := Cache(t)
	copied, err := stage.ToDisk(t.Context(), store, source.NewLimits(8, 0), object, stage.Placement{})
	if err != nil {
		if store.Usage().Bytes != 0 {
			t.Error("a failed fetch left a copy")
		}
		return nil, err
	}
	return os.ReadFile(store.Path(copied.Serial))
}

func readRange(ctx context.Context, object source.Object, offset, length int64) (data []byte, err error) {
	reader, err := object.Open(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := reader.Range(ctx, offset, length)
	if err == nil {
		data, err = io.ReadAll(stream)
		_ = stream.Close()
	}
	return data, errors.Join(err, reader.Finish())
}

// Run tests a source that shows the files of a folder.
func Run(t *testing.T, folder string, look func(name string) (source.Object, error)) {
	put := func(t *testing.T, name string, size int64) (source.Object, []byte) {
		data := Write(t, filepath.Join(folder, name), size)
		object, err := look(name)
		if err != nil || object.Size != size {
			t.Fatalf("%s has %d bytes of %d: %v", name, object.Size, size, err)
		}
		return object, data
	}
	t.Run("whole files", func(t *testing.T) {
		first, _ := put(t, "first", 1)
		for name, size := range map[string]int64{"empty": 0, "a b+c%2F?#é": 1, "deep/block": disk.BlockSize, "lanes": 2*first.Stripe + 1} {
			object, want := put(t, name, size)
			if got, err := Fetch(t, object); err != nil || !bytes.Equal(got, want) || object.Name == first.Name {
				t.Errorf("%s: %d bytes, %v", name, len(got), err)
			}
		}
	})
	t.Run("ranges", func(t *testing.T) {
		object, want := put(t, "ranges", 1000)
		for _, r := range [][2]int64{{0, 1}, {0, 1000}, {999, 1}, {123, 456}, {5, 0}} {
			if got, err := readRange(t.Context(), object, r[0], r[1]); err != nil || !bytes.Equal(got, want[r[0]:r[0]+r[1]]) {
				t.Errorf("%v: %d bytes, %v", r, len(got), err)
			}
		}
	})
	t.Run("a piece is refused once the file has changed", func(t *testing.T) {
		object, want := put(t, "pieces", 1000)
		reader, err := object.Open(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = reader.Finish() }()
		got := make([]byte, 100)
		if err := reader.Piece(t.Context(), got, 900); err != nil || !bytes.Equal(got, want[900:]) {
			t.Errorf("an unchanged file: %v", err)
		}
		put(t, "pieces", 1000)
		if err := reader.Piece(t.Context(), got, 0); !errors.Is(err, source.ErrChanging) {
			t.Errorf("a changed file: %v", err)
		}
	})
	t.Run("a version lasts until the file changes, and then cannot be read", func(t *testing.T) {
		for _, size := range []int64{100, 50, 200} {
			old, _ := put(t, "changing", 100)
			if again, _ := look("changing"); again.Version != old.Version || again.Name != old.Name {
				t.Error("an unchanged file has another name or version")
			}
			if changed, _ := put(t, "changing", size); changed.Version == old.Version || changed.Name != old.Name {
				t.Error("a changed file has the same version, or another name")
			}
			if _, err := Fetch(t, old); !errors.Is(err, source.ErrChanging) {
				t.Errorf("reading the old version of what has %d bytes now: %v", size, err)
			}
		}
	})
	t.Run("a deleted file does not exist", func(t *testing.T) {
		object, _ := put(t, "deleted", 10)
		_ = os.Remove(filepath.Join(folder, "deleted"))
		_, lookErr := look("deleted")
		if _, err := Fetch(t, object); !errors.Is(err, fs.ErrNotExist) || !errors.Is(lookErr, fs.ErrNotExist) {
			t.Errorf("reading: %v; looking: %v", err, lookErr)
		}
	})
}
