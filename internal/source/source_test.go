package source_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

func always(source.Place) bool { return true }

func TestContract(t *testing.T) {
	folder := t.TempDir()
	var places source.Places
	sourcetest.Run(t, folder, func(name string) (source.Object, error) {
		f, err := places.Look(folder+"/"+name, always)
		return f.Object(), err
	})
}

func TestEverySpellingHasOneName(t *testing.T) {
	root, _ := filepath.EvalSymlinks(t.TempDir())
	sourcetest.Write(t, root+"/a/b/file", 1)
	sourcetest.Write(t, root+"/c/file", 1)
	if err := errors.Join(os.Symlink("a/b", root+"/folder"), os.Symlink("folder/file", root+"/link")); err != nil {
		t.Fatal(err)
	}
	var places source.Places
	want, _ := places.Look(root+"/a/b/file", always)
	for _, spelling := range []string{"/a//b/./file", "/c/../a/b/file", "/folder/file", "/folder/../b/file", "/link"} {
		f, err := places.Look(root+spelling, always)
		if err != nil || f.Name != want.Name || f.Real != root+"/a/b/file" || f.ThroughLink != (spelling == "/link") || !f.Regular() {
			t.Errorf("%s: %+v, %v", spelling, f, err)
		}
	}
	_, _ = os.Remove(root+"/folder"), os.Symlink("c", root+"/folder")
	places.Forget()
	if f, _ := places.Look(root+"/folder/file", always); f.Real != root+"/c/file" {
		t.Errorf("after the link changed: %s", f.Real)
	}
}

func TestAFileSettles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f source.File
		for age, want := range map[time.Duration]bool{0: false, time.Second: false, -time.Second: false, time.Minute: true, -time.Hour: true} {
			if f.Stat.Modified = time.Now().Add(-age).UnixNano(); f.Settled() != want {
				t.Errorf("at an age of %v: want %v", age, want)
			}
		}
	})
}

func TestLanesCoverALengthOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		length, stripe := rapid.Int64Range(0, 1<<40).Draw(t, "length"), rapid.Int64Range(1, 1<<24).Draw(t, "stripe")
		var mu sync.Mutex
		lanes := map[int64]int64{}
		_ = source.NewLimits(4, 0).InLanes(context.Background(), length, stripe, func(_ context.Context, offset, length int64) error {
			mu.Lock()
			defer mu.Unlock()
			lanes[offset] += length
			return nil
		})
		var at int64
		for range len(lanes) {
			if at%stripe != 0 {
				t.Fatalf("a lane starts at %d", at)
			}
			at += lanes[at]
		}
		if at != length || len(lanes) > 32 {
			t.Fatalf("%d lanes reach %d", len(lanes), at)
		}
	})
}

func TestLimitsBind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits, began := source.NewLimits(4, 1000), time.Now()
		_ = limits.InLanes(t.Context(), 12, 1, func(context.Context, int64, int64) error {
			time.Sleep(time.Second)
			return nil
		})
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("twelve requests, four at a time, took %v of the simulated clock", took)
		}
		_ = limits.Spend(t.Context(), 5100)
		if took := time.Since(began).Round(time.Millisecond); took != 8*time.Second {
			t.Errorf("a burst and five seconds' bytes ended at %v", took)
		}
	})
}
