package disk

import (
	"errors"
	"fmt"
	"os"
	"testing"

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
