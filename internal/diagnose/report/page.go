package report

import (
	"cmp"
	_ "embed" // for the page's template
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"gofetch/internal/bench"
	"gofetch/internal/diagnose/advise"
	"gofetch/internal/diagnose/metrics"
	"gofetch/internal/escape"
	"gofetch/internal/stats"
)

//go:embed page.html
var pageTemplate string

// Page is all that one report shows.
type Page struct {
	Benchmarks  []bench.Summary `json:"benchmarks,omitempty"`
	Runs        []Summary       `json:"runs,omitempty"`
	Simulations []Simulation    `json:"simulations,omitempty"`
}

// Simulation is what `gofetch sim --json` printed.
type Simulation struct {
	Name string   `json:"name"`
	Rows []SimRow `json:"rows"`
}

// SimRow is one policy at one size.
type SimRow struct {
	Policy     string   `json:"policy"`
	Capacity   int64    `json:"capacity"`
	Requests   int64    `json:"requests"`
	Misses     int64    `json:"misses"`
	Confidence *float64 `json:"confidence,omitempty"`
	OnDemand   *int64   `json:"on_demand,omitempty"` // with a prefetcher, the misses that no guess covered
}

// section is one run, simulation or benchmarked dataset.
type section struct {
	Heading, Subject, Evidence string
	Advice, Notes              []string
	Figures                    [][2]string // a value and its name
	Bars                       []bars
	Charts                     []chart
	Table                      [][]string // the first row is its head
	Folded                     bool       // the table is
}

// WriteHTML writes one file that needs no network and runs no script.
func (p Page) WriteHTML(w io.Writer) error {
	var sections []section
	for _, b := range p.Benchmarks {
		sections = append(sections, benchSections(b)...)
	}
	for _, run := range p.Runs {
		sections = append(sections, run.section())
	}
	for _, s := range p.Simulations {
		sections = append(sections, s.section())
	}
	page, err := template.New("page").Funcs(template.FuncMap{"plain": escape.Text}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	return page.Execute(w, sections)
}

// count formats a number with three digits at least, and no needless zeros.
func count(x float64) string {
	scale := math.Pow(10, max(2-math.Floor(math.Log10(max(x, 1))), 0))
	return humanize.Commaf(math.Round(x*scale) / scale)
}

func percent(share float64) string {
	return strconv.FormatFloat(math.Round(1000*share)/10, 'f', -1, 64) + "%"
}

func (s Summary) section() section {
	v := s.Verdict
	out := section{Heading: "A run with no verdict", Subject: s.Command, Evidence: "it was too short to tell what limits it", Folded: true}
	if v.Bound != advise.Unjudged {
		out.Heading, out.Evidence, out.Advice = "Bound by "+string(v.Bound), v.Evidence, v.Advice
	}
	if v.Next != "" && !slices.Contains(out.Advice, v.Next) {
		out.Advice = slices.Concat([]string{"next step: " + v.Next}, out.Advice)
	}
	if v.PerBatch != (advise.PerBatch{}) {
		stage := func(name string, seconds float64, bounds ...advise.Bound) bar {
			return bar{name, advise.Span(seconds), seconds, slices.Contains(bounds, v.Bound)}
		}
		out.Bars = []bars{bars{"Stages: time for one batch", []bar{
			stage("storage", v.PerBatch.Storage, advise.ByLatency, advise.ByBandwidth), stage("decoding", v.PerBatch.Decoding, advise.ByDecoding),
			stage("transfer", v.PerBatch.Transfer, advise.ByTransfer), stage("compute", v.PerBatch.Compute, advise.ByCompute),
		}}.layOut()}
	}
	out.Notes = slices.Concat(s.timeLines(), s.totalsLines(), s.Notes)
	if s.ExitStatus != 0 {
		out.Notes = append(out.Notes, fmt.Sprintf("the job ended with status %d", s.ExitStatus))
	}
	out.Figures = [][2]string{{advise.Span(s.Seconds), "in all"}}
	if s.Batches > 0 {
		out.Figures = append(out.Figures, [2]string{count(s.SamplesPerSecond), "samples a second"}, [2]string{Percent(s.WaitShare), "waiting for data"})
	}
	if s.Opens > 0 {
		out.Figures = append(out.Figures, [2]string{Percent(s.HitRate), "of opens were local"})
	}
	if v.JobGain > 0 {
		out.Figures = append(out.Figures, [2]string{fmt.Sprintf("%.1f×", v.JobGain), "estimated gain"})
	} else if s.Observing != 0 && v.Gain > 0 { // a summary of an earlier release
		out.Figures = append(out.Figures, [2]string{fmt.Sprintf("%.1f×", v.Gain), "estimated gain"})
	}
	out.Charts, out.Table = s.charts(), s.table()
	return out
}

func (s Summary) charts() []chart {
	unit, unitName := 1.0, " s"
	if s.Seconds > 4*3600 {
		unit, unitName = 3600, " h"
	} else if s.Seconds > 300 {
		unit, unitName = 60, " min"
	}
	over := func(name string, value func(metrics.Point) *float64) series {
		line := series{name: name}
		for _, p := range s.Timeline {
			line.x, line.y = append(line.x, p.Seconds/unit), append(line.y, *cmp.Or(value(p), new(math.NaN())))
		}
		return line
	}
	clock := axis{format: func(x float64) string { return count(x) + unitName }}
	shares := axis{format: percent, most: 1}
	speed := over("samples a second", func(p metrics.Point) *float64 { return &p.SamplesPerSecond })
	if s.Samples == 0 {
		speed = over("opens a second", func(p metrics.Point) *float64 { return &p.OpensPerSecond })
	}
	const since = "time since the start"
	charts := slices.Concat(
		plot("Throughput", since, clock, axis{format: count}, speed),
		plot("Stalls", since, clock, shares,
			over("loop waiting for data", func(p metrics.Point) *float64 { return p.WaitShare }),
			over("workers idle", func(p metrics.Point) *float64 { return p.IdleShare }),
			over("GPUs busy", func(p metrics.Point) *float64 { return p.GPUUse })),
		plot("Hit rate", since, clock, shares, over("opens that were local", func(p metrics.Point) *float64 { return p.HitRate })),
	)
	if s.FetchBytes+s.BytesWarmed > 0 {
		charts = append(charts, plot("Source", since, clock, axis{format: func(x float64) string { return Bytes(int64(x)) }},
			over("read by the engine each second", func(p metrics.Point) *float64 { return &p.BytesPerSecond }))...)
	}
	return charts
}

func (s Summary) table() [][]string {
	rows := [][]string{
		{"measure", "whole run"},
		{"opens", humanize.Comma(s.Opens)},
		{"hits in memory", Percent(s.MemoryHitRate)}, {"hits in the cache directory", Percent(s.DiskHitRate)},
		{"late fetches", humanize.Comma(s.Late)}, {"misses", humanize.Comma(s.Misses)}, {"wasted fetches", humanize.Comma(s.Wasted)},
	}
	add := func(known bool, name, value string) {
		if known {
			rows = append(rows, []string{name, value})
		}
	}
	add(s.Fetches > 0, "a fetch: p50, p90, p99", advise.Span(s.FetchP50)+", "+advise.Span(s.FetchP90)+", "+advise.Span(s.FetchP99))
	add(s.PlanRight+s.PlannedUnread > 0, "accuracy of the exact plan", Percent(s.PlanAccuracy))
	add(s.Guesses.Markov.Right+s.Guesses.Markov.Wrong > 0, "accuracy of Markov", Percent(s.Guesses.Markov.Accuracy))
	add(s.Guesses.GRU.Right+s.Guesses.GRU.Wrong > 0, "accuracy of the GRU", Percent(s.Guesses.GRU.Accuracy))
	add(s.Batches > 0, "the loop waited", advise.Span(s.WaitSeconds))
	add(s.WorkerSeconds > 0, "workers were idle", Percent(s.WorkerIdleShare))
	add(s.Batches > 0, "transfer", advise.Span(s.TransferSeconds))
	add(s.GPUReadings > 0, "GPU use", Percent(s.GPUUse))
	return rows
}

func (s Simulation) section() section {
	out := section{Heading: "Miss ratio by cache size", Subject: s.Name, Folded: true, Table: [][]string{{"policy", "capacity", "requests", "misses", "miss ratio"}}}
	var curves []series
	for _, row := range s.Rows {
		name := row.Policy
		if row.Confidence != nil {
			name += fmt.Sprintf(", prefetching from %g", *row.Confidence)
		}
		if row.OnDemand != nil {
			row.Misses = *row.OnDemand
		}
		if !slices.ContainsFunc(curves, func(c series) bool { return c.name == name }) {
			curves = append(curves, series{name: name})
		}
		curve, ratio := &curves[slices.IndexFunc(curves, func(c series) bool { return c.name == name })], stats.Ratio(row.Misses, row.Requests)
		at, _ := slices.BinarySearch(curve.x, float64(row.Capacity))
		curve.x, curve.y = slices.Insert(curve.x, at, float64(row.Capacity)), slices.Insert(curve.y, at, ratio)
		out.Table = append(out.Table, []string{name, humanize.Comma(row.Capacity), humanize.Comma(row.Requests), humanize.Comma(row.Misses), percent(ratio)})
	}
	byCapacity := func(a, b SimRow) int { return cmp.Compare(a.Capacity, b.Capacity) }
	least, most := slices.MinFunc(s.Rows, byCapacity).Capacity, slices.MaxFunc(s.Rows, byCapacity).Capacity
	if least == most {
		out.Notes, out.Folded = []string{"one cache size gives points; several give curves, as with --cache 0.05,0.1,0.2"}, false
	}
	out.Charts = plot("Miss ratio", "capacity", axis{format: count, log: least > 0 && most/least >= 30}, axis{format: percent}, curves...)
	return out
}

func benchSections(b bench.Summary) (sections []section) {
	for _, d := range b.Datasets {
		speeds := bars{Title: "Samples a second"}
		for _, m := range d.Modes {
			speeds.Bars = append(speeds.Bars, bar{m.Mode.Title(), count(m.SamplesPerSecond.Median), m.SamplesPerSecond.Median, m.Mode.UsesGoFetch()})
		}
		sections = append(sections, section{
			Heading: "Benchmark: " + d.Name, Subject: b.Command, Evidence: b.Describe(d), Notes: b.Notes, Bars: []bars{speeds.layOut()}, Table: d.Table(),
		})
	}
	return sections
}
