package fetch_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/fetch"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

const plenty = 1 << 40

// start runs a Fetcher that takes every file for remote, until the test ends.
func start(t *testing.T, cacheSize config.Size) *fetch.Fetcher {
	return startWith(t, cacheSize, func(*fetch.Options) {})
}

func startWith(t *testing.T, cacheSize config.Size, change func(*fetch.Options)) *fetch.Fetcher {
	settings := config.Defaults()
	settings.CacheDir, settings.CacheSize = t.TempDir(), cacheSize
	options := fetch.Options{Settings: settings, AllRemote: true}
	change(&options)
	f := fetch.New(options)
	f.SetMemoryBudget(plenty)
	released, stopped := make(chan struct{}), make(chan struct{})
	close(released)
	go func() {
		defer close(stopped)
		f.Run(t.Context(), released)
	}()
	t.Cleanup(func() { <-stopped })
	<-f.Tried()
	return f
}

func request(path string, purpose fetch.Purpose) fetch.Request {
	return fetch.Request{Path: path, ID: 1, Dataset: filepath.Dir(path), Purpose: purpose, Priority: fetch.Urgent, MaxSize: plenty, MaxLoad: plenty}
}

func want(t *testing.T, f *fetch.Fetcher, r fetch.Request, outcome fetch.Outcome, sourceBytes int64) fetch.Result {
	t.Helper()
	result := f.Fetch(t.Context(), r, nil)
	leased := outcome == fetch.Copied || outcome == fetch.Reused
	if result.Outcome != outcome || result.SourceBytes != sourceBytes || result.Lease.Valid() != leased {
		t.Fatalf("want outcome %d after %d bytes, got %+v", outcome, sourceBytes, result)
	}
	return result
}

func TestAFilesWayThroughThePurposes(t *testing.T) {
	f, path := start(t, 1<<20), t.TempDir()+"/file"
	want(t, f, request(path, fetch.Answer), fetch.Missing, 0)
	want(t, f, request(filepath.Dir(path), fetch.Answer), fetch.Ignored, 0)
	data := sourcetest.Write(t, path, 1000)
	if r := want(t, f, request(path, fetch.Lookup), fetch.Absent, 0); r.Check != nil || !r.Remote || !f.Empty() {
		t.Errorf("a lookup in an empty cache: %+v", r)
	}
	want(t, f, request(path, fetch.Inspect), fetch.Checked, 0)
	limited := request(path, fetch.Prefetch)
	limited.MaxSize = 999
	want(t, f, limited, fetch.TooLarge, 0)
	copied := want(t, f, request(path, fetch.Prefetch), fetch.Copied, 1000)
	if got, _ := os.ReadFile(f.Store().Path(copied.Lease.Serial)); !bytes.Equal(got, data) {
		t.Error("the copy differs")
	}
	for _, r := range []fetch.Request{limited, request(path, fetch.Lookup), request(path, fetch.Answer)} {
		want(t, f, r, fetch.Reused, 0)
	}
	damaged := request(path, fetch.Answer)
	damaged.Damaged = copied.Lease.Serial
	want(t, f, damaged, fetch.Copied, 1000)

	sourcetest.Write(t, path, 1000)
	want(t, f, request(path, fetch.Lookup), fetch.Absent, 0)
	want(t, f, limited, fetch.TooLarge, 0)
	soon := time.Now().Add(source.StableAfter * 9 / 10)
	_ = os.Chtimes(path, soon, soon)
	want(t, f, request(path, fetch.Answer), fetch.Changing, 0)
}

func TestALeaseKeepsItsCopyUntilItIsReleased(t *testing.T) {
	f, folder := start(t, 1<<20), t.TempDir()
	first, second := request(folder+"/first", fetch.Prefetch), request(folder+"/second", fetch.Prefetch)
	second.ID = 2
	sourcetest.Write(t, first.Path, 600_000)
	sourcetest.Write(t, second.Path, 600_000)
	lease := want(t, f, first, fetch.Copied, 600_000).Lease
	f.Release(lease, 0)
	if leased := f.Renew([]fetch.Lease{{}, lease}); leased[0] || !leased[1] {
		t.Fatalf("renewed: %v", leased)
	}
	want(t, f, second, fetch.NoRoom, 0)
	f.Release(lease, 0)
	want(t, f, second, fetch.Copied, 600_000)
	if f.Renew([]fetch.Lease{lease})[0] {
		t.Error("an evicted copy was renewed")
	}
}

func TestACanceledCopyLeavesNothing(t *testing.T) {
	const size = 32 << 20
	f, path := start(t, 1<<30), t.TempDir()+"/file"
	sourcetest.Write(t, path, size)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var read atomic.Int64
	result := f.Fetch(ctx, request(path, fetch.Prefetch), func(bytes int64) {
		if read.Add(bytes) > 0 {
			cancel()
		}
	})
	if result.Outcome != fetch.Canceled || result.SourceBytes != read.Load() || read.Load() > source.FileStripe || f.Store().Usage().Bytes != 0 {
		t.Errorf("%+v, with %d bytes in the cache", result, f.Store().Usage().Bytes)
	}
}
