package nn

import (
	"math"
	"strings"
	"testing"

	"gofetch/internal/ml/nn/nntest"
	"gofetch/internal/ml/torchfile/torchtest"
)

// That the layers compute what PyTorch's do is tested beside PyTorch, in tests/embedding/test_training.py.

func TestABadModelIsRefusedWithItsReason(t *testing.T) {
	nan := torchtest.Tensor{Shape: []int{4}, Values: []float32{0, 0, float32(math.NaN()), 0}}
	integers := torchtest.Tensor{Shape: []int{4}, Values: make([]int32, 4)}
	for want, spoil := range map[string]func(*nntest.Model){
		"":                            func(*nntest.Model) {},
		"not written by":              func(m *nntest.Model) { m.Format = "" },
		`a "other" model`:             func(m *nntest.Model) { m.Format = "other" },
		"version 2":                   func(m *nntest.Model) { m.Version = 2 },
		"hidden must be an integer":   func(m *nntest.Model) { m.Settings["hidden"] = 1 << 40 },
		"no weights named core.mix":   func(m *nntest.Model) { delete(m.Weights, "core.mix.bias") },
		"has shape [4 9], not [4 12]": func(m *nntest.Model) { m.Linear("core.mix", 9, 4) },
		"not finite":                  func(m *nntest.Model) { m.Weights["core.mix.bias"] = nan },
		"not float32":                 func(m *nntest.Model) { m.Weights["core.mix.bias"] = integers },
	} {
		model := nntest.NewModel("test", 3, 2, 2)
		spoil(model)
		file, err := Open(model.Save(t), "test", 1)
		if err == nil {
			file.Seq2Seq("core", 3)
			err = file.Close()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
