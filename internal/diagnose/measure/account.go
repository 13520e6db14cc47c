package measure

import (
	"context"
	"log/slog"
	"path"
	"strings"
	"sync"
	"time"

	"gofetch/internal/diagnose/gain"
	"gofetch/internal/fetch"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/cost"
	"gofetch/internal/stats"
)

const (
	accountEvery = 200 * time.Millisecond
	// mostWaiting bounds the events that wait for the next turn, and mostFolders the folders whose sources are remembered.
	mostWaiting, mostFolders = 1 << 16, 1 << 16
	// Whether a mount forgets pages is tested once the job has opened so many files again.
	leastRereads = 64
)

// Account feeds the gain model with what the job and the engine do, and puts its results on the board.
// Its methods are safe for concurrent use, and only Run waits.
type Account struct {
	board   *protocol.Board
	ignored func(path string) bool
	// before is what an earlier engine of this job has left on the board.
	before stats.Status

	events struct {
		sync.Mutex
		waiting []protocol.Event
		lost    bool
	}

	mu      sync.Mutex // guards the model and its sources
	model   *gain.Model
	sources map[*fetch.Source]*gain.Source

	// Only Run uses these.
	fetcher   *fetch.Fetcher
	folders   map[string]*fetch.Source
	processes processes
	mapped    map[string]int64 // the sizes of the files that samples are made from
	program   int32            // the latest process to open remote code
	libraries chan library
	unknown   time.Duration
}

type library struct {
	path  string
	bytes int64
}

// NewAccount returns one that leaves out the paths that are ignored.
func NewAccount(board *protocol.Board, ignored func(path string) bool) *Account {
	return &Account{
		board: board, ignored: ignored, before: stats.Read(board), model: gain.New(), sources: map[*fetch.Source]*gain.Source{},
		folders: map[string]*fetch.Source{}, processes: newProcesses(board), mapped: map[string]int64{}, libraries: make(chan library, 1<<14),
	}
}

// Saw takes one of the job's events.
func (a *Account) Saw(event *protocol.Event) {
	switch event.Kind {
	case protocol.Ask, protocol.Opened, protocol.Checked, protocol.Listing, protocol.Consumed, protocol.Holding, protocol.Epoch, protocol.Used:
		a.events.Lock()
		defer a.events.Unlock()
		if len(a.events.waiting) < mostWaiting {
			a.events.waiting = append(a.events.waiting, *event)
		} else {
			a.events.lost = true
		}
	default:
	}
}

// source needs a.mu.
func (a *Account) source(from *fetch.Source) *gain.Source {
	if a.sources[from] == nil {
		a.sources[from] = &gain.Source{Name: from.Name, AsksAgain: from.Mount.IsFUSE()}
	}
	return a.sources[from]
}

// LookedUp implements fetch.Witness.
func (a *Account) LookedUp(name string, from *fetch.Source, size int64, roundTrips int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.model.LookedUp(name, a.source(from), size, roundTrips)
}

// Brought implements fetch.Witness.
func (a *Account) Brought(name string, bytes int64, inPlace bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.model.Brought(name, protocol.NotData(name), bytes, inPlace)
}

// Listing says that the engine begins to list a folder. The function that it returns says that it has ended.
func (a *Account) Listing(name string, from *fetch.Source) (done func(error)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.model.Listing(name, now())
	request := from.Meter.Begin(cost.List, now())
	return func(err error) { from.Meter.End(request, now(), 0, err != nil) }
}

// Loaded says that the engine has loaded a part of a shared library which the job used at its last start.
func (a *Account) Loaded(name string, bytes int64) {
	select {
	case a.libraries <- library{name, bytes}:
	default:
	}
}

var reasons = map[fetch.Outcome]gain.Reason{
	fetch.Failed: gain.Failed, fetch.TooLarge: gain.InPart, fetch.NoRoom: gain.NoRoom, fetch.Uncacheable: gain.Uncacheable, fetch.Changing: gain.Changing,
}

// Ended takes the outcome of a fetch.
func (a *Account) Ended(name string, result *fetch.Result) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.model.Left(name, reasons[result.Outcome])
	a.model.Ordinary(name, result.Outcome == fetch.Absent && !result.Remote)
}

func now() time.Duration { return time.Duration(protocol.Now()) }

// Run returns after a last turn once the context has ended. It may be held up by a mount that hangs.
func (a *Account) Run(ctx context.Context, fetcher *fetch.Fetcher) {
	a.fetcher = fetcher
	gauge, tested := host.NewGauge(), map[*fetch.Source]bool{}
	var memory int64
	var events []protocol.Event
	for ticks, turn, last := time.Tick(accountEvery), 0, false; !last; turn++ {
		select {
		case <-ticks:
		case <-ctx.Done():
			last = true
		}
		if turn%8 == 0 {
			memory = gauge.Spare()
		}
		a.events.Lock()
		events, a.events.waiting = a.events.waiting, events[:0]
		if a.events.lost {
			a.unknown, a.events.lost = a.unknown+accountEvery, false
		}
		a.events.Unlock()
		for i := range events {
			a.take(&events[i])
		}
		a.takeLibraries()
		a.processes.askKernel()
		for from, name := range a.tick(float64(memory)) {
			if !tested[from] && !last {
				tested[from] = true
				go a.testPages(ctx, name)
			}
		}
	}
}

// testPages finds out whether a plain run would have had to read a file again.
func (a *Account) testPages(ctx context.Context, name string) {
	if file, err := a.fetcher.Stat(ctx, name); err == nil && file.Regular() {
		ctx, leave := a.fetcher.OpenFiles().Enter(ctx, &file.Stat)
		defer leave()
		a.fetcher.KeepsPages(ctx, &file)
	}
}

// locate returns the source of a folder's files, or nil.
func (a *Account) locate(name string) *fetch.Source {
	folder := name[:strings.LastIndexByte(name, '/')+1]
	from, known := a.folders[folder]
	if known {
		return from
	}
	if object, ok := protocol.ParseObject(name); ok {
		from = a.fetcher.SourceAt(&source.Place{Real: object.URL()})
	} else if place, err := a.fetcher.Locate(name); err == nil && place.Mount.Kind() != host.Virtual {
		from = a.fetcher.SourceAt(&place)
	}
	if len(a.folders) >= mostFolders {
		clear(a.folders)
	}
	a.folders[folder] = from
	return from
}

func (a *Account) take(e *protocol.Event) {
	c := gain.Call{Thread: gain.Thread{PID: e.PID, ID: e.Thread}, At: time.Duration(e.Time), Path: e.Text}
	var used protocol.Consumption
	switch e.Kind {
	case protocol.Epoch:
		a.mu.Lock()
		defer a.mu.Unlock()
		a.model.Began(c)
		return
	case protocol.Consumed:
		used, c.Path = e.Consumption()
	case protocol.Used:
		if !protocol.IsObject(c.Path) {
			return // Consumed has said more
		}
	case protocol.Opened:
		if e.A&protocol.Overlapped != 0 {
			c.ID = 0
		}
	default:
	}
	if !protocol.ValidPath(c.Path) || a.ignored(c.Path) {
		return
	}
	within := c.Path
	if e.Kind == protocol.Listing {
		within += "/-"
	}
	c.Code = protocol.NotData(within) || protocol.OfTheSystem(within)
	from := a.locate(within)
	if from == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// On other mounts than remote ones, only what the engine has taken for data counts.
	remote := protocol.IsObject(c.Path) || from.Mount.Kind() == host.Remote
	named := e.Kind == protocol.Opened && e.A&protocol.Unknown == 0
	if c.Source = a.source(from); !remote && !named && (c.Code || !a.model.Knows(c.Path) || e.Kind == protocol.Ask) {
		return
	}
	switch e.Kind {
	case protocol.Opened:
		if a.model.Opened(c, gain.AnswerOf(e.A), e.A&protocol.Waited != 0); c.Code {
			a.program = e.PID
		}
	case protocol.Listing:
		a.model.Listed(c)
	case protocol.Checked:
		a.checked(c, from, e.A, time.Duration(e.B))
	case protocol.Consumed:
		a.model.Used(c, a.use(c.Path, e, used))
	case protocol.Used:
		a.model.UsedObject(c, float64(max(e.A, 0)), float64(max(e.B, 0)))
	default:
		a.model.Began(c)
	}
}

func (a *Account) checked(c gain.Call, from *fetch.Source, how int64, took time.Duration) {
	// Programs look for files of any kind, and at each folder above one, so only files with a suffix can start the reading of data.
	c.Code = c.Code || path.Ext(c.Path) == ""
	switch {
	case how == protocol.FromCopy:
		a.model.Described(c)
	case how&protocol.FromCopy != 0:
		a.model.Lacked(c)
	case how&protocol.Missed != 0:
		from.Meter.Saw(cost.Missing, took)
		a.model.Began(c)
	default:
		a.model.Looked(c, took)
	}
}

func (a *Account) use(name string, e *protocol.Event, used protocol.Consumption) gain.Use {
	u := gain.Use{
		Size: float64(used.Size), Bytes: float64(max(e.A, 0)), Runs: float64(max(e.B, 0)), Took: time.Duration(used.Took).Seconds(),
		Served: float64(used.Served), Mapped: used.Flags&protocol.OfMapping != 0, NoReadahead: used.Flags&protocol.NoReadahead != 0,
	}
	if used.Samples > 0 {
		if _, known := a.mapped[name]; !known && len(a.mapped) < mostFolders {
			a.mapped[name], a.mapped[""] = used.Size, a.mapped[""]+used.Size
		}
		u.Samples, u.SampleBytes = float64(used.Samples), stats.Ratio(a.mapped[""], a.board.Decoded.Length.Load())
	}
	return u
}

func (a *Account) takeLibraries() {
	for a.program != 0 && len(a.libraries) > 0 {
		loaded := <-a.libraries
		if from := a.locate(loaded.path); from != nil {
			a.mu.Lock()
			a.model.Loaded(gain.Call{Thread: gain.Thread{PID: a.program, ID: a.program}, At: now(), Path: loaded.path, Source: a.source(from), Code: true}, float64(loaded.bytes))
			a.mu.Unlock()
		}
	}
}

// tick publishes the model's results. It returns a file of each source of which the model needs to know whether it forgets pages.
func (a *Account) tick(memory float64) map[*fetch.Source]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	toTest := map[*fetch.Source]string{}
	for from, s := range a.sources {
		// A run that the cache serves wholly leaves the source alone.
		if s.Costs = from.Costs(); s.Costs.Forgets == nil && s.Rereads >= leastRereads && a.board.Counters.FetchedBytes.Load() > 0 {
			toTest[from] = s.Reread
		}
	}
	totals := stats.ReadTotals(a.board)
	t := a.model.Tick(gain.Tick{
		Now: now(), Read: a.processes.read, Memory: memory, Pauses: a.board.JobPID.Load() == 0,
		Decoding: totals.DecodingSaved() - a.before.DecodingSaved(),
	})
	t.Unpriced += a.unknown.Seconds()
	if job := a.board.AccountOf(a.board.JobPID.Load()); job != nil && job.Exiting.Load() != 0 {
		t.Job = max(t.Job-(now()-time.Duration(job.Exiting.Load())).Seconds(), 0)
	}
	a.publish(t)
	if slog.Default().Enabled(context.Background(), slog.LevelDebug) && t.Job > 0 {
		slog.Debug("account", "totals", t)
	}
	return toTest
}
