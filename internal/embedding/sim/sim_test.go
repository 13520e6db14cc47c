package sim

import (
	"math/rand/v2"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/idtrace"
	"gofetch/internal/embedding/nextrow"
)

func run(t testing.TB, name string, capacity int, requests []evict.ID, options Options) Result {
	policy, err := evict.New(name, evict.Config{Capacity: capacity, Future: requests})
	if err != nil {
		t.Fatal(err)
	}
	return Run(requests, policy, options)
}

func TestMissesEqualTheReference(t *testing.T) {
	const folder = "../../../../shared/traces/"
	table, err := os.ReadFile(folder + "reference.tsv")
	if err != nil {
		t.Skip("the real traces are not in ../shared/traces")
	}
	names := map[string]string{"Belady": "opt", "LRU": "lru", "LFU-seed": "lfu", "FIFO": "fifo", "ARC": "arc", "S3-FIFO": "s3fifo"}
	traces, compared := map[string]*idtrace.Trace{}, 0
	for line := range strings.Lines(string(table)) {
		cells := strings.Fields(line) // trace, capacity, policy, requests, misses
		if names[cells[2]] == "" {
			continue
		}
		if traces[cells[0]] == nil {
			if traces[cells[0]], err = idtrace.ReadFile(folder+cells[0], idtrace.Options{}); err != nil {
				t.Fatal(err)
			}
		}
		capacity, _ := strconv.Atoi(cells[1])
		if got := run(t, names[cells[2]], capacity, traces[cells[0]].Requests, Options{}); strconv.Itoa(got.Misses) != cells[4] {
			t.Errorf("%v: got %d misses", cells, got.Misses)
		}
		compared++
	}
	if compared == 0 {
		t.Fatal("the reference has no rows")
	}
}

func TestALookupIsServedTogether(t *testing.T) {
	// 3 evicts 1 before the policy reaches it, but 1 was there when the lookup began. 4 is fetched once.
	requests := []evict.ID{1, 2, 2, 3, 1, 1, 1, 3, 3, 4, 4}
	want := Result{Requests: 11, Misses: 4, Lookups: 4, CleanLookups: 1}
	if got := run(t, "lru", 2, requests, Options{BlockSize: 3}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestBlocksOfOneAreSingleIDs(t *testing.T) {
	requests := zipf(5000, 300)
	for _, name := range evict.Names()[:6] {
		plain, blocks := run(t, name, 30, requests, Options{Warmup: 700}), run(t, name, 30, requests, Options{Warmup: 700, BlockSize: 1})
		if !reflect.DeepEqual(plain, blocks) || plain.Requests != 4300 {
			t.Errorf("%s: %+v and %+v", name, plain, blocks)
		}
	}
}

// scripted guesses by the latest id.
type scripted struct {
	after  map[evict.ID][]nextrow.Guess
	latest evict.ID
}

func (s *scripted) Observe(id evict.ID) { s.latest = id }
func (*scripted) Forget(evict.ID)       {}

func (s *scripted) Guess(func(evict.ID) bool) []nextrow.Guess { return s.after[s.latest] }

func TestAGuessIsRightOnlyWithinTheWindow(t *testing.T) {
	guesser := &scripted{after: map[evict.ID][]nextrow.Guess{
		0: {{ID: 2, Confidence: 0.9}, {ID: 3, Confidence: 0.9}, {ID: 1, Confidence: 0.2}},
		1: {{ID: 2, Confidence: 0.9}}, // already on its way
	}}
	got := run(t, "lru", 9, []evict.ID{0, 1, 2, 3}, Options{Guesser: guesser, Window: 2, Confidences: []float64{0.1, 0.5}})
	want := []Prefetching{{0.1, 2, 3, 1}, {0.5, 3, 2, 1}}
	if got.Misses != 4 || !reflect.DeepEqual(got.Prefetching, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func zipf(length int, ids uint64) []evict.ID {
	source := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 1, ids-1)
	requests := make([]evict.ID, length)
	for i := range requests {
		requests[i] = evict.ID(source.Uint64())
	}
	return requests
}

// BenchmarkPolicies includes building the policy, which for OPT is a pass over the trace.
func BenchmarkPolicies(b *testing.B) {
	const ids = 5_000_000
	requests := zipf(20_000_000, ids)
	for _, name := range evict.Names()[:6] {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				policy, _ := evict.New(name, evict.Config{Capacity: ids / 10, IDs: ids, Future: requests})
				Run(requests, policy, Options{})
			}
			b.ReportMetric(float64(b.N*len(requests))/b.Elapsed().Seconds()/1e6, "Mrequests/s")
		})
	}
}
