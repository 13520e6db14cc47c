package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/eviction"
)

func TestOnlyTheOwnerCanRead(t *testing.T) {
	defer unix.Umask(unix.Umask(0))
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, Folder), 0o777))
	s := open(t, dir, Options{})
	read(t, s, file("a"))
	must(t, filepath.Walk(s.root, func(path string, info os.FileInfo, err error) error {
		equal(t, "others' rights to "+path, info.Mode()&0o077, 0)
		return err
	}))
}

func TestAnotherUsersDirectoryIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a folder away")
	}
	for _, name := range []string{"", Folder} {
		dir := t.TempDir()
		theirs := filepath.Join(dir, name)
		must(t, os.MkdirAll(theirs, 0o777))
		must(t, os.Chown(theirs, 12345, 12345))
		if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), "belongs to another user") {
			t.Fatalf("%s: %v", theirs, err)
		}
		made, _ := os.ReadDir(theirs)
		equal(t, "names made in it", len(made), 0)
	}
}

func TestALinkInPlaceOfTheFolderIsRefused(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	must(t, os.Symlink(elsewhere, filepath.Join(dir, Folder)))
	_, err := Open(dir, Options{})
	made, _ := os.ReadDir(elsewhere)
	equal(t, "refused", err != nil && len(made) == 0, true)
}

func TestAPartialCopyIsNotCommitted(t *testing.T) {
	s := open(t, t.TempDir(), Options{})
	r := file("a")
	r.Size = BlockSize + 1
	_, w, err := s.Acquire(r)
	must(t, err)
	_, _, err = s.Acquire(r)
	equal(t, "a second fetch", err, ErrBusy)
	equal(t, "a write of half a block fails", w.WriteAt(make([]byte, 10), 0) != nil, true)
	equal(t, "a write past the end fails", w.WriteAt(make([]byte, BlockSize), BlockSize) != nil, true)
	must(t, w.WriteAt(contents(r)[:BlockSize], 0))
	equal(t, "the commit fails", w.Commit() != nil, true)
	audit(t, s)
	equal(t, "fetched again", read(t, s, r), true)
}

func TestEvictionOrder(t *testing.T) {
	dir := t.TempDir()
	earlier := open(t, dir, Options{})
	for _, root := range []string{"/newer", "/older", "/mine"} {
		readDataset(t, earlier, root, 1)
	}
	earlier.Close()
	s := open(t, dir, Options{Budget: 9 * unit})
	must(t, s.update(func() error {
		s.index.datasets[2].used -= 100
		s.index.find(KeyOf("/mine/0")).used -= 100
		return nil
	}))
	row, err := s.Dataset("/mine")
	must(t, err)
	request := func(name any, need Need) Request {
		r := file(name)
		r.Dataset, r.Need = row, need
		return r
	}
	for id, name := range []string{"soon", "far", "first", "second"} {
		read(t, s, request(name, Spare))
		s.Offer(uint64(id), KeyOf(name), []int64{1, 2, eviction.Never, eviction.Never}[id])
	}
	pinned := request("pinned", Spare)
	pinned.Pin = true
	read(t, s, request("unoffered", Spare))
	read(t, s, pinned)
	s.EpochDone()
	for i, step := range []struct {
		victim string
		need   Need
	}{
		{"/older/0", Spare}, {"/newer/0", Spare}, {"/mine/0", Spare},
		{"second", Ahead}, {"first", Ahead}, {"far", Ahead}, {"soon", Ahead}, {"unoffered", Urgent},
	} {
		if step.need > Spare {
			_, _, err := fetch(s, request(i, step.need-1))
			equal(t, "a lesser need before "+step.victim, err, ErrFull)
		}
		equal(t, step.victim+" is there before its turn", s.Has(KeyOf(step.victim)), true)
		_, _, err := fetch(s, request(i, step.need))
		must(t, err)
		equal(t, step.victim+" is there after its turn", s.Has(KeyOf(step.victim)), false)
	}
	_, _, err = fetch(s, request("last", Urgent))
	equal(t, "with all leased or pinned", err, ErrFull)
	audit(t, s)
}

func TestNothingIsEvictedForAFileThatCannotFit(t *testing.T) {
	s := open(t, t.TempDir(), Options{Budget: 3 * unit})
	pinned, large := file("pinned"), file("large")
	pinned.Pin = true
	read(t, s, pinned)
	read(t, s, file("a"))
	for _, large.Size = range []int64{3 * 4096, 1<<63 - 1, -1} {
		_, _, err := s.Acquire(large)
		equal(t, "the error", err, ErrTooLarge)
	}
	equal(t, "copies", len(copiesIn(s)), 2)
}

func TestReadingAPartOfADatasetProtectsTheRest(t *testing.T) {
	dir := t.TempDir()
	warmer := open(t, dir, Options{})
	readDataset(t, warmer, "/data", 2)
	warmer.Close()
	job, other := open(t, dir, Options{Budget: 2 * unit}), open(t, dir, Options{})
	read(t, job, file("/data/0"))
	r := file("new")
	for _, r.Need = range []Need{Spare, Unshared} {
		_, _, err := other.Acquire(r)
		equal(t, "while the job runs", err, ErrFull)
	}
	list, err := other.List()
	must(t, err)
	equal(t, "the listing", fmt.Sprint(len(list), list[0].Root, list[0].InUse), "1/datatrue")
	job.Close()
	read(t, other, r)
}

func TestTheSmallestBudgetWinsOnceItBinds(t *testing.T) {
	dir := t.TempDir()
	large := open(t, dir, Options{Budget: 10 * unit})
	readDataset(t, large, "/data", 10)
	small := open(t, dir, Options{Budget: 3 * unit, Tentative: true})
	must(t, errors.Join(large.Tick(), small.Tick()))
	equal(t, "copies under a tentative budget", len(copiesIn(large)), 10)
	must(t, errors.Join(small.Enforce(), large.Tick()))
	equal(t, "usage", large.Usage(), Usage{3 * unit, 3 * unit})
	small.Close()
	readDataset(t, large, "/data", 10)
	equal(t, "usage afterwards", large.Usage(), Usage{10 * unit, 10 * unit})
}

func TestSlotsAndDatasetRowsRunOutCleanly(t *testing.T) {
	dir := t.TempDir()
	var s *Store
	for range slotCount {
		s = open(t, dir, Options{})
	}
	if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), "64 engines") {
		t.Fatal(err)
	}
	for i := range datasetCount + 10 {
		readDataset(t, s, fmt.Sprint("/", i), 1)
	}
	list, err := s.List()
	must(t, err)
	equal(t, "the overflow", fmt.Sprint(list[0].Root, list[0].Files), Overflow+"11")
	audit(t, s)
}

func TestClearSparesLeasesAndForeignFilesAndShrinksTheIndex(t *testing.T) {
	dir := t.TempDir()
	job, long := open(t, dir, Options{}), "/"+strings.Repeat("long/", 60)+"root"
	readDataset(t, job, "/data/a", smallestTable)
	readDataset(t, job, "/data2", 1)
	readDataset(t, job, long, 2)
	lease, _, err := fetch(job, file("/data/a/0"))
	must(t, errors.Join(err, job.Tick()))
	foreign := job.Path(lease.Serial - copyFolders*1e6)
	must(t, os.WriteFile(foreign, nil, 0o600))

	visitor := open(t, dir, Options{Visitor: true})
	if _, err := visitor.Clear(background, Selection{"/data/a/part"}); err == nil || !strings.Contains(err.Error(), "only a part of the dataset /data/a") {
		t.Fatal(err)
	}
	cleared, err := visitor.Clear(background, Selection{"/data", long})
	must(t, err)
	equal(t, "cleared", cleared, Cleared{Amount{smallestTable + 1, (smallestTable + 1) * unit}, Amount{1, unit}})
	equal(t, "the table", len(visitor.index.table), smallestTable)
	checkCopy(t, job, lease, file("/data/a/0"))
	equal(t, "fetched of the other dataset", readDataset(t, job, "/data2", 1), 0)
	must(t, os.Remove(foreign))
	audit(t, job)
}

func TestVerifyFindsEachKindOfDamage(t *testing.T) {
	s := open(t, t.TempDir(), Options{})
	damages := []func(path string, data []byte){
		func(string, []byte) {},
		func(path string, _ []byte) { must(t, os.Remove(path)) },
		func(path string, _ []byte) { must(t, os.Chmod(path, 0o644)) },
		func(path string, data []byte) { overwrite(t, path, data[:BlockSize]) },
		func(path string, data []byte) { overwrite(t, path, append(data, 0)) },
		func(path string, data []byte) { overwrite(t, path, append(data[BlockSize:], data[:BlockSize]...)) },
		func(path string, data []byte) { data[77] ^= 1; overwrite(t, path, data) },
	}
	for i, damage := range damages {
		r := file(i)
		r.Size = 2 * BlockSize
		lease, _, err := fetch(s, r)
		must(t, err)
		damage(s.Path(lease.Serial), contents(r))
		if i == 0 {
			must(t, os.WriteFile(s.Path(lease.Serial-copyFolders), nil, 0o400|os.ModeSticky))
		}
	}
	charge := Charge(2 * BlockSize)
	for _, want := range []Verified{{Amount{7, 7 * charge}, Amount{6, 6 * charge}, 1, false}, {Checked: Amount{1, charge}}} {
		got, err := s.Verify(background)
		must(t, err)
		equal(t, "found", got, want)
	}
	audit(t, s)
}
