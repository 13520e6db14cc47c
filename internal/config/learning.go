package config

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// DefaultModel is where `gofetch train gru` saves its model, and where a run looks for one.
const DefaultModel = "models/prefetch_gru.pt"

// Learning holds the settings for traces and learned predictors.
type Learning struct {
	Traces     string
	TracesSize Size
	TracesKeep Duration

	Predictor string
	Markov    Switch
	GRU       AutoSwitch
	Model     string
	// Folder is where the user was, for DefaultModel.
	Folder string

	Policy     string
	Confidence float64
	RateLimit  float64
	TopK       Count
	BatchSize  Count
	SizeMB     float64
}

func defaultLearning() Learning {
	folder, _ := os.Getwd() // without one, no default model is found
	return Learning{
		TracesSize: 1e9, Predictor: "auto", Markov: true, GRU: "auto", Folder: folder,
		Policy: "heap", Confidence: 0.6, TopK: 128, BatchSize: 1, SizeMB: 1024,
	}
}

func (l *Learning) table() []setting {
	return []setting{
		{"traces", "storage.db_path", (*Path)(&l.Traces), "record what the job reads in this SQLite file, and learn from the runs that it holds"},
		{"traces-size", "storage.max_size", &l.TracesSize, "most space for traces, past which the oldest go; 0 records nothing more, auto sets no limit"},
		{"traces-keep", "storage.retention", &l.TracesKeep, "delete traces that are older than this, such as 30d (default: keep them)"},
		{"predictor", "predictor.mode", oneOf(&l.Predictor, "auto", "plan", "markov", "gru"), "what predicts the reads; auto takes the exact plan first, and learned guesses where there is none"},
		{"markov", "predictor.baseline.enabled", &l.Markov, "let auto guess from history, numbered names and directory order"},
		{"gru", "predictor.ml.enabled", &l.GRU, "let auto guess with the GRU; auto means if there is a model"},
		{"model", "predictor.ml.model_path", (*Path)(&l.Model), "the GRU's model (default: " + DefaultModel + ")"},
		{"policy", "prefetcher.policy_type", oneOf(&l.Policy, "heap", "fifo"), "fetch the surest guess first, or the oldest"},
		{"prefetch-confidence", "prefetcher.confidence_threshold", number{&l.Confidence, 1}, "least confidence in a guess to act on, from 0 to 1"},
		{"prefetch-rate-limit", "prefetcher.rate_limit_per_sec", number{&l.RateLimit, 1e9}, "most guesses to fetch a second (default: no limit)"},
		{"prefetch-top-k", "prefetcher.top_k_predictions", &l.TopK, "most files that a predictor guesses ahead of each worker"},
		{"prefetch-batch-size", "prefetcher.batch_size", &l.BatchSize, "guesses that are dispatched together"},
		{"prefetch-size-mb", "prefetcher.max_prefetch_size_mb", number{&l.SizeMB, 1e9}, "largest file to fetch on a guess, in MiB"},
	}
}

// Plans reports whether the sampler's order is to be read.
func (l *Learning) Plans() bool { return l.Predictor == "auto" || l.Predictor == "plan" }

// UsesMarkov reports whether the Markov predictor is asked for.
func (l *Learning) UsesMarkov() bool {
	return l.Predictor == "markov" || l.Predictor == "auto" && bool(l.Markov)
}

// ModelPath returns the GRU's model, or "" for no GRU, and whether the user asked for it.
func (l *Learning) ModelPath() (path string, asked bool) {
	if l.Predictor != "gru" && (l.Predictor != "auto" || l.GRU == "false") {
		return "", false
	}
	if l.Model != "" {
		return l.Model, true
	}
	path = filepath.Join(l.Folder, DefaultModel)
	if l.Predictor == "gru" || l.GRU == "true" {
		return path, true
	}
	if _, err := os.Stat(path); err != nil {
		return "", false
	}
	return path, false
}

// Guesses reports whether any learned predictor runs.
func (l *Learning) Guesses() bool {
	model, _ := l.ModelPath()
	return l.UsesMarkov() || model != ""
}

// Records reports whether this run is added to the traces.
func (l *Learning) Records() bool { return l.Traces != "" && l.TracesSize != 0 }

// AutoSwitch is "true", "false" or "auto".
type AutoSwitch string

// Set reads "auto", or what a Switch does.
func (a *AutoSwitch) Set(text string) error {
	var s Switch
	if s.Set(text) == nil {
		text = s.String()
	}
	return oneOf((*string)(a), "true", "false", "auto").Set(text)
}

func (a *AutoSwitch) String() string { return string(*a) }

// Type names the value in help texts.
func (*AutoSwitch) Type() string { return "true|false|auto" }

// number is a setting from 0 to a limit, with or without a fraction.
type number struct {
	value *float64
	most  float64
}

func (n number) Set(text string) error {
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(value) || value < 0 || value > n.most {
		return fmt.Errorf("%q is not a number from 0 to %.0f, such as 0.5", text, n.most)
	}
	*n.value = value
	return nil
}

func (n number) String() string { return strconv.FormatFloat(*n.value, 'g', -1, 64) }

func (number) Type() string { return "number" }
