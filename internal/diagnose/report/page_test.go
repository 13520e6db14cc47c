package report

import (
	"slices"
	"strings"
	"testing"
)

func TestAPrefetchersCurveLeavesOutTheMissesThatItCovered(t *testing.T) {
	var page Page
	if err := page.Add("sim.json", strings.NewReader(`[
		{"policy": "lru", "capacity": 10, "requests": 100, "misses": 80},
		{"policy": "lru", "capacity": 10, "requests": 100, "misses": 80, "confidence": 0.5, "on_demand": 30},
		{"policy": "lru", "capacity": 10, "requests": 100, "misses": 80, "confidence": 0.1, "on_demand": 0}]`)); err != nil {
		t.Fatal(err)
	}
	var ratios []string
	for _, row := range page.Simulations[0].section().Table[1:] {
		ratios = append(ratios, row[len(row)-1])
	}
	if !slices.Equal(ratios, []string{"80%", "30%", "0%"}) {
		t.Errorf("the miss ratios are %v", ratios)
	}
}
