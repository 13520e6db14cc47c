package evict

import (
	"math"

	"gofetch/internal/ml/nn"
)

// Spans is the number of spans into which the time after a request is divided.
const Spans = 16

// Hazards is a model's prediction on one request. For each span of time after it, it holds the chance
// that OPT keeps the id for a next use in that span, given that it has not done so for an earlier one.
type Hazards [Spans]float32

// Keep is the chance that OPT keeps the id until its next use.
func (h *Hazards) Keep() float32 {
	dropped := float32(1)
	for _, hazard := range h {
		dropped *= 1 - hazard
	}
	return 1 - dropped
}

// SpanEnds gives the age, in requests, at which each span ends for a cache of scale entries. Spans
// grow geometrically up to 128 times the scale, far beyond the age to which OPT keeps anything.
func SpanEnds(scale int) (ends [Spans]float32) {
	first, last := max(float64(scale)/256, 2), 128*float64(scale)
	for i := range ends {
		ends[i] = float32(first * math.Pow(last/first, float64(i)/(Spans-1)))
	}
	return ends
}

// KeepModel is a trained caching model: python/gofetch/training/caching.py, run in Go.
type KeepModel struct {
	scale int
	net   nn.Seq2Seq
	head  nn.Linear
}

// LoadKeepModel reads a file written by `gofetch train caching`.
func LoadKeepModel(path string) (*KeepModel, error) {
	file, err := nn.Open(path, "gofetch-caching", 1)
	if err != nil {
		return nil, err
	}
	model := &KeepModel{scale: file.Setting("capacity", math.MaxInt32), net: file.Seq2Seq("core", FeatureCount)}
	model.head = file.Linear("head", model.net.Hidden, Spans)
	if model.net.OutputLen > model.net.InputLen {
		file.Fail("its output is longer than its input")
	}
	return model, file.Close()
}
