package advise

import (
	"math"
	"testing"

	"pgregory.net/rapid"
)

// photoCosts are a thousand JPEGs of 100 kB on a fast source, with two workers.
func photoCosts() Costs {
	return Costs{
		Samples: 1000, EncodedBytes: 1e5, DecodedBytes: 5e5, Source: 1e-4,
		Decode: 4e-3, Hit: 5e-4, Augment: 1e-3, Workers: 2, Loops: 1, Cores: 8,
	}
}

func TestAMixedCacheAddsTimesRatherThanAveragingRates(t *testing.T) {
	// Half take 5 ms and half 1.5 ms, on two workers. The mean of those rates would be 867.
	if rate := photoCosts().Times(Split{Encoded: 1e8, Decoded: 2.5e8}, 1e12).Rate(); math.Abs(rate-2/3.25e-3) > 0.01 {
		t.Fatalf("got %v samples a second", rate)
	}
}

func TestRoomGoesWhereItPays(t *testing.T) {
	for name, c := range map[string]struct {
		change                    func(*Costs)
		disk                      float64
		least, most, leastPrepare float64 // of the decoded and prepared parts
	}{
		"decoding binds":           {func(*Costs) {}, 1e10, 5e8, 1e10, 0},
		"the step binds":           {func(c *Costs) { c.Step = 3e-3 }, 1e10, 0, 0, 0},
		"the transfer binds":       {func(c *Costs) { c.Transfer = 3e-3 }, 1e10, 0, 0, 0},
		"decoding is cheap":        {func(c *Costs) { c.Decode = 4e-4 }, 1e10, 0, 0, 0},
		"a fast source":            {func(*Costs) {}, 2e8, 1.7e8, 1.75e8, 0},
		"a slow source":            {func(c *Costs) { c.Source = 0.1 }, 2e8, 0.9e8, 1e8, 0},
		"fetching takes the cores": {func(c *Costs) { c.Fetch, c.Cores = 2e-3, 2 }, 2e8, 0.9e8, 1e8, 0},
		"no room beside copies":    {func(c *Costs) { c.Source = 0.1 }, 0.8e8, 0, 0, 0},
		"a slow disk":              {func(c *Costs) { c.Samples, c.DiskPerByte = 1e7, 1e-7 }, 1e14, 0, 0, 0},
		"all can be prepared":      {func(c *Costs) { c.Preparable, c.PreparedBytes, c.Load = 1, 1.5e5, 1e-4 }, 1e10, 0, 0, 1.5e8},
		"a third is made each go":  {func(c *Costs) { c.Preparable, c.PreparedBytes, c.Remade = 1, 1.5e5, 1.0/3 }, 1e10, 5e8, 1e10, 1.5e8},
	} {
		costs := photoCosts()
		c.change(&costs)
		if got := Choose(costs, Budget{Disk: c.disk, Memory: 1e10, Decoded: -1}); got.Decoded < c.least || got.Decoded > c.most || got.Prepared < c.leastPrepare {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTheChoiceFitsAndNoFixedSplitIsMuchFaster(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(name string, most int, unit float64) float64 {
			return float64(rapid.IntRange(0, most).Draw(t, name)) * unit
		}
		c := photoCosts()
		c.Source, c.Decode, c.Step, c.Workers = upTo("source", 100, 1e-4), upTo("decode", 100, 1e-4), upTo("step", 30, 1e-4), upTo("workers", 8, 1)
		c.EncodedBytes, c.DiskPerByte = upTo("encoded", 4, 5e4), upTo("disk", 10, 1e-9)
		b := Budget{Disk: upTo("budget", 100, 1e7), Memory: upTo("memory", 100, 1e7), Decoded: -1}
		chosen := Choose(c, b)
		if sum := chosen.Encoded + chosen.Decoded + chosen.Prepared; math.Abs(sum-b.Disk) > 1 || min(chosen.Encoded, chosen.Decoded) < 0 {
			t.Fatalf("%+v does not divide %v", chosen, b.Disk)
		}
		b.Decoded = upTo("fixed", 100, b.Disk/100)
		if fixed := Choose(c, b); chosen.Rate < 0.9*fixed.Rate {
			t.Fatalf("%+v was chosen over %+v", chosen, fixed)
		}
	})
}
