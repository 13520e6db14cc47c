package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"gofetch/internal/stats"
)

// Run is one timed job.
type Run struct {
	Dataset string
	Mode    Mode
	Number  int
	Workers int
	jobResult
	CopySeconds float64
	engine      *engineSummary
}

// Speed is samples a second, with the time of a copy counted.
func (r Run) Speed() float64 { return stats.Ratio(float64(r.Samples), r.Seconds+r.CopySeconds) }

// Summary is what summary.json holds.
type Summary struct {
	Version  int       `json:"version"`
	Complete bool      `json:"complete"`
	Started  time.Time `json:"started"`
	Command  string    `json:"command"`
	Machine  Machine   `json:"machine"`
	Settings Settings  `json:"settings"`
	Datasets []Dataset `json:"datasets"`
	Notes    []string  `json:"notes"`
}

// Machine is what the figures were taken on.
type Machine struct {
	Processor string  `json:"processor"`
	Cores     float64 `json:"cores"`
	Kernel    string  `json:"kernel"`
	Torch     string  `json:"torch"`
}

// Dataset is the figures for one dataset.
type Dataset struct {
	Name            string    `json:"name"`
	About           string    `json:"about"`
	Storage         string    `json:"storage"`
	Samples         int       `json:"samples"`
	Bytes           int64     `json:"bytes"`
	BatchSize       int       `json:"batch_size"`
	StepSeconds     float64   `json:"step_seconds"`
	TrainingSeconds float64   `json:"gru_training_seconds,omitempty"`
	WorkerSearch    []Attempt `json:"worker_search,omitempty"`
	Modes           []Outcome `json:"modes"`

	training json.RawMessage // what `gofetch train gru` printed
}

// Attempt is one count of workers that was tried.
type Attempt struct {
	Workers          int     `json:"workers"`
	SamplesPerSecond float64 `json:"samples_per_second"`
}

// Outcome sums up one mode's runs. Each ratio is taken within a round, and is absent if its other mode was not run.
type Outcome struct {
	Mode             Mode    `json:"mode"`
	Workers          int     `json:"workers"`
	Runs             int     `json:"runs"`
	SamplesPerSecond Spread  `json:"samples_per_second"`
	Speedup          *Spread `json:"speedup,omitempty"`
	OverBestWorkers  *Spread `json:"speedup_over_best_workers,omitempty"`
	OfLocal          *Spread `json:"share_of_local,omitempty"`
	HitRate          *Spread `json:"hit_rate,omitempty"`
	PeakMemoryBytes  int64   `json:"peak_memory_bytes"`
}

// Spread describes some runs' figures.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) *Spread {
	n := len(values)
	if n == 0 {
		return nil
	}
	slices.Sort(values)
	return &Spread{(values[(n-1)/2] + values[n/2]) / 2, values[0], values[n-1]}
}

// outcomes sums up one dataset's runs.
func outcomes(runs []Run) (all []Outcome) {
	for _, mode := range Modes() {
		o, ratios := Outcome{Mode: mode}, map[Mode][]float64{}
		var speeds, hits []float64
		for _, run := range runs {
			if run.Mode != mode {
				continue
			}
			o.Workers, o.Runs, o.PeakMemoryBytes = run.Workers, o.Runs+1, max(o.PeakMemoryBytes, run.PeakMemory)
			if speeds = append(speeds, run.Speed()); run.engine != nil {
				hits = append(hits, run.engine.HitRate)
			}
			for _, other := range runs {
				if other.Number == run.Number {
					ratios[other.Mode] = append(ratios[other.Mode], stats.Ratio(run.Speed(), other.Speed()))
				}
			}
		}
		if o.Runs > 0 {
			o.SamplesPerSecond, o.HitRate = *spreadOf(speeds), spreadOf(hits)
			o.Speedup, o.OverBestWorkers, o.OfLocal = spreadOf(ratios[Standard]), spreadOf(ratios[BestWorkers]), spreadOf(ratios[Local])
			all = append(all, o)
		}
	}
	return all
}

// Describe says what a dataset's figures were taken on.
func (s Summary) Describe(d Dataset) string {
	order, runs := "shuffled", fmt.Sprintf("median and range of %d runs", s.Settings.Runs)
	if s.Settings.NoShuffle {
		order = "in a fixed order"
	}
	if s.Settings.Runs == 1 {
		runs = "one run, so no spread (try --runs 3)"
	}
	if !s.Complete {
		runs = "NOT FINISHED"
	}
	return fmt.Sprintf("%s samples (%s) on %s, %s; epochs: %d; batches of %d, %g ms a step; %.3g cores; %s", humanize.Comma(int64(d.Samples)),
		humanize.Bytes(uint64(max(d.Bytes, 0))), d.Storage, order, s.Settings.Epochs, d.BatchSize, 1000*d.StepSeconds, s.Machine.Cores, runs)
}

// Table has a head, and a row for each mode.
func (d Dataset) Table() [][]string {
	times := func(s *Spread) string {
		switch {
		case s == nil:
			return "-"
		case s.Min == s.Max:
			return fmt.Sprintf("%.2fx", s.Median)
		}
		return fmt.Sprintf("%.2fx (%.2f-%.2f)", s.Median, s.Min, s.Max)
	}
	percent := func(s *Spread) string {
		if s == nil {
			return "-"
		}
		return fmt.Sprintf("%.0f%%", 100*s.Median)
	}
	rows := [][]string{{"mode", "workers", "samples/s", "speed-up", "over best workers", "of local", "hits", "peak memory"}}
	for _, o := range d.Modes {
		rows = append(rows, []string{
			o.Mode.Title(), fmt.Sprint(o.Workers), humanize.Comma(int64(o.SamplesPerSecond.Median + 0.5)),
			times(o.Speedup), times(o.OverBestWorkers), percent(o.OfLocal), percent(o.HitRate), humanize.Bytes(uint64(max(o.PeakMemoryBytes, 0))),
		})
	}
	return rows
}
