package disk

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"testing"
)

const million = 1_000_000

// crowded returns a cache whose index has so many entries, with no copies behind them.
func crowded(b *testing.B, entries int) string {
	dir := b.TempDir()
	s := open(b, dir, Options{Budget: 1 << 40})
	must(b, s.update(func() error {
		if err := s.rebuild(max(smallestTable, 2<<bits.Len(uint(entries)))); err != nil {
			return err
		}
		for i := range entries {
			r := file(i)
			s.index.insert(entry{key: r.Key, version: r.Version, size: r.Size, serial: uint64(i), state: ready})
		}
		return nil
	}))
	s.Close()
	return dir
}

// The two take the same time, because a start reads only the header.
func BenchmarkOpen(b *testing.B) {
	for name, entries := range map[string]int{"empty": 0, "million": million} {
		b.Run(name, func(b *testing.B) {
			dir := crowded(b, entries)
			for b.Loop() {
				s, err := Open(dir, Options{Budget: 1 << 40})
				must(b, err)
				s.Close()
			}
		})
	}
}

func BenchmarkHitAmongAMillion(b *testing.B) {
	s := open(b, crowded(b, million), Options{Budget: 1 << 40})
	for i := 0; b.Loop(); i++ {
		lease, w, err := s.Acquire(file(i % million))
		if w != nil || err != nil {
			b.Fatal("a miss", err)
		}
		s.Release(lease)
	}
}

func BenchmarkNewFiles(b *testing.B) {
	for name, c := range map[string]struct {
		entries int
		budget  int64
	}{"beside a million": {million, 1 << 40}, "each evicting one": {0, 5000 * unit}} {
		b.Run(name, func(b *testing.B) {
			const files = 20000
			s, data := open(b, crowded(b, c.entries), Options{Budget: c.budget}), make([]byte, 4096)
			var next atomic.Int64
			add := func() error {
				r := file(-next.Add(1))
				r.Size = int64(len(data))
				lease, w, err := s.Acquire(r)
				if err != nil {
					return err
				}
				defer s.Release(lease)
				if err := w.WriteAt(data, 0); err != nil {
					return err
				}
				return w.Commit()
			}
			for range 5000 {
				must(b, add())
			}
			for b.Loop() {
				var writers sync.WaitGroup
				for range 16 {
					writers.Go(func() {
						for range files / 16 {
							if err := add(); err != nil {
								b.Error(err)
							}
						}
					})
				}
				writers.Wait()
			}
			b.ReportMetric(float64(b.N*files)/b.Elapsed().Seconds(), "files/s")
		})
	}
}
