package trainset

import (
	"fmt"

	"gofetch/internal/embedding/evict"
)

// Comparison has the misses on the held-out requests, of the model alone and of each classic policy.
type Comparison struct {
	Requests    int            `json:"requests"`
	Misses      map[string]int `json:"misses"`
	BestClassic string         `json:"best_classic"`
	ModelWins   bool           `json:"model_wins"`
}

// HeldOut is how many requests, at the end, the caching model is not trained on.
func (l Labelled) HeldOut() int { return min(len(l.Requests), MaxCachingExamples) / 8 }

// Compare replays the requests that examples were made of, and counts the misses on those that were held out.
func (l Labelled) Compare(model *evict.KeepModel) (Comparison, error) {
	requests := l.Requests[max(len(l.Requests)-MaxCachingExamples, 0):]
	c := Comparison{Requests: l.HeldOut(), Misses: map[string]int{}}
	for _, name := range append(evict.GuardRivals(), "unguarded") {
		policy, err := evict.New(name, evict.Config{Capacity: l.Capacity, Model: model})
		if err != nil {
			return c, err
		}
		misses := 0
		for at, id := range requests {
			if hit, _ := policy.Access(id); !hit && at >= len(requests)-c.Requests {
				misses++
			}
		}
		c.Misses[name] = misses
		if !evict.NeedsModel(name) && (c.BestClassic == "" || c.Misses[name] < c.Misses[c.BestClassic]) {
			c.BestClassic = name
		}
	}
	c.ModelWins = c.Misses["unguarded"] < c.Misses[c.BestClassic]
	return c, nil
}

func (c Comparison) String() string {
	counts := fmt.Sprintf("on the last %d requests, which it was not trained on, the model alone misses %d times, and the best classic policy, %s, %d times",
		c.Requests, c.Misses["unguarded"], c.BestClassic, c.Misses[c.BestClassic])
	if c.ModelWins {
		return counts
	}
	return fmt.Sprintf("%s\nthe model does not beat it: the learned policy will follow whichever is ahead, and %s alone is cheaper to run", counts, c.BestClassic)
}
