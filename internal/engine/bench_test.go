package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/protocol"
)

// sources writes settled files, which stay in the page cache.
func sources(tb testing.TB, count, size int) (entries []protocol.Entry) {
	dir, content, past := tb.TempDir(), make([]byte, size), time.Now().Add(-time.Hour)
	_, _ = rand.Read(content)
	for i := range count {
		path := filepath.Join(dir, fmt.Sprintf("%06d.bin", i))
		if os.WriteFile(path, content, 0o600) != nil || os.Chtimes(path, past, past) != nil {
			tb.Fatal("cannot write", path)
		}
		entries = append(entries, protocol.Entry{Path: path, Batch: int64(i / 64)})
	}
	return entries
}

func running(tb testing.TB) *Engine {
	file, err := os.Create(filepath.Join(tb.TempDir(), "board"))
	if err != nil {
		tb.Fatal(err)
	}
	defer file.Close()
	board, err := protocol.Create(file, time.Minute)
	if err != nil {
		tb.Fatal(err)
	}
	settings := config.Defaults()
	settings.CacheDir = filepath.Join(tb.TempDir(), "cache")
	ctx, stop := context.WithCancel(context.Background())
	e, done := newEngine(ctx, board, settings), make(chan struct{})
	e.mounts.allRemote = true
	go func() { e.serve(); close(done) }()
	tb.Cleanup(func() { stop(); <-done })
	e.cache.await(ctx)
	return e
}

// read plays a job that opens each file of a plan as soon as it has a copy.
func read(e *Engine, id int64, entries []protocol.Entry) {
	e.take(protocol.Message{Loader: "job", Plan: id, Kind: protocol.Samples, Entries: append([]protocol.Entry(nil), entries...)})
	for at := 0; at < len(entries); {
		e.mu.Lock()
		before := at
		for ; at < len(entries); at++ {
			if f := e.files[entries[at].Path]; f.busy || f.started == 0 || f.verdict.State != protocol.Copy {
				break
			}
			e.handle(&protocol.Event{Kind: protocol.Opened, A: protocol.FromCopy | protocol.InSample, Text: entries[at].Path})
			if at%64 == 63 {
				e.handle(&protocol.Event{Kind: protocol.Progress, A: id, B: entries[at].Batch + 1})
			}
		}
		e.dispatch()
		if e.mu.Unlock(); at == before {
			time.Sleep(200 * time.Microsecond)
		}
	}
}

func TestAPlanIsFetchedOnceAndLeavesNothingHeld(t *testing.T) {
	e, entries := running(t), sources(t, 256, 100)
	read(e, 1, entries)
	read(e, 2, entries)
	e.mu.Lock()
	defer e.mu.Unlock()
	if fetched := e.counters.FetchedFiles.Load(); fetched != 256 || e.planned != 0 || e.window != 0 || e.inFlight != 0 {
		t.Errorf("%d fetched, %d planned, %d bytes in the window, %d in flight", fetched, e.planned, e.window, e.inFlight)
	}
}

func TestACopyThatWasRemovedBetweenEpochsIsFetchedAgain(t *testing.T) {
	e, entries := running(t), sources(t, 256, 100)
	read(e, 1, entries)
	for deadline := time.Now().Add(time.Minute); e.cache.current().Usage().Bytes > 0 && time.Now().Before(deadline); {
		if _, err := e.cache.current().Clear(t.Context(), disk.Selection{}); err != nil { // leases end in the background
			t.Fatal(err)
		}
	}
	read(e, 2, entries)
	if fetched := e.counters.FetchedFiles.Load(); fetched != 2*256 {
		t.Errorf("%d fetched", fetched)
	}
}

// stageBesideCopy times `cp -r` and then the engine on the same files, each from memory to a new folder.
func stageBesideCopy(b *testing.B, count, size int) (ours time.Duration) {
	var cp time.Duration
	for b.Loop() {
		e, entries := running(b), sources(b, count, size)
		unix.Sync()
		began := time.Now()
		if err := exec.CommandContext(b.Context(), "cp", "-r", "--reflink=never", filepath.Dir(entries[0].Path), b.TempDir()).Run(); err != nil {
			b.Fatal(err)
		}
		cp += time.Since(began)
		unix.Sync()
		began = time.Now()
		read(e, 1, entries)
		ours += time.Since(began)
	}
	b.ReportMetric(100*cp.Seconds()/ours.Seconds(), "%-of-cp")
	return ours
}

func BenchmarkSmallFiles(b *testing.B) {
	ours := stageBesideCopy(b, 30_000, 4096)
	b.ReportMetric(float64(b.N)*30_000/ours.Seconds(), "files/s")
}

func BenchmarkLargeFiles(b *testing.B) {
	ours := stageBesideCopy(b, 8, 128<<20)
	b.ReportMetric(float64(b.N)*8*(128<<20)/1e6/ours.Seconds(), "MB/s")
}

// BenchmarkCachedPlan is a later epoch, in which each file has a copy and a fresh check.
func BenchmarkCachedPlan(b *testing.B) {
	e, entries, id := running(b), sources(b, 32_000, 4096), int64(1)
	for read(e, id, entries); b.Loop(); {
		id++
		read(e, id, entries)
	}
	b.ReportMetric(float64(b.N*len(entries))/b.Elapsed().Seconds(), "entries/s")
}
