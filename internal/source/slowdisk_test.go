package source

import (
	"slices"
	"testing"
	"time"
)

func TestWhichDisksAreSlow(t *testing.T) {
	// reads takes pairs of a count and a time in microseconds.
	reads := func(pairs ...int) (times []time.Duration) {
		for pair := range slices.Chunk(pairs, 2) {
			times = append(times, slices.Repeat([]time.Duration{time.Duration(pair[1]) * time.Microsecond}, pair[0])...)
		}
		return times
	}
	for name, c := range map[string]struct {
		disk, cache []time.Duration
		want        Speed
	}{
		"nothing yet":                            {nil, nil, Undecided},
		"a hard disk":                            {reads(8, 6000), reads(8, 100), Slow},
		"too few reads of it":                    {reads(7, 6000), reads(7, 100), Undecided},
		"some from its own cache":                {reads(4, 50, 8, 6000), reads(12, 100), Slow},
		"a cloud volume":                         {reads(8, 600), reads(8, 90), Slow},
		"two cloud volumes":                      {reads(5, 900), reads(5, 600), Fast},
		"cold NVMe":                              {reads(5, 120), reads(5, 90), Fast},
		"SATA flash beside the fastest there is": {reads(5, 250), reads(5, 10), Fast},
		"NVMe that stalls now and then":          {reads(7, 20000, 5, 100), reads(12, 100), Fast},
		"a busy machine, which delays both":      {reads(5, 4000), reads(2, 100, 3, 3000), Fast},
		"a cache's disk that stalls once":        {reads(8, 6000), reads(1, 50000, 7, 100), Slow},
	} {
		if got := CompareDisks(c.disk, c.cache); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
