package nn

// The largest Seq2Seq that a file may describe.
const (
	MaxLength = 1024
	MaxHidden = 512
)

// Seq2Seq is a GRU encoder and a GRU decoder that attends to it: python/gofetch/training/seq2seq.py.
// It holds only weights, so any number of passes may share it.
type Seq2Seq struct {
	InputLen, OutputLen, Hidden int

	embed, mix       Linear
	encoder, decoder GRU
}

// Seq2Seq reads the module of that name, whose inputs have the given number of features.
func (f *File) Seq2Seq(name string, features int) Seq2Seq {
	hidden := f.Setting("hidden", MaxHidden)
	return Seq2Seq{
		InputLen:  f.Setting("input_len", MaxLength),
		OutputLen: f.Setting("output_len", MaxLength),
		Hidden:    hidden,
		embed:     f.Linear(name+".embed", features, hidden),
		mix:       f.Linear(name+".mix", 3*hidden, hidden),
		encoder:   f.GRU(name+".encoder", hidden, hidden),
		decoder:   f.GRU(name+".decoder", hidden, hidden),
	}
}

// Embed writes the encoder's input for one element's features to dst, and returns it.
func (s *Seq2Seq) Embed(dst, features []float32) []float32 { return ReLU(s.embed.Apply(dst, features)) }

// A Pass is the state of one sequence on its way through a Seq2Seq.
type Pass struct {
	net             *Seq2Seq
	encoded, memory []float32
	joined          []float32 // the decoder's state, what it attends to, and its input
	output, scratch []float32
}

// NewPass returns a Pass that has read nothing.
func (s *Seq2Seq) NewPass() *Pass {
	return &Pass{
		net:     s,
		encoded: make([]float32, s.Hidden),
		joined:  make([]float32, 3*s.Hidden),
		output:  make([]float32, s.Hidden),
		scratch: make([]float32, max(6*s.Hidden, s.InputLen)),
	}
}

// Reset starts a new sequence.
func (p *Pass) Reset() {
	clear(p.encoded)
	p.memory = p.memory[:0]
}

// Encode reads one embedded element, of InputLen at most.
func (p *Pass) Encode(embedded []float32) {
	p.net.encoder.Step(p.encoded, embedded, p.scratch)
	p.memory = append(p.memory, p.encoded...)
}

// StartDecoding gives the decoder the encoder's present state.
func (p *Pass) StartDecoding() { copy(p.joined, p.encoded) }

// Decode takes one step, attending to all that has been encoded. The result is valid until the next step.
func (p *Pass) Decode(input []float32) []float32 {
	n := p.net.Hidden
	state, context := p.joined[:n], p.joined[n:2*n]
	p.net.decoder.Step(state, input, p.scratch)
	Attend(context, state, p.memory, p.scratch)
	copy(p.joined[2*n:], input)
	return ReLU(p.net.mix.Apply(p.output, p.joined))
}
