package simulator

import (
	"math"
	"slices"
	"testing"
)

// accuracy compares the summary's gains with the true ones, which the plain runs give and the model never sees.
type accuracy struct {
	errors                              []float64
	runs, within, unclaimed, falseGains int
}

func (a *accuracy) add(t *testing.T, seed int, c Comparison) {
	t.Helper()
	truth, claim := c.Plain.Time.Seconds()/c.Served.Time.Seconds(), c.Served.Gain
	if a.runs++; math.Abs(claim/truth-1) <= 0.3 || claim == 0 && truth < 1.3 {
		a.within++
	} else {
		t.Logf("seed %d claims a gain of %.2f, and has %.2f", seed, claim, truth)
	}
	if claim == 0 {
		a.unclaimed++
	} else if a.errors = append(a.errors, math.Abs(claim/truth-1)); claim >= 1.3 && truth < 1.05 {
		a.falseGains++
	}
}

func (a *accuracy) check(t *testing.T) {
	t.Helper()
	if len(a.errors) < 200 {
		return // a replay of a few seeds has no statistics
	}
	slices.Sort(a.errors)
	median, ninetieth := a.errors[len(a.errors)/2], a.errors[len(a.errors)*9/10]
	t.Logf("of %d gains, %d are within 30%%, %d are not claimed and %d are claimed where there is none; the error's median is %.3f, its 90th percentile %.3f and its largest %.3f",
		a.runs, a.within, a.unclaimed, a.falseGains, median, ninetieth, a.errors[len(a.errors)-1])
	if 100*a.within < 92*a.runs || 100*a.falseGains > a.runs || median > 0.05 {
		t.Error("the gain model is less accurate than docs/gain-model.md says")
	}
}
