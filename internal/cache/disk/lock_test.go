package disk

import (
	"sync"
	"sync/atomic"
	"testing"
)

// busy keeps several changes waiting for the index until the test ends. Each adds a file or evicts one.
func busy(t *testing.T, s *Store) (changes *atomic.Int64) {
	changes = new(atomic.Int64)
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for t.Context().Err() == nil {
				if lease, _, err := fetch(s, file(changes.Add(1))); err == nil {
					s.Release(lease)
				}
			}
		})
	}
	t.Cleanup(writers.Wait)
	return changes
}

func TestAnEngineCanJoinOneThatIsNeverIdle(t *testing.T) {
	dir := t.TempDir()
	changes := busy(t, open(t, dir, Options{Budget: 100 * Charge(file(0).Size)}))
	eventually(t, "the cache is full", func() bool { return changes.Load() > 200 })
	for n := range 20 {
		s := open(t, dir, Options{})
		read(t, s, file(-n))
		s.Close()
	}
}

func TestTheLockIsFreeOnceNoChangeWaits(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	var readers sync.WaitGroup
	for n := range 200 {
		readers.Go(func() { _, _, _ = fetch(s, file(n)) })
	}
	readers.Wait()
	other, err := s.sys.open(s.path("lock"), 0, 0)
	must(t, err)
	defer s.sys.close(other, "") //nolint:errcheck // it was only looked at
	equal(t, "held", locked(other, 0, 1), false)
}

// Evictions move entries, and a table that grows is replaced.
func TestAnEntryIsSeenWhileAnotherEngineChangesTheIndex(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	var kept []Key
	for n := range 300 {
		_, _, err := fetch(s, file(-1-n))
		must(t, err)
		kept = append(kept, file(-1-n).Key)
	}
	changes := busy(t, open(t, dir, Options{Budget: 1400 * Charge(file(0).Size)}))
	for n := 0; changes.Load() < 4000; n++ {
		equal(t, "a leased copy is there", s.Has(kept[n%len(kept)]), true)
		equal(t, "one that was never fetched is there", s.Has(file(-1000-n).Key), false)
	}
}
