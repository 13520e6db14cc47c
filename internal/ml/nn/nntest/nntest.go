// Package nntest writes model files with random weights, for tests that run without PyTorch.
package nntest

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"gofetch/internal/ml/torchfile/torchtest"
)

// Hidden is the width of every Model.
const Hidden = 4

// Model is the content of a model file.
type Model struct {
	Format            string
	Version           int
	Settings, Weights map[string]any
	random            *rand.Rand
}

// NewModel returns a model that has a Seq2Seq named "core".
func NewModel(format string, features, inputLen, outputLen int) *Model {
	m := &Model{
		Format:   format,
		Version:  1,
		Settings: map[string]any{"capacity": 50, "window": 8, "hidden": Hidden, "input_len": inputLen, "output_len": outputLen},
		Weights:  map[string]any{},
		random:   rand.New(rand.NewPCG(1, 1)),
	}
	m.Linear("core.embed", features, Hidden)
	m.Linear("core.mix", 3*Hidden, Hidden)
	for _, gru := range []string{"core.encoder", "core.decoder"} {
		for _, part := range []string{"_ih_l0", "_hh_l0"} {
			m.Tensor(gru+".weight"+part, 3*Hidden, Hidden)
			m.Tensor(gru+".bias"+part, 3*Hidden)
		}
	}
	return m
}

// Tensor adds weights.
func (m *Model) Tensor(name string, shape ...int) {
	length := 1
	for _, size := range shape {
		length *= size
	}
	values := make([]float32, length)
	for i := range values {
		values[i] = float32(m.random.NormFloat64())
	}
	m.Weights[name] = torchtest.Tensor{Shape: shape, Values: values}
}

// Linear adds a layer.
func (m *Model) Linear(name string, in, out int) {
	m.Tensor(name+".weight", out, in)
	m.Tensor(name+".bias", out)
}

// Save writes the model to a temporary file, and returns its path.
func (m *Model) Save(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.pt")
	content := map[string]any{"format": m.Format, "version": m.Version, "settings": m.Settings, "weights": m.Weights}
	if err := os.WriteFile(path, torchtest.Save(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
