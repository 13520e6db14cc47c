package disk

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
)

// exercise reaches every disk operation, and checks each copy that it is given.
func exercise(t *testing.T, dir string, fault func(string) error) {
	large, changed := file("large"), file(0)
	large.Size, changed.Version = BlockSize+1, 2
	for _, boot := range []string{"first", "second"} {
		s, err := Open(dir, Options{Budget: Charge(large.Size) + 2*unit, fault: fault, boot: boot})
		if err != nil {
			continue
		}
		// The first boot ends with the file that the second begins with, which is then read for its checksum.
		for _, r := range []Request{large, file(0), file(1), large, changed, file(2), file(3), large} {
			if lease, _, err := fetch(s, r); err == nil {
				checkCopy(t, s, lease, r)
				s.Release(lease)
			}
		}
		_ = errors.Join(s.Tick(), s.CollectOrphans(background), s.update(func() error { return s.rebuild(2 * smallestTable) }))
		s.Close()
	}
}

func TestEachDiskOperationFailsInTurn(t *testing.T) {
	t.Parallel()
	var total int64
	kinds := map[string]bool{}
	exercise(t, t.TempDir(), func(operation string) error {
		total, kinds[operation] = total+1, true
		return nil
	})
	for _, kind := range strings.Fields("open mkdir unlink rename write read close mmap lock") {
		equal(t, "the exercise reaches "+kind, kinds[kind], true)
	}
	for _, mode := range []struct {
		err     error
		lasting bool
	}{{unix.EIO, false}, {unix.ENOSPC, false}, {unix.EROFS, true}} {
		for turn := int64(1); turn <= total; turn++ {
			t.Run(fmt.Sprint(mode.err, " at ", turn), func(t *testing.T) {
				dir := t.TempDir()
				var count atomic.Int64
				exercise(t, dir, func(string) error {
					if n := count.Add(1); n == turn || n > turn && mode.lasting {
						return mode.err
					}
					return nil
				})
				s := open(t, dir, Options{boot: "second"})
				must(t, s.CollectOrphans(background))
				audit(t, s)
				found, err := s.Verify(background)
				must(t, err)
				equal(t, "found afterwards", found, Verified{Checked: found.Checked})
			})
		}
	}
}

func TestAFullDiskLowersTheBudget(t *testing.T) {
	full := false
	s := open(t, t.TempDir(), Options{fault: func(operation string) error {
		if full && operation == "write" {
			return unix.ENOSPC
		}
		return nil
	}})
	readDataset(t, s, "/data", 32)
	full = true
	_, _, err := fetch(s, file("more"))
	equal(t, "the disk's error is passed on", errors.Is(err, unix.ENOSPC), true)
	must(t, s.Tick())
	equal(t, "usage", s.Usage(), Usage{30 * unit, 30 * unit})
}

func TestALoweredBudgetGrowsWithTheRoomThatOthersFree(t *testing.T) {
	full, others := false, int64(0)
	var s *Store
	s = open(t, t.TempDir(), Options{
		Budget: 100 * unit,
		fault: func(operation string) error {
			if full && operation == "write" {
				return unix.EDQUOT
			}
			return nil
		},
		freeSpace: func(string) (host.Space, error) {
			free := 1000*unit - others
			if s != nil {
				free -= s.index.bytes
			}
			return host.Space{Bytes: free, Inodes: -1}, nil
		},
	})
	readDataset(t, s, "/data", 32)
	full, others = true, 500*unit
	_, _, err := fetch(s, file("more"))
	equal(t, "the disk's error is passed on", errors.Is(err, unix.EDQUOT), true)
	for _, step := range []struct{ others, budget int64 }{{500, 30}, {500, 30}, {480, 40}, {600, 40}, {480, 40}, {0, 100}} {
		others, s.full.looked = step.others*unit, time.Now().Add(-regrowEvery)
		must(t, s.Tick())
		equal(t, fmt.Sprint("the budget beside ", step.others), s.Usage().Budget, step.budget*unit)
	}
}

// After a power loss each sector of the index is from any earlier moment, and a copy may hold anything.
func TestPowerLoss(t *testing.T) {
	t.Parallel()
	const files, sector = 60, 512
	survivors := 0
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
			s := open(t, dir, Options{Budget: 40 * unit, boot: "before"})
			var moments [][]byte
			for step := range 150 {
				r := file(random.IntN(files))
				r.Version += random.Uint64N(2)
				if step%50 == 49 {
					r.Key = KeyOf(fmt.Sprint("unfinished ", step))
					_, _, err := s.Acquire(r)
					must(t, err)
					moments = append(moments, bytes.Clone(s.index.memory))
				} else {
					read(t, s, r)
				}
			}
			s.detach()
			index := bytes.Clone(moments[0])
			for at := 0; at < len(index); at += sector {
				copy(index[at:], moments[random.IntN(len(moments))][at:min(at+sector, len(index))])
			}
			must(t, os.WriteFile(s.path("index"), index, 0))
			for _, path := range copiesIn(s) {
				if fate := random.IntN(6); fate == 0 {
					must(t, os.Remove(path))
				} else if fate < 3 {
					overwrite(t, path, make([]byte, (fate-1)*100))
				}
			}

			s = open(t, dir, Options{boot: "after"})
			must(t, s.CollectOrphans(background))
			for i := range files {
				if !read(t, s, file(i)) {
					survivors++
				}
			}
			audit(t, s)
		})
	}
	equal(t, "some copies survive", survivors > 0, true)
}

func TestAnotherMachinesEnginesAreNotTakenForDead(t *testing.T) {
	dir := t.TempDir()
	open(t, dir, Options{boot: "here"})
	if _, err := Open(dir, Options{boot: "there"}); err == nil || !strings.Contains(err.Error(), "another machine") {
		t.Fatal(err)
	}
}

func TestDamageUnderARunningStore(t *testing.T) {
	patch := func(at int, data []byte) func(*Store) error {
		return func(s *Store) error { _, err := unix.Pwrite(s.index.fd, data, int64(at)); return err }
	}
	for name, damage := range map[string]func(*Store) error{
		"directory deleted": func(s *Store) error { return os.RemoveAll(s.root) },
		"index deleted":     func(s *Store) error { return os.Remove(s.path("index")) },
		"index emptied":     func(s *Store) error { return os.Truncate(s.path("index"), 0) },
		"table cut off":     func(s *Store) error { return os.Truncate(s.path("index"), int64(headerSize)) },
		"header zeroed":     patch(0, make([]byte, 4096)),
		"table overwritten": patch(headerSize, bytes.Repeat([]byte{3}, smallestTable*entrySize)),
		"another's serial": func(s *Store) error {
			s.index.find(KeyOf("/data/0")).serial++
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := open(t, dir, Options{})
			readDataset(t, s, "/data", 20)
			must(t, damage(s))
			err := s.Tick()
			for i := 0; i < 20 && err == nil; i++ {
				_, _, err = s.Acquire(file(fmt.Sprint("/data/", i)))
			}
			equal(t, "the error", err, ErrGone)
			s.Close()
			s = open(t, dir, Options{})
			must(t, s.CollectOrphans(background))
			readDataset(t, s, "/data", 20)
			audit(t, s)
		})
	}
}

func TestAFetchThatOutlivesItsDirectoryLeavesNothingInTheNewOne(t *testing.T) {
	dir := t.TempDir()
	old := open(t, dir, Options{})
	must(t, os.RemoveAll(dir))
	s := open(t, dir, Options{})
	_, _, err := fetch(old, file("a"))
	equal(t, "the error", err, ErrGone)
	audit(t, s)
}

// FuzzIndex writes bytes over the stored fixture's index, or cuts it short. Whatever they are, no
// wrong copy is served, and Verify leaves a sound cache.
func FuzzIndex(f *testing.F) {
	for _, at := range []int{0, 48, 56, 64, 72, 80, 84, 256, 2304 + 256} {
		f.Add(uint32(at), bytes.Repeat([]byte{0xff}, 8), false)
		f.Add(uint32(at), make([]byte, 8), true)
	}
	for field := 0; field < entrySize; field += 4 {
		f.Add(uint32(headerSize+int(KeyOf("/data/0").Low%smallestTable)*entrySize+field), []byte{1, 1, 1, 1}, false)
	}
	f.Add(uint32(headerSize+100), []byte{}, false)
	f.Fuzz(func(t *testing.T, at uint32, data []byte, reboot bool) {
		dir := unpackFixture(t)
		path := dir + "/" + Folder + "/index"
		index, err := os.ReadFile(path)
		must(t, err)
		if at %= uint32(len(index)); copy(index[at:], data) == 0 {
			index = index[:at]
		}
		must(t, os.WriteFile(path, index, 0))
		options := Options{Budget: 4 * unit, boot: map[bool]string{false: fixtureBoot, true: "later"}[reboot]}
		if s, err := Open(dir, options); err == nil {
			for i := range 6 {
				r := file(fmt.Sprint("/data/", i))
				if lease, _, err := fetch(s, r); err == nil {
					if _, err := os.Stat(s.Path(lease.Serial)); err == nil { // a job reports a missing copy
						checkCopy(t, s, lease, r)
					}
					s.Release(lease)
				}
			}
			s.Close()
		}
		s := open(t, dir, options)
		_, err = s.Verify(background)
		must(t, err)
		audit(t, s)
	})
}
