package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

var (
	nodeEntries = flag.Int("node.entries", 1_000_000, "copies that BenchmarkNode's cache has from the start")
	nodeFiles   = flag.Int("node.files", 80_000, "files that its job reads")
	nodeSize    = flag.Int("node.size", 110_000, "the bytes of each")
	nodeRate    = flag.Int("node.rate", 0, "the most that it reads in a second, or 0 for any")
	nodeProfile = flag.String("node.profile", "", "where to write the engine's CPU profile")
)

const (
	ranks, workersEach, batchSize = 8, 12, 32
	// The cache has room for so many of the job's files beside those from the start.
	roomForFiles = 16_000
)

// stages are the parts of the engine that only one thread can be in, each with the functions that run inside it.
var stages = map[string]*regexp.Regexp{
	"scheduler": regexp.MustCompile(`engine\.\(\*Engine\)\.(step|handle|tick)$`),
	"events":    regexp.MustCompile(`engine\.\(\*Engine\)\.loop$`),
	"plans":     regexp.MustCompile(`engine\.\(\*Engine\)\.accept$`),
	"index":     regexp.MustCompile(`disk\.\(\*Store\)\.(update|peek)$`),
	"orders":    regexp.MustCompile(`eviction\.\(\*Order|pagecache\.\(\*Ledger\)`),
	"model":     regexp.MustCompile(`gain\.\(\*Model\)|measure\.\(\*Account\)\.(tick|LookedUp|Brought|Ended)$`),
	"account":   regexp.MustCompile(`measure\.\(\*Account\)\.Run$`),
	"sources":   regexp.MustCompile(`source\.\(\*Places\)\.(holding|folder)$|openfiles\.|cost\.\(\*Meter\)|semaphore\.`),
}

// distant gives each lookup and each open a round trip, which blocks a thread as a mount's does.
type distant struct{ source.Backend }

func roundTrip() {
	for left := unix.NsecToTimespec(int64(time.Millisecond)); unix.Nanosleep(&left, &left) != nil; {
		continue // the profiler's signal has interrupted it
	}
}

func (d distant) Stat(ctx context.Context, name string, fresh func(source.Place) bool) (source.File, error) {
	roundTrip()
	return d.Backend.Stat(ctx, name, fresh)
}

func (d distant) Open(ctx context.Context, file *source.File) (source.Reader, error) {
	roundTrip()
	return d.Backend.Open(ctx, file)
}

func must(b *testing.B, err error) {
	if b.Helper(); err != nil {
		b.Fatal(err)
	}
}

// inMemory makes a dataset of a thousand folders on tmpfs. The files of a folder are links to one.
func inMemory(b *testing.B, size int) string {
	root, err := os.MkdirTemp("/dev/shm", "gofetch-node") //nolint:usetesting // TempDir is on the cache's disk
	must(b, err)
	b.Cleanup(func() { must(b, os.RemoveAll(root)) })
	content := make([]byte, size)
	_, _ = rand.Read(content)
	name := func(n int) string { return fmt.Sprintf("%s/%d/%d.jpg", root, n%1000, n) }
	for n := range *nodeFiles {
		if n < 1000 {
			must(b, cmp.Or(os.Mkdir(filepath.Dir(name(n)), 0o700), os.WriteFile(name(n), content, 0o600)))
		} else {
			must(b, os.Link(name(n%1000), name(n)))
		}
	}
	time.Sleep(source.StableAfter)
	return root
}

// fill gives a cache many empty copies, which count as the dataset's own and so stay.
func fill(b *testing.B, store *disk.Store, root string) {
	dataset, err := store.Dataset(root)
	must(b, err)
	var writers errgroup.Group
	for first := range 8 {
		writers.Go(func() error {
			for n := first; n < *nodeEntries; n += 8 {
				lease, writer, err := store.Acquire(disk.Request{Key: disk.KeyOf(fmt.Sprint(n)), Dataset: dataset})
				if err == nil && writer != nil {
					err = writer.Commit()
				}
				if err != nil {
					return err
				}
				store.Release(lease)
			}
			return nil
		})
	}
	must(b, writers.Wait())
	unix.Sync()
}

// serveNode starts an engine as a supervisor would, and returns the variables that lead a job to it.
func serveNode(b *testing.B, settings config.Settings) (*Engine, []string) {
	fd, err := unix.MemfdCreate("board", unix.MFD_CLOEXEC)
	must(b, err)
	file := os.NewFile(uintptr(fd), "board")
	must(b, file.Chmod(0o600))
	board, err := protocol.Create(file, time.Duration(settings.Revalidate))
	must(b, err)
	board.Guesses.Mode.Store(protocol.Guessing)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: board.SocketName(file.Fd())})
	must(b, err)
	board.SetSocket(board.SocketName(file.Fd()))
	ctx, stop := context.WithCancel(context.Background())
	options := fetch.Options{Settings: settings, AllRemote: true, Delayed: func(b source.Backend) source.Backend { return distant{b} }}
	e, done := newEngine(ctx, board, options), make(chan struct{})
	go e.accept(listener)
	go func() { e.serve(); close(done) }()
	b.Cleanup(func() { stop(); <-done; must(b, cmp.Or(listener.Close(), file.Close())) })
	python, err := filepath.Abs("../../python")
	must(b, err)
	return e, []string{
		"LD_PRELOAD=" + python + "/gofetch/libgofetch.so", "PYTHONPATH=" + python,
		protocol.BoardVariable + "=" + board.Address(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)),
	}
}

func processorTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// timeInStages divides a CPU profile among the stages, as shares of it. One may lie within another.
func timeInStages(b *testing.B, data []byte) map[string]float64 {
	parsed, err := profile.ParseData(data)
	must(b, err)
	shares, all := map[string]float64{}, 0.0
	for _, sample := range parsed.Sample {
		var functions []string
		for _, location := range sample.Location {
			for _, line := range location.Line {
				functions = append(functions, line.Function.Name)
			}
		}
		all += float64(sample.Value[0])
		for name, inside := range stages {
			if slices.ContainsFunc(functions, inside.MatchString) {
				shares[name] += float64(sample.Value[0])
			}
		}
	}
	for name := range shares {
		shares[name] /= all
	}
	return shares
}

// BenchmarkNode is the whole path of a file, from its plan to its eviction, for real processes with the real interposer.
// It measures the engine from the moment when its cache is full. Run `make build` first, and give -benchtime 1x.
func BenchmarkNode(b *testing.B) {
	root, settings := inMemory(b, *nodeSize), config.Defaults()
	settings.CacheDir = b.TempDir()
	settings.CacheSize = config.Size(int64(*nodeEntries)*disk.Charge(0) + roomForFiles*disk.Charge(int64(*nodeSize)))
	must(b, settings.Data.Set(root))
	e, variables := serveNode(b, settings)
	fill(b, e.fetcher.Await(b.Context()), root)

	arguments, err := json.Marshal([]any{root, *nodeFiles, ranks, workersEach, batchSize, *nodeRate})
	must(b, err)
	job := exec.CommandContext(b.Context(), "python3", "-B", "testdata/node.py", string(arguments))
	job.Env, job.Stderr = append(os.Environ(), variables...), os.Stderr
	must(b, job.Start())
	ended := make(chan error, 1)
	go func() { ended <- job.Wait() }()
	c := &e.board.Counters
	for c.FetchedFiles.Load() < roomForFiles && len(ended) == 0 {
		time.Sleep(10 * time.Millisecond)
	}

	opens := func() int64 { return c.Hits.Load() + c.Late.Load() + c.Misses.Load() }
	var samples bytes.Buffer
	must(b, pprof.StartCPUProfile(&samples))
	began, used, opened, hits, fetched := time.Now(), processorTime(), opens(), c.Hits.Load(), c.FetchedFiles.Load()
	must(b, <-ended)
	took, files := time.Since(began), float64(c.FetchedFiles.Load()-fetched)
	each := float64((processorTime() - used).Microseconds()) / files
	pprof.StopCPUProfile()
	if *nodeProfile != "" {
		must(b, os.WriteFile(*nodeProfile, samples.Bytes(), 0o600))
	}

	longest := 0.0
	for name, share := range timeInStages(b, samples.Bytes()) {
		b.ReportMetric(share*each, "µs-in-"+name)
		longest = max(longest, share*each)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(each, "µs-of-CPU")
	b.ReportMetric(1e6/longest, "ceiling-files/s")
	b.ReportMetric(files/took.Seconds(), "files/s")
	b.ReportMetric(100*float64(c.Hits.Load()-hits)/float64(opens()-opened), "%-hits")
	b.ReportMetric(float64(c.FetchedFiles.Load())/float64(*nodeFiles), "fetches/file")
}
