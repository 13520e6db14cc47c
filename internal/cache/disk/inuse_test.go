package disk

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// hold opens a copy, or maps it and closes it, and returns the function that lets go.
func hold(t *testing.T, path string, mapped bool) (letGo func()) {
	f, err := os.Open(path)
	must(t, err)
	if !mapped {
		return func() { must(t, f.Close()) }
	}
	memory, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	must(t, errors.Join(err, f.Close()))
	return func() { must(t, unix.Munmap(memory)) }
}

func overlay(t *testing.T) string {
	dirs := []any{t.TempDir(), t.TempDir(), t.TempDir()}
	point := t.TempDir()
	if err := unix.Mount("overlay", point, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dirs...)); err != nil {
		t.Skip("no overlay can be mounted:", err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(point, unix.MNT_DETACH)) })
	return point
}

func TestACopyThatIsOpenOrMappedKeepsItsRoom(t *testing.T) {
	large := func(name string, need Need) Request {
		r := file(name)
		r.Size, r.Need = searchedSize, need
		return r
	}
	for _, place := range []string{"disk", "overlay", "no leases"} {
		for _, mapped := range []bool{false, true} {
			t.Run(fmt.Sprint(place, " mapped=", mapped), func(t *testing.T) {
				dir := t.TempDir()
				if place == "overlay" {
					dir = overlay(t)
				}
				options := Options{Budget: Charge(searchedSize)}
				s, other := open(t, dir, options), open(t, dir, options)
				if place == "no leases" {
					s.open.leases, s.open.mappings, other.open.leases, other.open.mappings = false, false, false, false
				}
				row, err := s.Dataset("/data")
				must(t, err)
				first := large("held", Urgent)
				first.Dataset = row
				lease, _, err := fetch(s, first)
				must(t, err)
				letGo := hold(t, s.Path(lease.Serial), mapped)
				s.Release(lease)
				s.Offer(1, lease.Key, 1)

				newer := first
				newer.Version++
				for i, r := range []Request{large("next", Ahead), large("next", Urgent), newer} {
					for _, store := range []*Store{s, other} {
						_, _, err := fetch(store, r)
						equal(t, fmt.Sprint("request ", i, " finds no room"), errors.Is(err, ErrFull), true)
					}
				}
				equal(t, "the copies on the disk", len(copiesIn(s)), 1)
				audit(t, s)

				letGo()
				eventually(t, "the room is free", func() bool {
					must(t, s.Tick())
					_, _, err := fetch(s, large("next", Ahead))
					return err == nil
				})
				audit(t, s)
			})
		}
	}
}

func TestAVictimThatProvesToBeOpenIsPutBack(t *testing.T) {
	s := open(t, t.TempDir(), Options{Budget: 4 * unit})
	urgent := func(name int) Request {
		r := file(name)
		r.Need = Urgent
		return r
	}
	for name := range 8 {
		read(t, s, urgent(name))
	}
	lease, _, err := fetch(s, urgent(8))
	must(t, err)
	defer hold(t, s.Path(lease.Serial), false)()
	s.Release(lease)
	pinned := urgent(9)
	pinned.Pin = true
	read(t, s, pinned)
	for name := 10; name < 64; name++ {
		read(t, s, urgent(name))
		audit(t, s)
	}
	changed := urgent(9)
	changed.Version, changed.Size = 2, 8192
	clear(s.open.until) // so that the open copy is taken for an ordinary victim again
	s.open.offers = []Key{lease.Key}
	read(t, s, changed)
	equal(t, "the pin of a new version", s.index.pinned(), Charge(changed.Size))
	equal(t, "the open copy is fetched again", read(t, s, urgent(8)), false)
}

func TestClaimsThatEvictSideBySideStayWithinTheBudget(t *testing.T) {
	budget := 64 * unit
	var s *Store
	var over atomic.Int64
	var looking sync.Mutex
	s = open(t, t.TempDir(), Options{Budget: budget, fault: func(operation string) error {
		if s != nil && (operation == "write" || operation == "unlink") {
			looking.Lock() // no other write or unlink begins while the files are counted
			defer looking.Unlock()
			over.Store(max(over.Load(), bytesIn(s)-budget))
		}
		return nil
	}})
	var claims errgroup.Group
	for thread := range 8 {
		claims.Go(func() error {
			for i := range 40 {
				r := file(thread*100 + i)
				r.Size, r.Need = int64(1+i%5)*4096, Urgent
				lease, _, err := fetch(s, r)
				if err != nil {
					return err
				}
				s.Release(lease)
			}
			return nil
		})
	}
	must(t, claims.Wait())
	must(t, s.Tick())
	audit(t, s)
	equal(t, "bytes over the budget", over.Load(), 0)
	equal(t, "bytes still reserved", s.index.reserved(), 0)
}

func bytesIn(s *Store) (bytes int64) {
	for _, path := range copiesIn(s) {
		if info, err := os.Stat(path); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}
