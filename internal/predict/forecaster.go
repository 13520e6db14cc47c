package predict

import "math"

// Source says which predictor a guess came from. Numbered names, directory order and manifests count as Markov's.
type Source uint8

// The sources.
const (
	Markov Source = iota
	GRU
)

// Fate is what has become of a guess.
type Fate uint8

// Each guess is Made, and later turns out Right or Wrong. An item has one guess at a time.
const (
	Made Fate = iota
	Right
	Wrong
)

// Guess is news of a guess. Item and Confidence are set when it is Made.
type Guess struct {
	Fate       Fate
	ID         ID
	Source     Source
	Item       Item
	Confidence float32
}

// LeastConfidence silences a predictor that is mostly wrong, whatever the options say.
const LeastConfidence = 0.3

// Options set up a Forecaster.
type Options struct {
	Markov bool
	Model  *Model // nil for no GRU
	// List returns a folder's listing, or nil while it has none. It must not wait. Without it, directory order is not followed.
	List func(folder string) *Listing
	// Text returns a file's contents, and may wait. Without it, manifests are not followed.
	Text       func(path string) string
	Confidence float64
	TopK       int
}

// Forecaster joins the predictors into one forecast. It is not safe for concurrent use.
type Forecaster struct {
	options    Options
	catalog    *catalog
	table      *successors // Markov's
	manifests  *manifests  // nil if they are not followed
	predictors []*predictor
	live       *streams[[]*track]
	earlier    *streams[*markov]
	items      []itemState // by ID
	clock      uint32
	news       []Guess
}

type itemState struct {
	readAt  uint32
	guessed bool
}

// NewForecaster returns a forecaster that knows only what the model does.
func NewForecaster(options Options) *Forecaster {
	f := &Forecaster{options: options}
	if options.Markov && options.Text != nil {
		f.manifests = &manifests{load: options.Text, waiting: map[string]int{}, families: map[string]bool{}}
	}
	f.reset()
	return f
}

func (f *Forecaster) reset() {
	f.catalog, f.table, f.predictors, f.items, f.clock = newCatalog(), newSuccessors(), nil, nil, 1<<20
	add := func(source Source, follow func(before []step) follower) {
		f.predictors = append(f.predictors, &predictor{source: source, follow: follow, bets: map[ID]*bet{}})
	}
	primed := func(with follower, before []step) follower {
		for i := range before {
			with.read(&before[i])
		}
		return with
	}
	followMarkov := func(before []step) *markov { return primed(&markov{table: f.table}, before).(*markov) }
	if f.options.Model != nil {
		known := f.options.Model.recall(f.catalog)
		add(GRU, func(before []step) follower { return primed(newGRU(f.options.Model, f.catalog, known), before) })
	}
	if f.options.Markov {
		add(Markov, func(before []step) follower { return followMarkov(before) })
		add(Markov, func(before []step) follower { return primed(&numbered{catalog: f.catalog}, before) })
		if f.options.List != nil {
			add(Markov, func(before []step) follower { return primed(newWalkers(f.catalog, f.options.List), before) })
		}
	}
	if f.manifests != nil {
		add(Markov, func(before []step) follower {
			return primed(&lister{catalog: f.catalog, manifests: f.manifests}, before)
		})
	}
	f.earlier = newStreams(followMarkov, func(*markov) {})
	f.live = newStreams(func(before []step) (tracks []*track) {
		for _, p := range f.predictors {
			tracks = append(tracks, &track{predictor: p, follower: p.follow(before)})
		}
		return tracks
	}, func(tracks []*track) {
		// A stream's end says nothing about its predictors, so these bets are not scored.
		for _, t := range tracks {
			t.expire(math.MaxInt64, func(b *bet) { f.close(t.predictor, b, Wrong) })
		}
	})
}

// Learn takes in an access of an earlier run. Readers of different runs must differ.
func (f *Forecaster) Learn(a *Access) {
	if f.options.Markov && len(f.catalog.entries) < ItemLimit*7/8 && f.catalog.textSize < textLimit*7/8 {
		m, s := f.earlier.route(a, f.catalog.read(f.catalog.id(a.Item)))
		m.read(&s)
	}
}

// Observe takes in an access of the running job. The news that it returns lasts until the next call.
func (f *Forecaster) Observe(a *Access) []Guess {
	f.news = f.news[:0]
	if f.catalog.full() {
		f.live.endAll()
		f.reset()
	}
	if f.manifests != nil && a.Length == 0 {
		f.manifests.saw(a.Path)
	}
	tracks, s := f.live.route(a, f.catalog.read(f.catalog.id(a.Item)))
	f.clock++
	f.state(s.id).readAt = f.clock
	for _, t := range tracks {
		b := t.bets[s.id]
		if b != nil {
			t.doubt(b)
			t.trust.credit(&b.standing)
			f.close(t.predictor, b, Right)
		}
		t.advance(&s, b, f.options.TopK)
	}
	// What has only just been read is still at hand. A dataset of a few huge shards may not be.
	lately := uint32(min(max(len(f.catalog.entries)/4, 2), 1024))
	least := float32(max(f.options.Confidence, LeastConfidence))
	for _, t := range tracks {
		t.extend(f.catalog, func(id ID) bool { return f.clock-f.state(id).readAt < lately })
		t.weigh(func(b *bet, confidence float32) {
			// Rounding lets a predictor that has long been right meet a threshold of 1.
			if state := f.state(b.id); confidence+0.0005 >= least && !state.guessed {
				b.acted, state.guessed = true, true
				f.news = append(f.news, Guess{Made, b.id, t.source, f.catalog.item(b.id), confidence})
			}
		})
		t.expire(t.clock, func(b *bet) { f.close(t.predictor, b, Wrong) })
	}
	return f.news
}

// End says that the job is over, which makes the open guesses wrong.
func (f *Forecaster) End() []Guess {
	f.news = f.news[:0]
	f.live.endAll()
	return f.news
}

func (f *Forecaster) state(id ID) *itemState {
	for int(id) >= len(f.items) {
		f.items = append(f.items, itemState{})
	}
	return &f.items[id]
}

func (f *Forecaster) close(p *predictor, b *bet, fate Fate) {
	b.open = false
	if delete(p.bets, b.id); b.acted {
		f.state(b.id).guessed = false
		f.news = append(f.news, Guess{Fate: fate, ID: b.id, Source: p.source})
	}
}
