package folders

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// asRemote shows local folders as an NFS mount's. It answers for files at once, so that only the Lister's own work is timed.
type asRemote struct {
	source.Mounts
	limits *source.Limits
	// stalled, unless nil, holds up each look at a file until it is closed.
	stalled chan struct{}
	looks   atomic.Int64
}

func (s *asRemote) Backend(string) source.Backend { return s }
func (s *asRemote) Limits() *source.Limits        { return s.limits }

func (s *asRemote) Locate(name string) (source.Place, error) {
	place, err := s.Mounts.Locate(name)
	place.Mount.Type = "nfs4"
	return place, err
}

func (s *asRemote) Stat(ctx context.Context, name string, fresh func(source.Place) bool) (file source.File, err error) {
	if filepath.Ext(name) == "" {
		file, err = s.Mounts.Stat(ctx, name, fresh)
	} else if s.stalled != nil {
		<-s.stalled
		s.looks.Add(1)
	}
	file.Mount.Type = "nfs4"
	return file, err
}

func fileName(i int) string { return fmt.Sprintf("n01440764_%08d.JPEG", i) }

// plant makes folders of so many names each, which are links to a few files.
func plant(tb testing.TB, folders, each int) (root string, below []string) {
	root, spare, target := tb.TempDir(), tb.TempDir(), ""
	for i := range folders * each {
		if i%each == 0 {
			below = append(below, fmt.Sprintf("%s/%06d", root, i/each))
			if err := os.Mkdir(below[i/each], 0o700); err != nil {
				tb.Fatal(err)
			}
		}
		if i%50_000 == 0 {
			target = filepath.Join(spare, fileName(i))
			if err := os.WriteFile(target, nil, 0o600); err != nil {
				tb.Fatal(err)
			}
		}
		if err := os.Link(target, filepath.Join(below[i/each], fileName(i%each))); err != nil {
			tb.Fatal(err)
		}
	}
	return root, below
}

func newLister(tb testing.TB) *Lister {
	file, err := os.Create(filepath.Join(tb.TempDir(), "board"))
	if err != nil {
		tb.Fatal(err)
	}
	defer file.Close()
	board, err := protocol.Create(file, time.Hour)
	if err != nil {
		tb.Fatal(err)
	}
	board.MemoryBudget.Store(4 << 30)
	return New(tb.Context(), board, Options{
		Source: &asRemote{limits: source.NewLimits(source.Bounds{Requests: 64})}, Publish: func(protocol.Key, protocol.Slot) {},
		Ignored: func(string) bool { return false }, Declared: func(string) bool { return true },
	})
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// visitAll plays a rank that lists each folder and waits for the attributes of its first files.
func visitAll(tb testing.TB, l *Lister, root string, below []string, each int) {
	l.opened(root, 0, false)
	for _, name := range below {
		l.opened(name, 0, true)
		if got := l.recent(tb.Context(), name).count(); got != each {
			tb.Fatalf("%s has %d entries", name, got)
		}
		for i := range min(each, 2*leastLooks) {
			l.looked(name, fileName(i), 0)
		}
	}
}

// walkAll returns the bytes that are held for each entry after such a visit, on the heap and in the arena.
func walkAll(tb testing.TB, root string, below []string, each int) float64 {
	before, l := heap(), newLister(tb)
	visitAll(tb, l, root, below, each)
	memory, err := l.arena()
	if err != nil {
		tb.Fatal(err)
	}
	defer runtime.KeepAlive(l)
	// Looks that are still under way have buffers, which are not held for any entry.
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		memory.mu.Lock()
		bytes := float64(heap()-before+memory.used) / float64(len(below)*(each+1))
		memory.mu.Unlock()
		if bytes <= mostBytesAnEntry || time.Now().After(deadline) {
			return bytes
		}
	}
}

const mostBytesAnEntry = 200

func TestAnEntryTakesLittleMemory(t *testing.T) {
	for _, shape := range [][2]int{{1, 10_000}, {200, 50}} {
		root, below := plant(t, shape[0], shape[1])
		if bytes := walkAll(t, root, below, shape[1]); bytes > mostBytesAnEntry {
			t.Errorf("%d folders of %d files take %.0f bytes an entry", shape[0], shape[1], bytes)
		}
	}
}

// The runtime keeps the record of each goroutine for ever, so their peak is memory that a tree costs.
func TestLooksThatWaitTakeNoGoroutines(t *testing.T) {
	root, below := plant(t, 200, 50)
	l := newLister(t)
	mount := l.options.Source.(*asRemote)
	mount.stalled = make(chan struct{})
	l.opened(root, 0, false)
	for _, name := range below {
		l.recent(t.Context(), name)
	}
	before := runtime.NumGoroutine()
	l.mu.Lock()
	for _, name := range below {
		l.lookInto(l.folder(name))
	}
	l.mu.Unlock()
	if added := runtime.NumGoroutine() - before; added > atOnce {
		t.Errorf("%d goroutines wait", added)
	}
	close(mount.stalled)
	want := int64(len(below) * lookFactor)
	for deadline := time.Now().Add(time.Minute); mount.looks.Load() != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d looks were made of %d", mount.looks.Load(), want)
		}
	}
}

func TestOneFolderOfALargeTreeIsListedAlone(t *testing.T) {
	root, below := plant(t, 2000, 1)
	l := newLister(t)
	l.opened(root, 0, false)
	l.opened(below[1000], 0, true)
	l.recent(t.Context(), below[1000])
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.known) != 2 || l.board.Folders.ListingsMade.Load() != 1 {
		t.Errorf("%d folders are known, and %d were listed", len(l.known), l.board.Folders.ListingsMade.Load())
	}
}

func BenchmarkWalk(b *testing.B) {
	for _, shape := range [][2]int{{1, 100_000}, {1, 1_000_000}, {2000, 50}, {20_000, 50}} {
		b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) {
			root, below := plant(b, shape[0], shape[1])
			bytes := 0.0
			for b.Loop() {
				bytes = walkAll(b, root, below, shape[1])
			}
			if b.ReportMetric(bytes, "B/entry"); bytes > mostBytesAnEntry {
				b.Errorf("an entry takes %.0f bytes", bytes)
			}
		})
	}
}
