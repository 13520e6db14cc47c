package stage_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/pagecache"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
	"gofetch/internal/stage"
)

// memory is a source whose data may end before its stated size.
type memory []byte

func (m memory) Range(_ context.Context, offset, length int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(m), offset, length)), nil
}

func (m memory) Piece(_ context.Context, into []byte, offset int64) error {
	_, err := bytes.NewReader(m).ReadAt(into, offset)
	return err
}

func (memory) Finish() error { return nil }

func object(data []byte, opened func(context.Context) error) source.Object {
	return source.Object{Name: "file", Size: int64(len(data)), Stripe: disk.BlockSize, Open: func(ctx context.Context) (source.Reader, error) {
		if opened != nil {
			return memory(data), opened(ctx)
		}
		return memory(data), nil
	}}
}

var limits = source.NewLimits(16, 0)

func TestManyCallersShareOneFetch(t *testing.T) {
	store, data := sourcetest.Cache(t), bytes.Repeat([]byte("abc"), disk.BlockSize)
	var fetches, progress atomic.Int64
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			copied, err := stage.ToDisk(t.Context(), store, limits, object(data, nil), stage.Placement{Progress: func(n int64) { progress.Add(n) }})
			if got, _ := os.ReadFile(store.Path(copied.Serial)); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d bytes, %v", len(got), err)
			}
			if copied.Fetched {
				fetches.Add(1)
			}
		})
	}
	callers.Wait()
	if fetches.Load() != 1 || progress.Load() != int64(len(data)) {
		t.Fatalf("%d fetches of %d bytes", fetches.Load(), progress.Load())
	}
}

func TestAWaiterCanGiveUpAndAnotherTakesOver(t *testing.T) {
	store := sourcetest.Cache(t)
	ended, end := context.WithCancel(t.Context())
	end()
	failure := errors.New("the source failed")
	_, err := stage.ToDisk(t.Context(), store, limits, object([]byte("a"), func(context.Context) error {
		if _, err := stage.ToDisk(ended, store, limits, object([]byte("a"), nil), stage.Placement{}); !errors.Is(err, context.Canceled) {
			t.Errorf("the waiter: %v", err)
		}
		return failure
	}), stage.Placement{})
	if !errors.Is(err, failure) || errors.As(err, &stage.DiskError{}) {
		t.Errorf("the first: %v", err)
	}
	if copied, err := stage.ToDisk(t.Context(), store, limits, object([]byte("a"), nil), stage.Placement{}); err != nil || !copied.Fetched {
		t.Errorf("the next: %+v, %v", copied, err)
	}
}

func TestOnlyTheSourcesFailureLeadsToTheFallback(t *testing.T) {
	fallbacks := 0
	withFallback := func(o source.Object) source.Object {
		o.Fallback = func(error) source.Object {
			fallbacks++
			return object([]byte("other way"), nil)
		}
		return o
	}
	short := object(make([]byte, disk.BlockSize+1), nil)
	short.Size++
	if _, err := sourcetest.Fetch(t, short); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a short source: %v", err)
	}
	if got, err := sourcetest.Fetch(t, withFallback(short)); string(got) != "other way" {
		t.Errorf("%q, %v", got, err)
	}
	for _, database := range []string{"SQLite format 3\x00", "0123456789abcdef\xde\xc0\xef\xbe0123456789ab"} {
		if _, err := sourcetest.Fetch(t, withFallback(object([]byte(database), nil))); !errors.Is(err, stage.ErrDatabase) {
			t.Errorf("%q: %v", database, err)
		}
	}
	store := sourcetest.Cache(t)
	_ = os.RemoveAll(store.Root())
	if _, err := stage.ToDisk(t.Context(), store, limits, withFallback(object([]byte("a"), nil)), stage.Placement{}); !errors.As(err, &stage.DiskError{}) {
		t.Errorf("with no directory: %v", err)
	}
	if fallbacks != 1 {
		t.Errorf("%d fallbacks", fallbacks)
	}
}

func TestToMemoryLoadsWhatIsMissing(t *testing.T) {
	const size = 24 << 20 // more than the kernel reads ahead
	path := t.TempDir() + "/file"
	sourcetest.Write(t, path, size)
	fd, err := source.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	_ = unix.Fsync(fd)
	if pagecache.Drop(path); pagecache.Resident(fd, size/2) {
		t.Skip("this file system keeps its files in memory")
	}
	for _, wantLoaded := range []bool{true, false} {
		var loaded atomic.Int64
		err := stage.ToMemory(t.Context(), limits, stage.Range{FD: fd, Length: size, Progress: func(n int64) { loaded.Add(n) }})
		if err != nil || (loaded.Load() > 0) != wantLoaded {
			t.Fatalf("%d bytes loaded, %v", loaded.Load(), err)
		}
	}
}
