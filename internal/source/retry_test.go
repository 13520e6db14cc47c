package source_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

const url = "s3://memory/set/file"

// statAll has so many callers make so many stats each, and returns how many failed.
func statAll(t *testing.T, b source.Backend, callers, each int) int64 {
	var failed atomic.Int64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range each {
				if _, err := b.Stat(t.Context(), url, nil); errors.Is(err, source.ErrBusy) {
					failed.Add(1)
				} else if err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	return failed.Load()
}

func TestASourceThatIsDownGetsFewerRequestsThanOneThatWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		store := &sourcetest.Memory{Before: func(context.Context, string) error {
			if time.Sleep(10 * time.Millisecond); down.Load() {
				return source.ErrBusy
			}
			return nil
		}}
		store.Put(url, nil)
		b := source.Retrying(store, 6)
		down.Store(true)
		if failed := statAll(t, b, 64, 10); failed != 640 || store.Requests.Load() > 640/3 {
			t.Errorf("%d of 640 calls failed, after %d requests", failed, store.Requests.Load())
		}
		down.Store(false)
		if failed := statAll(t, b, 64, 10); failed != 0 {
			t.Errorf("%d calls failed once the source was back", failed)
		}
	})
}

func TestASourceThatThrottlesGetsAboutWhatItAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const allowed, calls = 8, 64 * 50
		var running atomic.Int64
		store := &sourcetest.Memory{Before: func(context.Context, string) error {
			if running.Add(1) > allowed {
				running.Add(-1)
				time.Sleep(time.Millisecond)
				return source.ErrBusy
			}
			time.Sleep(10 * time.Millisecond)
			running.Add(-1)
			return nil
		}}
		store.Put(url, nil)
		if failed := statAll(t, source.Retrying(store, 6), 64, calls/64); failed != 0 || store.Requests.Load() > calls*5/4 {
			t.Errorf("%d of %d calls failed, after %d requests", failed, calls, store.Requests.Load())
		}
	})
}

func TestWhatBreaksOffIsResumed(t *testing.T) {
	resumed(t, source.Lanes{Stripe: 10, Most: 1}, 3)
	// Lanes share the calls, so by chance one of them may get all that fail.
	resumed(t, source.Lanes{Stripe: 10, Meter: new(source.Meter)}, 64)
}

// resumed reads and lists a store at which every second call fails.
func resumed(t *testing.T, lanes source.Lanes, attempts int) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		store := &sourcetest.Memory{Lanes: lanes, Before: func(_ context.Context, operation string) error {
			if operation != "open" && calls.Add(1)%2 == 0 {
				return source.ErrBusy
			}
			return nil
		}}
		want, b := sourcetest.Random(100), source.Retrying(store, attempts)
		if got, err := sourcetest.ReadAll(t.Context(), b, store.Put(url, want)); err != nil || !bytes.Equal(got, want) || store.Bytes.Load() != 100 {
			t.Errorf("%d bytes were read: %v", store.Bytes.Load(), err)
		}
		for _, suffix := range []string{"1", "2", "3", "4"} {
			store.Put(url+suffix, nil)
		}
		if names, err := source.Names(t.Context(), b, "s3://memory/set"); err != nil || !slices.Equal(names, []string{"file", "file1", "file2", "file3", "file4"}) {
			t.Errorf("%q, %v", names, err)
		}
	})
}
