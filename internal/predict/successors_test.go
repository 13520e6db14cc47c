package predict

import (
	"math/rand/v2"
	"testing"
)

func TestFreshShufflesOfOneDatasetStopAddingRows(t *testing.T) {
	const items = 1000
	m, draw := markov{table: newSuccessors()}, rand.New(rand.NewPCG(1, 2))
	rowsAfter := func(epochs int) int {
		for range epochs {
			for _, i := range draw.Perm(items) {
				m.read(&step{id: ID(i + 1)})
			}
		}
		return len(m.table.rows)
	}
	if early, late := rowsAfter(20), rowsAfter(200); late != early {
		t.Errorf("%d rows after 20 epochs, and %d after 220", early, late)
	}
}
