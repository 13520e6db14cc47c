package evict

import "gofetch/internal/ml/nn"

// hurriedRuns is how many runs a judge in a hurry takes for each that it gives to the network.
const hurriedRuns = 32

// judge runs a KeepModel along a stream. The stream is cut into runs of M requests; the encoder
// reads the N-M requests before a run and then the run, and the decoder gives a prediction on each
// request of the run as it arrives, attending only to what has been read by then.
//
// In a hurry it leaves the network out of most runs, and repeats what that said of similar requests.
type judge struct {
	model   *KeepModel
	history *History
	pass    *nn.Pass
	window  []Features // the N requests
	at      int        // where the next request goes in window
	vector  []float32

	hurried, skipping bool
	runs              int
	precedents        precedents
}

func newJudge(model *KeepModel) *judge {
	net := &model.net
	return &judge{
		model: model, history: NewHistory(model.scale), pass: net.NewPass(),
		window: make([]Features, net.InputLen), at: net.InputLen, vector: make([]float32, net.Hidden),
	}
}

func (j *judge) observe(id ID, prediction *Hazards) {
	net := &j.model.net
	if j.at == net.InputLen {
		j.startRun()
	}
	features := &j.window[j.at]
	*features = j.history.Observe(id)
	j.at++
	if j.skipping {
		*prediction = j.precedents.recall(features)
		return
	}
	embedded := net.Embed(j.vector, features[:])
	j.pass.Encode(embedded)
	for i, logit := range j.model.head.Apply(prediction[:], j.pass.Decode(embedded)) {
		prediction[i] = nn.Sigmoid(logit)
	}
	j.precedents.add(features, prediction)
}

func (j *judge) startRun() {
	net := &j.model.net
	j.at = copy(j.window, j.window[net.OutputLen:])
	j.skipping = j.hurried && j.runs%hurriedRuns != 0
	if j.runs++; j.skipping {
		return
	}
	j.pass.Reset()
	for i := range j.at {
		j.pass.Encode(net.Embed(j.vector, j.window[i][:]))
	}
	j.pass.StartDecoding()
}

// precedents holds the network's recent predictions, averaged over requests with a like gap and like counts.
type precedents struct {
	byCount [countSteps]meanHazards
	cells   [countSteps][gapSteps][recentSteps]meanHazards
}

const (
	countSteps, gapSteps, recentSteps = 12, 24, 6
	// precedentsKept is about how many predictions a mean is of.
	precedentsKept = 64
)

type meanHazards struct {
	Hazards
	count float32
}

func (p *precedents) find(f *Features) (narrow, wide *meanHazards) {
	step := func(value, perUnit float32, steps int) int { return min(int(value*perUnit), steps-1) }
	count := step(f[10], 5, countSteps)
	return &p.cells[count][step(f[1], 6, gapSteps)][step(f[8], 5, recentSteps)], &p.byCount[count]
}

func (p *precedents) add(f *Features, prediction *Hazards) {
	narrow, wide := p.find(f)
	for _, mean := range []*meanHazards{narrow, wide} {
		mean.count = min(mean.count+1, precedentsKept)
		for i, hazard := range prediction {
			mean.Hazards[i] += (hazard - mean.Hazards[i]) / mean.count
		}
	}
}

func (p *precedents) recall(f *Features) Hazards {
	narrow, wide := p.find(f)
	if narrow.count == 0 {
		return wide.Hazards
	}
	return narrow.Hazards
}
