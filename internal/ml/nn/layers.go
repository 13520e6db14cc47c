// Package nn runs small models that were trained in PyTorch. Each layer computes what its
// namesake in torch.nn does, on one float32 vector at a time and without allocating.
package nn

import (
	"math"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"
)

// Linear is torch.nn.Linear.
type Linear struct {
	In, Out      int
	weight, bias []float32
}

// Apply writes the layer's output for x to dst, which must not overlap x, and returns it.
func (l *Linear) Apply(dst, x []float32) []float32 {
	dst = dst[:l.Out]
	copy(dst, l.bias)
	gonum.Implementation{}.Sgemv(blas.NoTrans, l.Out, l.In, 1, l.weight, l.In, x, 1, 1, dst, 1)
	return dst
}

// GRU is one layer of torch.nn.GRU.
type GRU struct {
	Hidden           int
	input, recurrent Linear
}

// Step advances state by the input x. It overwrites scratch, which must hold 6*Hidden values.
func (g *GRU) Step(state, x, scratch []float32) {
	n := g.Hidden
	fromInput, fromState := g.input.Apply(scratch, x), g.recurrent.Apply(scratch[3*n:], state)
	for i := range n {
		reset := Sigmoid(fromInput[i] + fromState[i])
		update := Sigmoid(fromInput[n+i] + fromState[n+i])
		fresh := 2*Sigmoid(2*(fromInput[2*n+i]+reset*fromState[2*n+i])) - 1 // tanh
		state[i] = fresh + update*(state[i]-fresh)
	}
}

// Attend writes to dst the scaled dot-product attention of query over memory, whose rows serve as
// both keys and values. It overwrites scratch, which must hold one value a row.
func Attend(dst, query, memory, scratch []float32) {
	width := len(query)
	rows := len(memory) / width
	weights := scratch[:rows]
	scale := float32(1 / math.Sqrt(float64(width)))
	gonum.Implementation{}.Sgemv(blas.NoTrans, rows, width, scale, memory, width, query, 1, 0, weights, 1)
	Softmax(weights)
	gonum.Implementation{}.Sgemv(blas.Trans, rows, width, 1, memory, width, weights, 1, 0, dst, 1)
}

// Dot is the inner product of two vectors of one length.
func Dot(a, b []float32) float32 { return gonum.Implementation{}.Sdot(len(a), a, 1, b, 1) }

// Sigmoid is the logistic function.
func Sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(float64(-x)))) }

// ReLU zeroes the negative values of x and returns it.
func ReLU(x []float32) []float32 {
	for i, value := range x {
		x[i] = max(value, 0)
	}
	return x
}

// Softmax turns logits into probabilities, in place.
func Softmax(x []float32) {
	largest, sum := float32(math.Inf(-1)), float32(0)
	for _, value := range x {
		largest = max(largest, value)
	}
	for i, value := range x {
		x[i] = float32(math.Exp(float64(value - largest)))
		sum += x[i]
	}
	for i := range x {
		x[i] /= sum
	}
}
