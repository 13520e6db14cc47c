package disk

import (
	"errors"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The table against a map, with keys that crowd round its end.
func TestTableAgainstAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x, model := &index{header: &header{}, table: make([]entry, 32)}, map[Key]int64{}
		for _, n := range rapid.SliceOfN(rapid.Uint64Range(0, 23), 30, 200).Draw(t, "keys") {
			if key := (Key{28 + n%8, n}); model[key] != 0 {
				x.remove(key)
				delete(model, key)
			} else {
				model[key] = int64(n + 1)
				x.insert(entry{key: key, size: model[key], state: ready})
			}
			equal(t, "consistent", x.consistent() && x.entries == int64(len(model)), true)
			for key, size := range model {
				equal(t, "a size", x.find(key).size, size)
			}
		}
	})
}

// model knows what the cache must have, and what it may have.
type model struct {
	dir    string
	stores [3]*Store
	latest map[Key]Request // the only version that may be there
	pinned map[Key]bool
	leases []modelLease
}

type modelLease struct {
	Lease
	holder  int
	request Request
	stale   bool // another version has replaced it
}

const modelBudget = 40 << 10

func (m *model) drawStore(t *rapid.T) int { return rapid.IntRange(0, len(m.stores)-1).Draw(t, "store") }

func (m *model) fetch(t *rapid.T) {
	i, r := m.drawStore(t), file(rapid.IntRange(0, 12).Draw(t, "file"))
	r.Version = rapid.SampledFrom([]uint64{1, 1, 1, 2}).Draw(t, "version")
	r.Size, r.Need = int64(r.Key.Low%9000), Need(rapid.IntRange(0, int(Unshared)).Draw(t, "need"))
	r.Pin = rapid.IntRange(0, 7).Draw(t, "pin") == 7
	var err error
	r.Dataset, err = m.stores[i].Dataset([]string{"/a", "/b"}[r.Key.High%2])
	must(t, err)
	same := m.latest[r.Key].Version == r.Version
	had := same && m.stores[i].Has(r.Key)
	lease, fetched, err := fetch(m.stores[i], r)
	for j := range m.leases {
		m.leases[j].stale = m.leases[j].stale || m.leases[j].Key == r.Key && !same
	}
	if m.latest[r.Key] = r; !had && (errors.Is(err, ErrFull) || errors.Is(err, ErrTooLarge)) {
		delete(m.pinned, r.Key)
		return
	}
	must(t, err)
	equal(t, "fetched", fetched, !had)
	m.pinned[r.Key] = m.pinned[r.Key] || r.Pin
	m.leases = append(m.leases, modelLease{lease, i, r, false})
}

func (m *model) release(t *rapid.T) {
	if len(m.leases) > 0 {
		j := rapid.IntRange(0, len(m.leases)-1).Draw(t, "lease")
		l := m.leases[j]
		m.stores[l.holder].Release(l.Lease)
		m.stores[l.holder].Offer(l.Key.Low, l.Key, int64(j))
		must(t, m.stores[l.holder].Tick())
		m.leases = slices.Delete(m.leases, j, j+1)
	}
}

func (m *model) restart(t *rapid.T) {
	i := m.drawStore(t)
	if rapid.Bool().Draw(t, "crash") {
		m.stores[i].index.changing = 1
		m.stores[i].detach()
	}
	m.stores[i].Close()
	m.stores[i] = open(t, m.dir, Options{Budget: modelBudget << i})
	m.leases = slices.DeleteFunc(m.leases, func(l modelLease) bool { return l.holder == i })
}

func (m *model) clear(t *rapid.T) {
	s := m.stores[m.drawStore(t)]
	_, err := s.Clear(background, nil)
	must(t, err)
	for key := range m.latest {
		if !slices.ContainsFunc(m.leases, func(l modelLease) bool { return l.Key == key }) {
			equal(t, "an unleased copy is left", s.Has(key), false)
		}
		m.pinned[key] = m.pinned[key] && s.Has(key)
	}
}

func (m *model) unpin(t *rapid.T) {
	_, err := m.stores[m.drawStore(t)].Unpin(background, nil)
	must(t, err)
	clear(m.pinned)
}

func (m *model) check(t *rapid.T) {
	s := m.stores[0]
	audit(t, s)
	equal(t, "within the budget", s.Usage().Bytes <= modelBudget, true)
	for _, l := range m.leases {
		if !l.stale {
			checkCopy(t, s, l.Lease, l.request)
		}
	}
	var pinned int64
	for key, is := range m.pinned {
		if is {
			pinned += Charge(m.latest[key].Size)
		}
	}
	equal(t, "pinned bytes", s.index.pinned(), pinned)
}

// A failure prints the -rapid.seed that repeats it.
func TestStoresAgainstAModel(t *testing.T) {
	t.Parallel()
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		must(t, err)
		m := &model{dir: dir, latest: map[Key]Request{}, pinned: map[Key]bool{}}
		for i := range m.stores {
			m.stores[i] = open(t, dir, Options{Budget: modelBudget << i})
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "fetch": m.fetch, "fetch 2": m.fetch, "fetch 3": m.fetch, "fetch 4": m.fetch,
			"release": m.release, "release 2": m.release, "restart": m.restart, "clear": m.clear, "unpin": m.unpin,
		})
	})
}
