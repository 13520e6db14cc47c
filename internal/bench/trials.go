package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"gofetch/internal/bench/corpus"
	"gofetch/internal/diagnose/advise"
	"gofetch/internal/stats"
)

// traceSeed shuffles the traced epochs. Timed runs have other seeds, or a predictor would be tested on the order that it learned.
const traceSeed = 0

// trials are the runs on one dataset.
type trials struct {
	*Suite
	corpus  corpus.Corpus
	data    corpus.Prepared
	storage storage
	best    int // workers
}

func (t *trials) in(name string) string { return filepath.Join(t.scratch, t.corpus.Name+"-"+name) }

func (t *trials) run(ctx context.Context) (err error) {
	if err := t.openStorage(ctx); err != nil {
		return err
	}
	defer t.storage.close()
	t.archive.Datasets = append(t.archive.Datasets, Dataset{
		Name: t.corpus.Name, About: t.corpus.About, Storage: t.storage.about, Samples: t.data.Samples, Bytes: t.data.Bytes,
		BatchSize: t.corpus.BatchSize, StepSeconds: t.corpus.Step.Seconds(),
	})
	for _, step := range []func(context.Context) error{t.warmUp, t.learn, t.findBestWorkers} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	// The modes take turns, so that a slow period of the machine falls on all of them.
	for number := 1; number <= t.Runs; number++ {
		digest := ""
		for _, mode := range t.Modes {
			run, err := t.time(ctx, mode, number)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", t.corpus.Name, mode, err)
			}
			if digest != "" && run.Digest != digest {
				return fmt.Errorf("on %s the batches of %s differ from those of %s, which they never should; please report this", t.corpus.Name, mode, t.Modes[0])
			}
			digest = run.Digest
			t.Sources.Say("%s, run %d of %d, %s: %.0f samples a second", t.corpus.Name, number, t.Runs, mode, run.Speed())
			if err := t.archive.add(run); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trials) command(root string, workers, epochs, seed int) []string {
	shuffle := 1
	if t.NoShuffle {
		shuffle = 0
	}
	return []string{
		t.Python, t.job, root, fmt.Sprint("--workers=", workers), fmt.Sprint("--epochs=", epochs), fmt.Sprint("--seed=", seed), fmt.Sprint("--shuffle=", shuffle),
		fmt.Sprint("--batch-size=", t.corpus.BatchSize), fmt.Sprint("--image-size=", t.corpus.ImageSize), fmt.Sprint("--step=", t.corpus.Step.Seconds()),
	}
}

// onStorage runs the job on the storage, as cold as the settings make it, under `gofetch run` if there are flags for it.
func (t *trials) onStorage(ctx context.Context, flags []string, workers, epochs, seed int) (result jobResult, err error) {
	command := t.command(t.storage.root, workers, epochs, seed)
	if flags != nil {
		defer os.RemoveAll(t.in("cache"))
		command = slices.Concat([]string{t.program, "run", "--quiet", "--cache-dir", t.in("cache")}, flags, []string{"--"}, command)
	}
	err = t.storage.use(ctx, func() (err error) {
		result, err = runJob(ctx, command)
		return err
	})
	return result, err
}

func (t *trials) warmUp(ctx context.Context) error {
	if t.WarmupEpochs == 0 {
		return nil
	}
	t.Sources.Say("%s: warming up", t.corpus.Name)
	_, err := t.onStorage(ctx, nil, max(t.Workers, min(8, t.MostWorkers)), t.WarmupEpochs, traceSeed)
	return err
}

// learn records the trace that the learned predictors start from, and trains the GRU on it.
func (t *trials) learn(ctx context.Context) error {
	if !slices.Contains(t.Modes, Markov) && !slices.Contains(t.Modes, GRU) {
		return nil
	}
	if !t.NoShuffle {
		t.note("a fresh shuffle cannot be learned, so Markov and the GRU can gain only with --no-shuffle")
	}
	t.Sources.Say("%s: recording a trace", t.corpus.Name)
	if _, err := t.onStorage(ctx, []string{"--traces", t.in("traces.db")}, t.Workers, t.TraceEpochs, traceSeed); err != nil {
		return fmt.Errorf("recording a trace: %w", err)
	}
	if !slices.Contains(t.Modes, GRU) {
		return nil
	}
	t.Sources.Say("%s: training the GRU", t.corpus.Name)
	began := time.Now()
	printed, err := runTool(ctx, t.program, "train", "gru", "--traces", t.in("traces.db"), "--epochs", strconv.Itoa(t.GRUEpochs), "--out", t.in("gru.pt"), "--python", t.Python, "--json")
	if err != nil {
		return fmt.Errorf("training the GRU: %w", err)
	}
	dataset := t.archive.current()
	if dataset.TrainingSeconds = time.Since(began).Seconds(); json.Valid(printed) {
		dataset.training = printed
	}
	return nil
}

// findBestWorkers doubles the workers until that makes the job slower. The winner is then timed anew, without the luck that chose it.
func (t *trials) findBestWorkers(ctx context.Context) error {
	if t.best = t.Workers; !slices.Contains(t.Modes, BestWorkers) {
		return nil
	}
	fastest := 0.0
	try := func(workers int) (speed float64, err error) {
		result, err := t.onStorage(ctx, nil, workers, t.Epochs, traceSeed)
		if err != nil {
			return 0, fmt.Errorf("trying %d workers: %w; --most-workers sets a lower limit", workers, err)
		}
		if speed = float64(result.Samples) / result.Seconds; speed > fastest {
			t.best, fastest = workers, speed
		}
		t.Sources.Say("%s: %d workers give %.0f samples a second", t.corpus.Name, workers, speed)
		t.archive.current().WorkerSearch = append(t.archive.current().WorkerSearch, Attempt{workers, speed})
		return speed, nil
	}
	first := min(8, t.MostWorkers)
	for workers := first; workers <= t.MostWorkers; workers *= 2 {
		if speed, err := try(workers); err != nil {
			return err
		} else if speed < 0.95*fastest {
			break
		}
	}
	for workers := first; t.best == workers && workers > 1; workers /= 2 {
		if _, err := try(workers / 2); err != nil {
			return err
		}
	}
	return nil
}

func (t *trials) time(ctx context.Context, mode Mode, number int) (run Run, err error) {
	run = Run{Dataset: t.corpus.Name, Mode: mode, Number: number, Workers: t.Workers}
	switch mode {
	case BestWorkers:
		run.Workers = t.best
		fallthrough
	case Standard:
		run.jobResult, err = t.onStorage(ctx, nil, run.Workers, t.Epochs, number)
	case CopyFirst:
		defer os.RemoveAll(t.in("copy"))
		err = t.storage.use(ctx, func() error {
			began := time.Now()
			defer func() { run.CopySeconds = time.Since(began).Seconds() }()
			return copyTree(ctx, t.storage.root, t.in("copy"))
		})
		if err == nil {
			run.jobResult, err = runJob(ctx, t.command(t.in("copy"), run.Workers, t.Epochs, number))
		}
	case Local:
		if err = eachFile(ctx, t.data.Root, loadPages); err == nil {
			run.jobResult, err = runJob(ctx, t.command(t.data.Root, run.Workers, t.Epochs, number))
		}
	default:
		err = t.timeGoFetch(ctx, &run)
	}
	return run, err
}

// engineSummary is what the suite reads of a run's summary.
type engineSummary struct {
	stats.Totals
	Verdict advise.Verdict
	Notes   []string
}

func (t *trials) timeGoFetch(ctx context.Context, run *Run) (err error) {
	flags := []string{"--summary", t.in("summary.json"), "--metrics-interval=250ms", "--metrics-csv", t.archive.metricsPath(*run)}
	if run.Mode != Plan {
		// Each run gets a copy, so that none learns from the one before.
		traces := filepath.Join(t.in("traces"), "traces.db")
		defer os.RemoveAll(filepath.Dir(traces))
		if err := copyFile(t.in("traces.db"), traces); err != nil {
			return err
		}
		flags = append(flags, "--predictor", string(run.Mode), "--traces", traces)
	}
	if run.Mode == GRU {
		flags = append(flags, "--model", t.in("gru.pt"))
	}
	if run.jobResult, err = t.onStorage(ctx, append(flags, t.Prefetch...), run.Workers, t.Epochs, run.Number); err != nil {
		return err
	}
	text, err := os.ReadFile(t.in("summary.json"))
	if err != nil {
		return err
	}
	run.engine = &engineSummary{}
	if err := json.Unmarshal(text, run.engine); err != nil {
		return err
	}
	for _, note := range run.engine.Notes {
		t.note("%s, %s: %s", run.Dataset, run.Mode, note)
	}
	return nil
}
