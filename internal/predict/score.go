package predict

// Score is how a forecaster has done on a run. It takes each guess for one fetch, as with no cache.
type Score struct {
	Accesses int `json:"accesses"`
	Right    int `json:"right"`
	Wrong    int `json:"wrong"`
	// Accuracy is the share of guesses that were right, and Predicted the share of accesses that were guessed.
	Accuracy  float64 `json:"accuracy"`
	Predicted float64 `json:"foretold"`
	// WastedBytes are the sizes of the wrong guesses, and Bytes those of the accesses.
	WastedBytes int64 `json:"wasted_bytes"`
	Bytes       int64 `json:"bytes"`
}

// Replay runs a forecaster over the accesses that each gives it. A guess whose size is below 0
// names nothing that exists, and is not counted.
func Replay(f *Forecaster, each func(visit func(*Access)) error, size func(Item) int64) (s Score, err error) {
	sizes := map[ID]int64{}
	count := func(news []Guess) {
		for _, g := range news {
			switch {
			case g.Fate == Made:
				sizes[g.ID] = size(g.Item)
				continue
			case g.Fate == Right:
				s.Right++
			case sizes[g.ID] >= 0:
				s.Wrong++
				s.WastedBytes += sizes[g.ID]
			}
			delete(sizes, g.ID)
		}
	}
	err = each(func(a *Access) {
		s.Accesses++
		s.Bytes += max(size(a.Item), 0)
		count(f.Observe(a))
	})
	if count(f.End()); s.Right > 0 {
		s.Accuracy, s.Predicted = float64(s.Right)/float64(s.Right+s.Wrong), float64(s.Right)/float64(s.Accesses)
	}
	return s, err
}
