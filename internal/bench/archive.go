package bench

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"gofetch/internal/atomicfile"
	"gofetch/internal/escape"
	"gofetch/internal/host"
	"gofetch/internal/stats"
)

// SummaryFile is the one in a folder of results that a report is made from.
const SummaryFile = "summary.json"

// unfinished ends a folder's name until its last run is in.
const unfinished = "-unfinished"

// archive is one benchmark's own folder. Its files are replaced whole after each run.
type archive struct {
	Summary
	folder string
	runs   []Run
}

func newArchive(out, command string, settings Settings, say func(string, ...any)) (*archive, error) {
	if err := os.MkdirAll(out, 0o777); err != nil {
		return nil, err
	}
	earlier, _ := os.ReadDir(out) // it was just made, or is there
	for _, entry := range earlier {
		if strings.HasSuffix(entry.Name(), unfinished) {
			say("%s is from a benchmark that did not finish: `gofetch report` shows the runs that did, or you can delete it", filepath.Join(out, entry.Name()))
		}
	}
	a := &archive{Summary: Summary{Version: 1, Started: time.Now(), Command: command, Machine: machine(), Settings: settings, Datasets: []Dataset{}, Notes: []string{}}}
	stamp := filepath.Join(out, a.Started.Format("2006-01-02T15-04-05"))
	for name, n := stamp, 2; ; name, n = fmt.Sprintf("%s.%d", stamp, n), n+1 {
		if _, err := os.Lstat(name); err == nil {
			continue
		}
		a.folder = name + unfinished
		if err := os.Mkdir(a.folder, 0o777); err == nil {
			return a, os.Mkdir(filepath.Join(a.folder, "metrics"), 0o777)
		} else if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
}

func machine() Machine {
	m := Machine{Cores: host.Cores(), Kernel: host.Sysfs("/").Text("proc/sys/kernel/osrelease")}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if processors, err := proc.CPUInfo(); err == nil && len(processors) > 0 {
			m.Processor = processors[0].ModelName
		}
	}
	return m
}

func (a *archive) current() *Dataset { return &a.Datasets[len(a.Datasets)-1] }

func (a *archive) metricsPath(run Run) string {
	return filepath.Join(a.folder, "metrics", fmt.Sprintf("%s-%s-%d.csv", run.Dataset, run.Mode, run.Number))
}

func (a *archive) runsOf(dataset string) []Run {
	return slices.DeleteFunc(slices.Clone(a.runs), func(run Run) bool { return run.Dataset != dataset })
}

func (a *archive) add(run Run) error {
	a.runs, a.Machine.Torch = append(a.runs, run), run.Torch
	a.current().Modes = outcomes(a.runsOf(run.Dataset))
	return a.save()
}

func (a *archive) save() error {
	asJSON := func(value any) func(io.Writer) error {
		return func(w io.Writer) error {
			encoder := json.NewEncoder(w)
			encoder.SetIndent("", "  ")
			return encoder.Encode(value)
		}
	}
	for name, fill := range map[string]func(io.Writer) error{SummaryFile: asJSON(a.Summary), "predictor_accuracy.json": asJSON(a.accuracy()), "runs.csv": a.writeRuns} {
		if err := atomicfile.Write(filepath.Join(a.folder, name), fill); err != nil {
			return err
		}
	}
	return nil
}

// close returns the folder's last name, or none if no run came of it.
func (a *archive) close(complete bool) (string, error) {
	if len(a.runs) == 0 {
		return "", os.RemoveAll(a.folder)
	}
	a.Complete = complete
	if err := a.save(); err != nil || !complete {
		return a.folder, err
	}
	finished := strings.TrimSuffix(a.folder, unfinished)
	if err := os.Rename(a.folder, finished); err != nil {
		return a.folder, err
	}
	return finished, nil
}

func (a *archive) writeRuns(w io.Writer) error {
	number := func(x float64) string { return strconv.FormatFloat(x, 'f', 4, 64) }
	rows := [][]string{{
		"version", "dataset", "mode", "run", "workers", "samples", "seconds", "copy_seconds", "wait_seconds", "samples_per_second",
		"peak_memory_bytes", "hit_rate", "late", "wasted", "bound", "digest", "storage",
	}}
	for _, d := range a.Datasets {
		for _, r := range a.runsOf(d.Name) {
			ofEngine := make([]string, 4)
			if e := r.engine; e != nil {
				ofEngine = []string{number(e.HitRate), fmt.Sprint(e.Late), fmt.Sprint(e.Wasted), string(e.Verdict.Bound)}
			}
			rows = append(rows, slices.Concat([]string{
				"1", r.Dataset, string(r.Mode), fmt.Sprint(r.Number), fmt.Sprint(r.Workers), fmt.Sprint(r.Samples), number(r.Seconds + r.CopySeconds),
				number(r.CopySeconds), number(r.WaitSeconds), number(r.Speed()), fmt.Sprint(r.PeakMemory),
			}, ofEngine, []string{"crc-" + r.Digest, escape.Cell(d.Storage)}))
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// accuracy is one predictor's record on one dataset, over all runs.
type accuracy struct {
	Dataset   string `json:"dataset"`
	Predictor Mode   `json:"predictor"`
	stats.PredictorTotals
	// Coverage is the share of opens that it predicted.
	Coverage float64         `json:"coverage"`
	Training json.RawMessage `json:"training,omitempty"`
}

func (a *archive) accuracy() any {
	all := []accuracy{}
	for _, d := range a.Datasets {
		for _, mode := range Modes() {
			one, opens := accuracy{Dataset: d.Name, Predictor: mode}, int64(0)
			for _, run := range a.runsOf(d.Name) {
				if e := run.engine; run.Mode == mode && e != nil {
					own := map[Mode]stats.PredictorTotals{Plan: {Right: e.PlanRight, Wrong: e.PlannedUnread}, Markov: e.Guesses.Markov, GRU: e.Guesses.GRU}[mode]
					one.Right, one.Wrong, opens = one.Right+own.Right, one.Wrong+own.Wrong, opens+e.Opens
				}
			}
			if one.Accuracy, one.Coverage = stats.Ratio(one.Right, one.Right+one.Wrong), stats.Ratio(one.Right, opens); mode == GRU {
				one.Training = d.training
			}
			if opens > 0 {
				all = append(all, one)
			}
		}
	}
	return map[string]any{"version": 1, "predictors": all}
}
