// Package stats reads a board's counters as the totals, levels and rates that reports give.
package stats

import (
	"reflect"
	"slices"
	"time"

	"gofetch/internal/protocol"
)

// Totals are what has happened so far. docs/metrics.md explains each key.
type Totals struct {
	Opens           int64   `json:"opens" help:"Opens of data files."`
	Hits            int64   `json:"hits" help:"Opens that found their data local."`
	Late            int64   `json:"late" help:"Opens that waited for the engine's fetch."`
	Misses          int64   `json:"misses" help:"Opens that went to the source."`
	HitRate         float64 `json:"hit_rate" help:"Share of opens that found their data local."`
	BytesFromCache  int64   `json:"bytes_from_cache" help:"Sizes of the copies that the job opened."`
	FilesFetched    int64   `json:"files_fetched" help:"Files copied from the source."`
	BytesFetched    int64   `json:"bytes_fetched" help:"Bytes copied from the source."`
	FilesReused     int64   `json:"files_reused" help:"Copies that were found and checked instead."`
	BytesWarmed     int64   `json:"bytes_warmed" help:"Bytes loaded into the page cache."`
	Planned         int64   `json:"planned" help:"Reads that plans named."`
	PlannedUnread   int64   `json:"planned_unread" help:"Planned reads that were prepared and never came."`
	Batches         int64   `json:"batches" help:"Batches that loops received."`
	WaitSeconds     float64 `json:"wait_seconds" help:"Time that loops waited for batches."`
	OpenWaitSeconds float64 `json:"open_wait_seconds" help:"Time that opens waited for the engine."`
	Errors          int64   `json:"errors" help:"Fetches that failed."`
	EventsDropped   int64   `json:"events_dropped" help:"Events lost to a full ring."`
	EngineRestarts  int64   `json:"engine_restarts" help:"Engines that were replaced."`

	Sums
	Levels `level:"true"`
	Rates
	Latencies Histogram `json:"-"`

	Job     JobTotals     `json:"job"`
	Folders FolderTotals  `json:"folders"`
	Extents ExtentTotals  `json:"extents"`
	Decoded DecodedTotals `json:"decoded"`
	Shared  SharedTotals  `json:"shared"`
	Guesses GuessTotals   `json:"guesses"`
}

// Status describes an engine at one moment.
type Status struct {
	PID         int       `json:"pid"`
	JobPID      int       `json:"job_pid"`
	Command     string    `json:"command"`
	State       string    `json:"state"`
	Started     time.Time `json:"started"`
	CacheDir    string    `json:"cache_dir"`
	CacheBytes  int64     `json:"cache_bytes" help:"Size of the cache directory."`
	CacheBudget int64     `json:"cache_budget" help:"The most that the cache directory may hold."`
	InFlight    int64     `json:"in_flight" help:"Fetches that are running."`
	Depth       int64     `json:"depth" help:"The most fetches that the engine would run now."`
	Distance    int64     `json:"distance" help:"The most files that the engine would be ahead now."`
	Totals
	Data
	Notes []string `json:"notes"`
	// Attached counts the processes that have mapped the board, and AttachedPythons those that load the Python hooks.
	Attached, AttachedPythons uint32 `json:"-"`
	// Failure says why the job was started with no engine, and is empty if it had one.
	Failure string `json:"-"`
}

// Read reads a board. It is safe for concurrent use.
func Read(b *protocol.Board) Status {
	c := &b.Counters
	s := Status{
		PID: int(b.EnginePID.Load()), JobPID: int(b.JobPID.Load()), Command: b.Command(), State: "working",
		Started: b.Started(), CacheDir: b.CacheDir(),
		CacheBytes: c.CacheBytes.Load(), CacheBudget: c.CacheBudget.Load(),
		InFlight: c.InFlight.Load(), Depth: c.Depth.Load(), Distance: c.Distance.Load(),
		Totals: ReadTotals(b), Data: data(b), Notes: b.Notes(), Attached: b.Attached.Load(), AttachedPythons: b.AttachedPythons.Load(),
	}
	switch {
	case !b.Responsive():
		s.State = "unresponsive"
	case b.Resting.Load() != 0:
		s.State = "resting"
	}
	return s
}

// ReadTotals is Read for the numbers alone.
func ReadTotals(b *protocol.Board) Totals {
	c := &b.Counters
	t := Totals{
		Hits: c.Hits.Load() + c.LocalHits.Load(), Late: c.Late.Load(), Misses: c.Misses.Load() + c.LocalMisses.Load(),
		BytesFromCache: c.CopyBytes.Load(), FilesFetched: c.FetchedFiles.Load(), BytesFetched: c.FetchedBytes.Load(),
		FilesReused: c.ReusedFiles.Load(), BytesWarmed: c.WarmedBytes.Load(),
		Planned: c.Planned.Load(), PlannedUnread: c.Unread.Load(), Batches: c.Batches.Load(),
		WaitSeconds: seconds(&c.LoopWait), OpenWaitSeconds: seconds(&c.OpenWait),
		Errors: c.Errors.Load(), EventsDropped: c.Dropped.Load(), EngineRestarts: int64(b.Incarnation.Load()) - 1,
		Job: job(&b.Measures), Folders: folders(&b.Folders), Extents: extents(&b.Extents), Decoded: decoded(&b.Decoded), Shared: ReadShared(&b.Shared), Guesses: guesses(&b.Guesses),
	}
	measure(b, &t)
	return t.Since(Totals{})
}

// Running returns the status of each of this user's engines, oldest first.
func Running() ([]Status, error) {
	all := []Status{}
	err := protocol.EachBoard(func(b *protocol.Board) {
		if status := Read(b); status.PID != 0 {
			all = append(all, status)
		}
	})
	slices.SortFunc(all, func(a, b Status) int { return a.Started.Compare(b.Started) })
	return all, err
}

// Since returns what has been added since an earlier reading, with the rates of that time.
// Fields that are tagged as levels keep their later value.
func (t Totals) Since(old Totals) Totals {
	subtract(reflect.ValueOf(&t).Elem(), reflect.ValueOf(old))
	t.Opens = t.Hits + t.Late + t.Misses
	t.HitRate, t.Rates = Ratio(t.Hits, t.Opens), t.rates()
	t.Guesses.Markov.rate()
	t.Guesses.GRU.rate()
	return t
}

func subtract(from, old reflect.Value) {
	switch from.Kind() {
	case reflect.Int64:
		from.SetInt(from.Int() - old.Int())
	case reflect.Float64:
		from.SetFloat(from.Float() - old.Float())
	case reflect.Array:
		for i := range from.Len() {
			subtract(from.Index(i), old.Index(i))
		}
	case reflect.Struct:
		for i := range from.NumField() {
			if from.Type().Field(i).Tag.Get("level") == "" {
				subtract(from.Field(i), old.Field(i))
			}
		}
	default:
	}
}
