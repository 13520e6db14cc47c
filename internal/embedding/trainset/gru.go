package trainset

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"gofetch/internal/predict"
)

// gruExamples is how many of the newest steps a GRU's weights are trained on. Its candidates come from all.
const gruExamples = 500_000

// WriteGRU writes one stream's steps after another, and the history that the model is to carry.
// A candidate's row is -1 where there is none. A target is the place of the next item among the
// candidates, the place after the last if it is not among them, and -1 at a stream's end.
func WriteGRU(dir string, recording *predict.Recording, rows int) error {
	examples := recording.Examples(gruExamples)
	heldOutFrom := examples[len(examples)*9/10].Position
	order := make([]*predict.Example, len(examples))
	for i := range examples {
		order[i] = &examples[i]
	}
	slices.SortStableFunc(order, func(a, b *predict.Example) int { return cmp.Compare(a.Stream, b.Stream) })

	out := arrays{dir: dir}
	inputs, candidates := out.create("inputs", 2+predict.StepFeatures), out.create("candidates", predict.Candidates)
	features, targets, heldOut := out.create("features", predict.Candidates, predict.CandidateFeatures), out.create("targets"), out.create("held_out")
	candidates.dtype, features.dtype, targets.dtype, heldOut.dtype = "<i4", "|u1", "<i8", "|b1"
	var rowsOf [predict.Candidates]int32
	var described []uint8
	for _, e := range order {
		inputs.add(append([]float32{float32(predict.Row(e.Input.ID, recording.Items(), rows)), float32(e.Input.Worker)}, e.Input.Features[:]...)...)
		described = described[:0]
		for i := range rowsOf {
			if rowsOf[i], described = -1, append(described, e.List.Features[i][:]...); i < e.List.Len {
				rowsOf[i] = int32(predict.Row(e.List.IDs[i], recording.Items(), rows))
			}
		}
		candidates.write(rowsOf[:])
		features.write(described)
		if e.Next == 0 {
			targets.write(int64(-1))
		} else {
			targets.write(int64(e.List.Index(e.Next)))
		}
		heldOut.write(e.Position >= heldOutFrom)
	}
	return errors.Join(out.close(), os.WriteFile(filepath.Join(dir, "history"), recording.History(), 0o600))
}
