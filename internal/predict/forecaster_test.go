package predict

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

var defaults = Options{Markov: true, Confidence: 0.6, TopK: 128}

// scrambled returns names that follow no rule, in an order that depends on the seed.
func scrambled(count int, seed uint64) []string {
	names, random := make([]string, count), rand.New(rand.NewPCG(0, 0))
	for i := range names {
		names[i] = fmt.Sprintf("/data/%c/%x.png", 'a'+i%10, random.Uint64())
	}
	rand.New(rand.NewPCG(seed, 1)).Shuffle(count, func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names
}

func readBy(names []string, reader func(i int) int64) (run []Access) {
	for i, name := range names {
		run = append(run, Access{Item: Item{Path: name}, Reader: reader(i), Worker: -1})
	}
	return run
}

func alone(names []string) []Access { return readBy(names, func(int) int64 { return 1 }) }

// interleaved deals batches to the workers in turn, and lets them run at random.
func interleaved(names []string, workers, batch int, seed uint64) (run []Access) {
	shares, random := make([][]string, workers), rand.New(rand.NewPCG(seed, 2))
	for i, name := range names {
		shares[i/batch%workers] = append(shares[i/batch%workers], name)
	}
	for len(run) < len(names) {
		if w := random.IntN(workers); len(shares[w]) > 0 {
			run, shares[w] = append(run, Access{Item: Item{Path: shares[w][0]}, Reader: int64(w), Worker: int32(w)}), shares[w][1:]
		}
	}
	return run
}

// pooled hands each file to any of 8 threads, which finish a little out of order.
func pooled(names []string, seed uint64) []Access {
	random, names := rand.New(rand.NewPCG(seed, 3)), slices.Clone(names)
	for i := 3; i < len(names); i++ {
		j := i - random.IntN(3)
		names[i], names[j] = names[j], names[i]
	}
	return readBy(names, func(int) int64 { return random.Int64N(8) })
}

func listerOf(names []string) func(string) *Listing {
	stored, known, listings := map[string][]string{}, map[string]bool{}, map[string]*Listing{}
	for _, name := range names {
		for folder, entry := split(name); folder != ""; folder, entry = split(folder) {
			if !known[folder+entry] {
				stored[folder], known[folder+entry] = append(stored[folder], entry), true
			}
		}
	}
	return func(folder string) *Listing {
		if listings[folder] == nil {
			listings[folder] = NewListing(stored[folder])
		}
		return listings[folder]
	}
}

func replay(options Options, earlier, run []Access, exists func(string) bool) Score {
	f := NewForecaster(options)
	for i := range earlier {
		f.Learn(&earlier[i])
	}
	score, _ := Replay(f, func(visit func(*Access)) error {
		for i := range run {
			visit(&run[i])
		}
		return nil
	}, func(item Item) int64 {
		if exists != nil && !exists(item.Path) {
			return -1
		}
		return 1
	})
	return score
}

func numberedNames(format string, first, step, count int) (names []string) {
	for i := range count {
		for _, part := range strings.Fields(format) {
			names = append(names, fmt.Sprintf(part, first+i*step))
		}
	}
	return names
}

func TestOrdersThatCanBePredicted(t *testing.T) {
	fixed, random := scrambled(4000, 1), rand.New(rand.NewPCG(5, 5))
	var noisy, shared []string
	for i, name := range fixed {
		if noisy, shared = append(noisy, name), append(shared, name, "/data/index"); i%50 == 49 {
			noisy = append(noisy, fmt.Sprintf("/logs/%x", random.Uint64()))
		}
	}
	sorted := slices.Sorted(slices.Values(fixed))
	asStored := slices.Clone(fixed)
	slices.SortStableFunc(asStored, func(a, b string) int { return strings.Compare(path.Dir(a), path.Dir(b)) })
	gappy := slices.DeleteFunc(numberedNames("/d/img%d.jpg", 1, 1, 6000), func(string) bool { return random.IntN(3) == 0 })
	var rows []Access
	for i := range int64(3000) {
		rows = append(rows, Access{Item: Item{"/big.bin", 1<<20 + i*9000, 4096}})
	}
	for name, c := range map[string]struct {
		earlier, run []Access
		listed       []string
		predicted    float64
	}{
		"an earlier run":                 {alone(fixed), alone(fixed), nil, 0.99},
		"the epoch before":               {nil, alone(slices.Concat(fixed, fixed)), nil, 0.49},
		"interleaved workers":            {interleaved(fixed, 8, 32, 1), interleaved(fixed, 8, 32, 2), nil, 0.97},
		"a pool of threads":              {pooled(fixed, 1), pooled(fixed, 2), nil, 0.9},
		"a process for each file":        {readBy(fixed, func(i int) int64 { return int64(i) }), readBy(fixed, func(i int) int64 { return int64(9000 + i) }), nil, 0.99},
		"other reads in between":         {alone(fixed), alone(noisy), nil, 0.95},
		"a file that every one uses":     {alone(shared), alone(shared), nil, 0.49},
		"a new order that then stays":    {slices.Concat(alone(scrambled(4000, 2)), alone(fixed)), alone(fixed), nil, 0.99},
		"padded numbers":                 {nil, alone(numberedNames("/d/%05d.jpg", 0, 1, 3000)), nil, 0.99},
		"bare numbers, in steps":         {nil, alone(numberedNames("/d/v2/frame%d_4k.jpg", 1, 7, 3000)), nil, 0.99},
		"numbers going down":             {nil, alone(numberedNames("/d/%04d", 2999, -1, 3000)), nil, 0.99},
		"an image and its mask":          {nil, alone(numberedNames("/d/images/%04d.jpg /d/masks/%04d.png", 0, 1, 2000)), nil, 0.99},
		"numbered folders":               {nil, alone(numberedNames("/d/case%[1]d/scan%[1]d.nii", 1, 1, 2000)), nil, 0.99},
		"rows of one file":               {nil, rows, nil, 0.99},
		"sorted folders":                 {nil, alone(sorted), fixed, 0.99},
		"folders as they are stored":     {nil, alone(asStored), asStored, 0.99},
		"sorted folders of stored files": {nil, alone(asStored), fixed, 0.99},
		"numbers with gaps":              {nil, alone(gappy), slices.Sorted(slices.Values(gappy)), 0.99},
		"a pool in sorted folders":       {nil, pooled(sorted, 1), fixed, 0.9},
		"batches in sorted folders":      {nil, interleaved(sorted, 4, 32, 1), fixed, 0.9},
	} {
		t.Run(name, func(t *testing.T) {
			options, exists := defaults, map[string]bool{}
			for _, a := range c.run {
				exists[a.Path] = true
			}
			if c.listed != nil {
				options.List = listerOf(c.listed)
			}
			if s := replay(options, c.earlier, c.run, func(p string) bool { return exists[p] }); s.Predicted < c.predicted || s.Accuracy < 0.95 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestOrdersThatCannotWasteLittle(t *testing.T) {
	for seed := range uint64(3) {
		// Among 500 files, blind guesses are right about as often as LeastConfidence asks.
		for count, confidences := range map[int][]float64{500: {0.6}, 4000: {0.6, 0}} {
			names, options := scrambled(count, seed), defaults
			options.List = listerOf(names)
			for _, options.Confidence = range confidences {
				fresh := slices.Concat(alone(scrambled(count, seed+10)), interleaved(scrambled(count, seed+20), 4, 16, seed))
				if s := replay(options, alone(names), fresh, nil); s.Wrong > s.Accesses/20 {
					t.Errorf("a fresh shuffle of %d at confidence %v: %+v", count, options.Confidence, s)
				}
			}
		}
	}
}

func TestAPredictorIsSilencedWhenItsOrderEndsAndHeardWhenItReturns(t *testing.T) {
	fixed := scrambled(6000, 1)
	middle := slices.Clone(fixed[2000:4000])
	rand.New(rand.NewPCG(1, 9)).Shuffle(len(middle), func(i, j int) { middle[i], middle[j] = middle[j], middle[i] })
	s := replay(defaults, alone(fixed), alone(slices.Concat(fixed[:2000], middle, fixed[4000:])), nil)
	if s.Wrong > 3*defaults.TopK || s.Right < 3800 {
		t.Errorf("%+v", s)
	}
}

func TestAJobThatSkipsMostFilesIsNotFollowed(t *testing.T) {
	all, random, options := slices.Sorted(slices.Values(scrambled(8000, 1))), rand.New(rand.NewPCG(1, 1)), defaults
	options.List = listerOf(all)
	some := slices.DeleteFunc(slices.Clone(all), func(string) bool { return random.IntN(4) > 0 })
	if s := replay(options, nil, alone(some), nil); s.Wrong > s.Accesses/20 {
		t.Errorf("%+v", s)
	}
}

func TestSmallFoldersWithATranscriptEachAreFollowed(t *testing.T) {
	var names []string
	for _, folder := range scrambled(200, 1) {
		for _, name := range []string{"a.flac", "bb.flac", "c.flac", "dd.flac", "e.flac", "words.txt"} {
			names = append(names, folder+".d/"+name)
		}
	}
	slices.Sort(names)
	options := defaults
	options.List = listerOf(names)
	if s := replay(options, nil, alone(names), nil); s.Predicted < 0.95 || s.Accuracy < 0.95 {
		t.Errorf("%+v", s)
	}
}

func TestTheWalkStaysInsideTheDataset(t *testing.T) {
	train, options := slices.Sorted(slices.Values(scrambled(500, 1))), defaults
	options.List = listerOf(slices.Concat(train, []string{"/private/1.png", "/private/2.png"}))
	if s := replay(options, nil, alone(train), nil); s.Wrong != 0 || s.Right < 450 {
		t.Errorf("%+v", s)
	}
}

func TestEachGuessIsMadeOnceAndJudgedOnceWithinTopK(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		names, options := scrambled(20+random.IntN(300), seed), Options{Markov: true, Confidence: random.Float64(), TopK: 1 + random.IntN(40)}
		options.List = listerOf(names)
		f, open, at, made := NewForecaster(options), map[ID]string{}, 0, 0
		take := func(news []Guess, read string) {
			for _, g := range news {
				name, isOpen := open[g.ID]
				if isOpen == (g.Fate == Made) || g.Fate == Right && name != read || g.Fate == Made && float64(g.Confidence) < options.Confidence-0.001 {
					t.Fatalf("seed %d: %+v after reading %s", seed, g, read)
				}
				if delete(open, g.ID); g.Fate == Made {
					open[g.ID], made = g.Item.Path, made+1
				}
			}
		}
		for range 3000 {
			if at = (at + 1) % len(names); random.IntN(200) == 0 {
				at = random.IntN(len(names))
			}
			take(f.Observe(&Access{Item: Item{Path: names[at]}, Reader: int64(random.IntN(1 + int(seed%3)))}), names[at])
		}
		if take(f.End(), ""); len(open) > 0 || made == 0 && options.Confidence < 0.5 {
			t.Fatalf("seed %d: %d guesses were made, and %d never judged", seed, made, len(open))
		}
	}
	f, fixed, ahead := NewForecaster(Options{Markov: true, TopK: 5}), alone(scrambled(300, 1)), 0
	for i := range fixed {
		f.Learn(&fixed[i])
	}
	for i := range fixed[:200] {
		for _, g := range f.Observe(&fixed[i]) {
			ahead += map[Fate]int{Made: 1, Right: -1}[g.Fate]
		}
	}
	if ahead != 5 {
		t.Errorf("a top-k of 5 is %d files ahead", ahead)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	table, c := newSuccessors(), prefix{}
	for id := range ID(rowLimit / 2) {
		table.learn(c, id+1)
		c = c.then(id + 1)
	}
	m := markov{table: table, imagined: prefix{rowLimit/2 - 1, rowLimit/2 - 2}}
	if id, _ := m.next(); len(table.rows) != rowLimit || id != rowLimit/2 {
		t.Errorf("%d rows, and the latest transition gives %d", len(table.rows), id)
	}
	s := newStreams(func([]step) int { return 0 }, func(int) {})
	for reader := range int64(5 * readerLimit) {
		s.route(&Access{Reader: reader}, 1)
	}
	if len(s.readers) > readerLimit {
		t.Errorf("%d readers are kept", len(s.readers))
	}
}

func TestHistoryComesBackAsItWasRecorded(t *testing.T) {
	r, run := NewRecording(), append(interleaved(scrambled(300, 1), 3, 8, 1), Access{Item: Item{"/é\xff/big", 1 << 40, 7}})
	for i := range run {
		r.Add(&run[i])
	}
	var items []Item
	steps := r.steps
	err := readHistory(r.History(), r.Items(), func(item Item) { items = append(items, item) }, func(stream int, id ID) {
		if int(steps[0].stream) != stream || steps[0].id != id {
			t.Errorf("step %+v came back as %d, %d", steps[0], stream, id)
		}
		steps = steps[1:]
	})
	if err != nil || len(steps) > 0 || !slices.EqualFunc(items, run, func(item Item, a Access) bool { return item == a.Item }) {
		t.Errorf("%v, with %d steps left", err, len(steps))
	}
}

func TestCandidatesComeFromThePastAlone(t *testing.T) {
	r, names := NewRecording(), scrambled(100, 1)
	for _, a := range alone(slices.Concat(names, names)) {
		r.Add(&a)
	}
	for i, e := range r.Examples(1000)[:199] {
		if offered := e.List.Index(e.Next) < Candidates; offered != (i >= 100) {
			t.Fatalf("step %d: the next file is among %d candidates: %v", i, e.List.Len, offered)
		}
	}
}

func FuzzHistory(f *testing.F) {
	r := NewRecording()
	for _, a := range alone(scrambled(6, 1)) {
		r.Add(&a)
	}
	f.Add(r.History(), uint8(6))
	f.Fuzz(func(t *testing.T, history []byte, items uint8) {
		if readHistory(history, int(items), func(Item) {}, func(int, ID) {}) == nil {
			c := newCatalog()
			if (&Model{items: int(items), history: history}).recall(c); len(c.entries)-1 > int(items) {
				t.Errorf("%d items came of %d", len(c.entries)-1, items)
			}
		}
	})
}

func FuzzNames(f *testing.F) {
	f.Add("/d/img009.jpg", "/d/img010.jpg")
	f.Add("/9/99999999999999999999", "/10/0")
	f.Fuzz(func(t *testing.T, a, b string) {
		if next, ok := extrapolate(Item{Path: a}, Item{Path: a}); !ok || next.Path != a {
			t.Errorf("%q twice leads to %q", a, next.Path)
		}
		if next, ok := extrapolate(Item{Path: a}, Item{Path: b}); ok && strings.Count(next.Path, "/") != strings.Count(b, "/") {
			t.Errorf("%q and %q lead to %q", a, b, next.Path)
		}
		if one, other := compareNumbers(a, b), compareNumbers(b, a); (one < 0) != (other > 0) {
			t.Errorf("%q and %q compare as %d and %d", a, b, one, other)
		}
	})
}
