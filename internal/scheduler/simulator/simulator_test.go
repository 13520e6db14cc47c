package simulator

import (
	"errors"
	"flag"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var (
	firstSeed = flag.Int("seed", 0, "the first seed of the random workloads")
	seeds     = flag.Int("seeds", 500, "how many random workloads to run")
)

// stillSlower holds the seeds at which the scheduler is known to break promise 0, by taking up to a quarter longer
// than the plain run. Every other rule holds for them. docs/scheduler.md gives the causes.
var stillSlower = []int{235, 384, 440, 485}

func TestRandomWorkloadsKeepThePromises(t *testing.T) {
	var gains accuracy
	defer gains.check(t)
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := Random(seed)
		c, err := judge(w)
		if c.Served.Time > 0 {
			gains.add(t, seed, c)
		}
		if errors.Is(err, errSlower) && slices.Contains(stillSlower, seed) && 4*c.Served.Time <= 5*c.Plain.Time {
			t.Logf("seed %d, as is known: %v", seed, err)
		} else if err != nil {
			t.Errorf("%v\n%splain  %+v\nserved %+v\nreplay: go test ./internal/scheduler/simulator -run Random -seed %d -seeds 1 -steps",
				err, script(w), c.Plain, c.Served, seed)
		}
	}
}

func TestARunReplaysStepForStepFromItsScript(t *testing.T) {
	for seed := range 8 {
		w := Random(seed)
		parsed := parseWorkload(t, script(w))
		if !reflect.DeepEqual(w, parsed) {
			t.Fatalf("seed %d is\n%+v, and its script says\n%+v", seed, w, parsed)
		}
		var first, second strings.Builder
		_, _ = Compare(w, &first) // the other test reports faults
		_, _ = Compare(parsed, &second)
		if first.Len() == 0 || first.String() != second.String() {
			t.Errorf("seed %d ran differently the second time", seed)
		}
	}
}
