package source_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

func TestContract(t *testing.T) {
	for name, wrap := range map[string]func(source.Backend) source.Backend{
		"plain": func(b source.Backend) source.Backend { return b },
		"limited": func(b source.Backend) source.Backend {
			return source.Limited(b, source.NewLimits(source.Bounds{Requests: 2, BytesPerSecond: 1 << 30}))
		},
		"retrying": func(b source.Backend) source.Backend { return source.Retrying(b, 2) },
	} {
		folder, memory := t.TempDir(), &sourcetest.Memory{}
		t.Run(name+" mounts", func(t *testing.T) { sourcetest.Run(t, sourcetest.Showing(wrap(new(source.Mounts)), folder, folder)) })
		t.Run(name+" memory", func(t *testing.T) { sourcetest.Run(t, memory.Subject(wrap(memory))) })
		if memory.Handles.Load() != 0 {
			t.Errorf("%s: %d handles were left open", name, memory.Handles.Load())
		}
	}
}

func TestEverySpellingHasOneName(t *testing.T) {
	root, _ := filepath.EvalSymlinks(t.TempDir())
	sourcetest.Write(t, root+"/a/b/file", 1)
	sourcetest.Write(t, root+"/c/file", 1)
	if err := errors.Join(os.Symlink("a/b", root+"/folder"), os.Symlink("folder/file", root+"/link")); err != nil {
		t.Fatal(err)
	}
	var mounts source.Mounts
	want, _ := mounts.Stat(t.Context(), root+"/a/b/file", nil)
	for _, spelling := range []string{"/a//b/./file", "/c/../a/b/file", "/folder/file", "/folder/../b/file", "/link"} {
		f, err := mounts.Stat(t.Context(), root+spelling, nil)
		if err != nil || f.Name != want.Name || f.Real != root+"/a/b/file" || f.ThroughLink != (spelling == "/link") || !f.Regular() {
			t.Errorf("%s: %+v, %v", spelling, f, err)
		}
	}
	_, _ = os.Remove(root+"/folder"), os.Symlink("c", root+"/folder")
	mounts.Forget()
	if f, _ := mounts.Stat(t.Context(), root+"/folder/file", nil); f.Real != root+"/c/file" {
		t.Errorf("after the link changed: %s", f.Real)
	}
}

func TestAFileIsStableOnceItsTimeIsNotRecent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f source.File
		for age, want := range map[time.Duration]bool{0: false, time.Second: false, -time.Second: false, time.Minute: true, -time.Hour: true} {
			if f.Stat.Modified = time.Now().Add(-age).UnixNano(); f.Stable() != want {
				t.Errorf("at an age of %v: want %v", age, want)
			}
		}
	})
}

func TestLimitsBind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &sourcetest.Memory{Before: func(_ context.Context, operation string) error {
			if operation == "stat" {
				time.Sleep(time.Second)
			}
			return nil
		}}
		file, began := store.Put(url, make([]byte, 5100)), time.Now()
		b := source.Limited(store, source.NewLimits(source.Bounds{Requests: 4, BytesPerSecond: 1000}))
		if statAll(t, b, 12, 1); time.Since(began) != 3*time.Second {
			t.Errorf("twelve requests, four at a time, took %v of the simulated clock", time.Since(began))
		}
		_, err := sourcetest.ReadAll(t.Context(), b, file)
		if took := time.Since(began).Round(time.Millisecond); err != nil || took != 8*time.Second {
			t.Errorf("a burst and five seconds' bytes ended at %v: %v", took, err)
		}
	})
}
