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
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
)

// sources writes files with old times, which stay in the page cache.
func sources(tb testing.TB, count, size int) (entries []protocol.Entry) {
	dir, content, past := tb.TempDir(), make([]byte, size), time.Now().Add(-48*time.Hour)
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

func running(tb testing.TB, settings config.Settings) *Engine {
	file, err := os.Create(filepath.Join(tb.TempDir(), "board"))
	if err != nil {
		tb.Fatal(err)
	}
	defer file.Close()
	board, err := protocol.Create(file, time.Minute)
	if err != nil {
		tb.Fatal(err)
	}
	settings.CacheDir = filepath.Join(tb.TempDir(), "cache")
	ctx, stop := context.WithCancel(context.Background())
	e, done := newEngine(ctx, board, fetch.Options{Settings: settings, AllRemote: true}), make(chan struct{})
	go func() { e.serve(); close(done) }()
	tb.Cleanup(func() { stop(); <-done })
	e.fetcher.Await(ctx)
	return e
}

// read plays a job that opens each file of a plan as soon as it has a copy, and reads all of it.
// It asks for a file only once the engine has nothing in flight.
func read(e *Engine, id int64, entries []protocol.Entry) {
	e.takePlan(protocol.Message{Loader: "job", Plan: id, Kind: protocol.Ordered, End: entries[len(entries)-1].Batch + 1, Entries: entries})
	for at := 0; at < len(entries); {
		e.mu.Lock()
		before := at
		for ; at < len(entries); at++ {
			name := entries[at].Path
			size, ready := e.mu.scheduler.Ready(name)
			if !ready {
				if e.mu.scheduler.Status().InFlight == 0 {
					e.handle(&protocol.Event{Kind: protocol.Ask, B: protocol.Now(), Text: name})
				}
				break
			}
			e.handle(&protocol.Event{Kind: protocol.Opened, A: protocol.FromCopy | protocol.InSample, Text: name})
			if size > scheduler.SmallSize {
				e.handle(&protocol.Event{Kind: protocol.Used, A: size, B: 1, Text: name})
			}
			if at == len(entries)-1 || entries[at+1].Batch != entries[at].Batch {
				e.handle(&protocol.Event{Kind: protocol.Progress, A: id, B: entries[at].Batch + 1})
			}
		}
		e.mu.Unlock()
		if at == before {
			time.Sleep(200 * time.Microsecond)
		}
	}
}

func TestAPlanIsFetchedOnceAndLeavesNothingHeld(t *testing.T) {
	for _, size := range []int{100, 600 << 10} {
		e, entries := running(t, config.Defaults()), sources(t, 128, size)
		read(e, 1, entries)
		read(e, 2, entries)
		e.mu.Lock()
		status, fault := e.mu.scheduler.Status(), e.mu.scheduler.Check(nil)
		e.mu.Unlock()
		if fetched := e.board.Counters.FetchedFiles.Load(); fetched != 128 || status.Planned != 0 || status.Window != 0 || status.InFlight != 0 || fault != nil {
			t.Errorf("files of %d bytes: %d fetched, %+v, %v", size, fetched, status, fault)
		}
	}
}

func TestACopyThatWasRemovedBetweenEpochsIsFetchedAgain(t *testing.T) {
	e, entries := running(t, config.Defaults()), sources(t, 256, 100)
	read(e, 1, entries)
	for deadline := time.Now().Add(time.Minute); e.fetcher.Store().Usage().Bytes > 0 && time.Now().Before(deadline); {
		if _, err := e.fetcher.Store().Clear(t.Context(), disk.Selection{}); err != nil { // leases end in the background
			t.Fatal(err)
		}
	}
	read(e, 2, entries)
	if fetched := e.board.Counters.FetchedFiles.Load(); fetched != 2*256 {
		t.Errorf("%d fetched", fetched)
	}
}

func TestAPlanEndsWithItsOwner(t *testing.T) {
	e, owner := running(t, config.Defaults()), exec.CommandContext(t.Context(), "sleep", "600")
	if err := owner.Start(); err != nil {
		t.Fatal(err)
	}
	e.takePlan(protocol.Message{Loader: "job", Plan: 1, Kind: protocol.Stream, Owner: int32(owner.Process.Pid), Entries: sources(t, 8, 100)})
	planned := func() int {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.tick()
		return e.mu.scheduler.Status().Planned
	}
	if n := planned(); n != 8 {
		t.Errorf("%d uses while the owner lives", n)
	}
	_ = owner.Process.Kill()
	_ = owner.Wait()
	if n := planned(); n != 0 {
		t.Errorf("%d uses after it has ended", n)
	}
}

func TestAnObserverAsksForNoBackgroundPlanAndNoLookups(t *testing.T) {
	e := running(t, config.Defaults().Observing())
	if state, noCopies := e.board.BackgroundState.Load(), e.board.NoCopies.Load(); state != protocol.BackgroundFull || noCopies != 1 {
		t.Errorf("the board says %d and %d", state, noCopies)
	}
}

// BenchmarkSmallFiles times `cp -r` and then the engine on the same files, each from memory to a new folder.
func BenchmarkSmallFiles(b *testing.B) {
	const count = 30_000
	var cp, ours time.Duration
	for b.Loop() {
		e, entries := running(b, config.Defaults()), sources(b, count, 4096)
		unix.Sync()
		began := time.Now()
		must(b, exec.CommandContext(b.Context(), "cp", "-r", "--reflink=never", filepath.Dir(entries[0].Path), b.TempDir()).Run())
		cp += time.Since(began)
		unix.Sync()
		began = time.Now()
		read(e, 1, entries)
		ours += time.Since(began)
	}
	b.ReportMetric(100*cp.Seconds()/ours.Seconds(), "%-of-cp")
	b.ReportMetric(float64(b.N)*count/ours.Seconds(), "files/s")
}

// BenchmarkCachedPlan is a later epoch, in which each file has a copy and a fresh check.
func BenchmarkCachedPlan(b *testing.B) {
	e, entries, id := running(b, config.Defaults()), sources(b, 32_000, 4096), int64(1)
	for read(e, id, entries); b.Loop(); {
		id++
		read(e, id, entries)
	}
	b.ReportMetric(float64(b.N*len(entries))/b.Elapsed().Seconds(), "entries/s")
}
