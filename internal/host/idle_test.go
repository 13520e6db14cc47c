package host

import (
	"testing"
	"time"
)

func TestIdleCoresAreSharedOut(t *testing.T) {
	var c IdleCores
	began := time.Now()
	for _, step := range []struct {
		at, idle float64 // seconds
		given    int     // half cores
	}{{0, 500, 0}, {0.1, 500.2, 0}, {0.5, 500.8, 3}, {0.6, 501, 0}, {1, 501, 0}, {60, 600, 0}, {61, 608, 16}} {
		given := 0
		for c.take(0.5, began.Add(time.Duration(step.at*float64(time.Second))), func() (float64, error) { return step.idle, nil }) {
			given++
		}
		if given != step.given {
			t.Errorf("%+v: %d", step, given)
		}
	}
	if _, err := idleSeconds(); err != nil || !new(IdleCores).take(1, began, func() (float64, error) { return 0, nil }) {
		t.Errorf("a machine that counts nothing is never idle, or this one cannot be read: %v", err)
	}
}
