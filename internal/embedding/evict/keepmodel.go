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

// judge runs a KeepModel along a stream. The stream is cut into runs of M requests; the encoder
// reads the N-M requests before a run and then the run, and the decoder gives a prediction on each
// request of the run as it arrives, attending only to what has been read by then.
type judge struct {
	model   *KeepModel
	history *History
	pass    *nn.Pass
	window  [][]float32 // the N embedded requests
	at      int         // where the next request goes in window
}

func newJudge(model *KeepModel) *judge {
	j := &judge{model: model, history: NewHistory(model.scale), pass: model.net.NewPass(), at: model.net.InputLen}
	var blank Features
	for range model.net.InputLen {
		j.window = append(j.window, model.net.Embed(make([]float32, model.net.Hidden), blank[:]))
	}
	return j
}

func (j *judge) observe(id ID, prediction *Hazards) {
	net := &j.model.net
	if j.at == net.InputLen {
		j.at -= net.OutputLen
		j.pass.Reset()
		for i := range j.at {
			copy(j.window[i], j.window[i+net.OutputLen])
			j.pass.Encode(j.window[i])
		}
		j.pass.StartDecoding()
	}
	features := j.history.Observe(id)
	embedded := net.Embed(j.window[j.at], features[:])
	j.at++
	j.pass.Encode(embedded)
	for i, logit := range j.model.head.Apply(prediction[:], j.pass.Decode(embedded)) {
		prediction[i] = nn.Sigmoid(logit)
	}
}
