package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"gofetch/internal/bench"
	"gofetch/internal/diagnose/metrics"
)

const (
	jsonLimit = 16 << 20
	// simLimit is far above any grid of policies and sizes.
	simLimit = 10_000
)

var errUnknown = errors.New("it is not a file from `gofetch run --summary`, `--metrics-csv`, `gofetch sim --json` or `gofetch bench`")

// Add reads a summary, a CSV file of metrics, a simulation or a benchmark's summary, and tells which by its content.
func (p *Page) Add(name string, from io.Reader) error {
	text := bufio.NewReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	start, err := text.Peek(1024)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if start = bytes.TrimSpace(start); len(start) == 0 {
		return errors.New("it is empty")
	}
	if start[0] != '{' && start[0] != '[' {
		return p.addRecording(text)
	}
	content, err := io.ReadAll(io.LimitReader(text, jsonLimit+1))
	switch {
	case err != nil:
		return err
	case len(content) > jsonLimit:
		return fmt.Errorf("a JSON file may have %d bytes at most", jsonLimit)
	case !json.Valid(content):
		return fmt.Errorf("it is not valid JSON: %w", json.Unmarshal(content, new(any)))
	case bytes.TrimSpace(content)[0] == '[':
		return p.addSimulation(name, content)
	}
	return p.addSummary(content)
}

func (p *Page) addRecording(text io.Reader) error {
	recording, err := metrics.ReadCSV(text)
	if errors.Is(err, metrics.ErrNotMetrics) {
		return errUnknown
	} else if err != nil {
		return err
	}
	run := Summarize(recording.Status, 0, recording.Seconds)
	run.CacheDir, run.Timeline = "the cache", recording.Timeline
	return p.addRun(run)
}

func (p *Page) addSimulation(name string, content []byte) error {
	s := Simulation{Name: name}
	if json.Unmarshal(content, &s.Rows) != nil || len(s.Rows) == 0 || slices.ContainsFunc(s.Rows, func(row SimRow) bool {
		return row.Policy == "" || row.Requests <= 0 || row.Capacity < 0 || row.Misses < 0 || row.OnDemand != nil && *row.OnDemand < 0
	}) {
		return errUnknown
	}
	if len(s.Rows) > simLimit {
		return fmt.Errorf("a simulation may have %d rows at most", simLimit)
	}
	p.Simulations = append(p.Simulations, s)
	return nil
}

func (p *Page) addSummary(content []byte) error {
	var head struct {
		Version  *int
		Opens    json.RawMessage
		Datasets json.RawMessage
	}
	switch {
	case json.Unmarshal(content, &head) != nil || head.Version == nil || head.Opens == nil && head.Datasets == nil:
		return errUnknown
	case *head.Version != 1:
		return fmt.Errorf("its version is %d, and this GoFetch reads version 1", *head.Version)
	case head.Opens == nil: // a run's summary has datasets too
		var b bench.Summary
		if err := json.Unmarshal(content, &b); err != nil {
			return err
		}
		if len(b.Datasets) == 0 {
			return errors.New("that benchmark ended before its first run")
		}
		p.Benchmarks = append(p.Benchmarks, b)
		return nil
	}
	var run Summary
	if err := json.Unmarshal(content, &run); err != nil {
		return err
	}
	return p.addRun(run)
}

func (p *Page) addRun(run Summary) error {
	for _, point := range run.Timeline {
		for _, x := range []*float64{&point.Seconds, &point.SamplesPerSecond, &point.OpensPerSecond, &point.BytesPerSecond, point.WaitShare, point.IdleShare, point.HitRate, point.GPUUse} {
			if x != nil && !(math.Abs(*x) < 1e15) {
				return fmt.Errorf("its timeline holds %g, which no run can have measured", *x)
			}
		}
	}
	p.Runs = append(p.Runs, run)
	return nil
}
