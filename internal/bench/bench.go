// Package bench is the benchmark suite: it times one PyTorch job on slow storage with GoFetch and with
// its rivals, and archives the figures. docs/benchmarks.md gives the method.
package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/bench/corpus"
	"gofetch/internal/supervisor"
)

// Mode is one way to run the job.
type Mode string

// The modes.
const (
	Standard    Mode = "standard"
	BestWorkers Mode = "best-workers"
	CopyFirst   Mode = "copy-first"
	Plan        Mode = "plan"
	Markov      Mode = "markov"
	GRU         Mode = "gru"
	Local       Mode = "local"
)

// Modes lists them in the order of running.
func Modes() []Mode { return []Mode{Standard, BestWorkers, CopyFirst, Plan, Markov, GRU, Local} }

// UsesGoFetch tells GoFetch's modes from its rivals.
func (m Mode) UsesGoFetch() bool { return m == Plan || m == Markov || m == GRU }

// Title names the mode in tables.
func (m Mode) Title() string {
	return map[Mode]string{
		Standard: "PyTorch", BestWorkers: "PyTorch, best workers", CopyFirst: "copy first",
		Plan: "GoFetch, plan", Markov: "GoFetch, Markov", GRU: "GoFetch, GRU", Local: "warm local (ceiling)",
	}[m]
}

// Settings are what a benchmark's figures depend on. A zero leaves the choice to the dataset.
type Settings struct {
	Modes        []Mode  `json:"modes"`
	Storage      string  `json:"storage"`
	Samples      int     `json:"samples"`
	BatchSize    int     `json:"batch_size"`
	StepMillis   float64 `json:"step_ms"` // negative for the dataset's own
	Workers      int     `json:"workers"`
	MostWorkers  int     `json:"most_workers"`
	Runs         int     `json:"runs"`
	Epochs       int     `json:"epochs"`
	WarmupEpochs int     `json:"warmup_epochs"`
	DropCaches   bool    `json:"drop_caches"`
	TraceEpochs  int     `json:"trace_epochs"`
	GRUEpochs    int     `json:"gru_epochs"`
	NoShuffle    bool    `json:"no_shuffle"`
	// Prefetch are flags for `gofetch run`.
	Prefetch []string `json:"prefetch_flags"`
}

// Suite is one benchmark to run.
type Suite struct {
	Settings
	Datasets []corpus.Corpus
	// Lenient lets a made-up dataset stand in for one that cannot be had, and the local disk for a mount that cannot be made.
	LenientData, LenientStorage bool
	Sources                     corpus.Options
	Python, Out, Command        string

	program, job, scratch string
	archive               *archive
}

// Run runs the suite, and returns what it has measured also when it fails.
func (s *Suite) Run(ctx context.Context) (summary Summary, folder string, err error) {
	leave, err := s.enter(ctx)
	if err != nil {
		return Summary{}, "", err
	}
	defer leave()
	// All data comes first, so that a failed download costs no measuring.
	var all []*trials
	var notes []string
	for _, c := range s.Datasets {
		t, note, err := s.prepare(ctx, c)
		if err != nil {
			return Summary{}, "", err
		}
		all, notes = append(all, t), append(notes, note...)
	}
	if s.archive, err = newArchive(s.Out, s.Command, s.Settings, s.Sources.Say); err != nil {
		return Summary{}, "", fmt.Errorf("cannot keep results: %w; choose another --out", err)
	}
	for _, note := range notes {
		s.note("%s", note)
	}
	for i := 0; i < len(all) && err == nil; i++ {
		err = all[i].run(ctx)
	}
	folder, closing := s.archive.close(err == nil)
	return s.archive.Summary, folder, errors.Join(err, closing)
}

func (s *Suite) note(format string, values ...any) {
	if note := fmt.Sprintf(format, values...); !slices.Contains(s.archive.Notes, note) {
		s.Sources.Say("%s", note)
		s.archive.Notes = append(s.archive.Notes, note)
	}
}

// enter takes the work folder. One suite at a time may have it: two would also spoil each other's timings.
func (s *Suite) enter(ctx context.Context) (leave func(), err error) {
	if s.program, err = os.Executable(); err != nil {
		return nil, err
	}
	packageDir, err := supervisor.PackageDir()
	if err != nil {
		return nil, err
	}
	s.job, s.scratch = filepath.Join(packageDir, "_bench", "job.py"), filepath.Join(s.Sources.Work, "gofetch-scratch")
	if err := checkPython(ctx, s.Python); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.Sources.Work, 0o700); err != nil {
		return nil, fmt.Errorf("%w; choose another --work-dir", err)
	}
	lock, err := os.Open(s.Sources.Work)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		lock.Close()
		return nil, fmt.Errorf("another benchmark is using %s; wait for it to end", s.Sources.Work)
	}
	leave = func() {
		clearScratch(s.scratch)
		lock.Close()
	}
	clearScratch(s.scratch) // a killed run's
	if err := os.MkdirAll(s.scratch, 0o700); err != nil {
		leave()
		return nil, fmt.Errorf("%w; choose another --work-dir", err)
	}
	return leave, nil
}

func (s *Suite) prepare(ctx context.Context, c corpus.Corpus) (t *trials, notes []string, err error) {
	if s.Samples > 0 {
		c.Samples = s.Samples
	}
	if s.BatchSize > 0 {
		c.BatchSize = s.BatchSize
	}
	if s.StepMillis >= 0 {
		c.Step = time.Duration(s.StepMillis * float64(time.Millisecond))
	}
	data, err := c.Prepare(ctx, c.Samples, s.Sources)
	if s.LenientData && ctx.Err() == nil && (errors.Is(err, corpus.ErrDownload) || errors.Is(err, corpus.ErrAbsent)) {
		all := corpus.All()
		t, notes, again := s.prepare(ctx, all[slices.IndexFunc(all, func(other corpus.Corpus) bool { return other.Name == c.StandIn })])
		return t, append(notes, fmt.Sprintf("%s was not measured, and the made-up %s stands in for it: %v", c.Name, c.StandIn, err)), again
	}
	if data.Unverified != "" {
		notes = append(notes, fmt.Sprintf("%s does not have the published checksum, so these may not be the real %s", data.Unverified, c.Name))
	}
	if data.Samples < c.Samples {
		notes = append(notes, fmt.Sprintf("%s has only %d samples", c.Name, data.Samples))
	}
	return &trials{Suite: s, corpus: c, data: data}, notes, err
}
