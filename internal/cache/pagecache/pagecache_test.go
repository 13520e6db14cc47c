package pagecache

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"gofetch/internal/cache/eviction"
)

func TestLoadAndDrop(t *testing.T) {
	for _, advise := range []bool{true, false} {
		file, err := os.Create(filepath.Join(t.TempDir(), "data"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if _, err := file.Write(make([]byte, 16*Step)); err != nil || file.Sync() != nil {
			t.Fatal(err)
		}
		fd := int(file.Fd())
		if Drop(file.Name()); Resident(fd, 15*Step) {
			t.Skip("the temporary folder is in memory")
		}
		if SurvivesOpen(file.Name()) {
			t.Error("a file that is not in memory was taken for one that is")
		}
		if err := Load(fd, 4*Step, Step, advise); err != nil {
			t.Fatal(err)
		}
		if !Resident(fd, 4*Step) || !Resident(fd, 5*Step-1) || !SurvivesOpen(file.Name()) {
			t.Errorf("with advice %v, what was loaded is not in memory", advise)
		}
	}
}

func TestTheLedgerDropsOnlyWhatTheJobHasFinishedWith(t *testing.T) {
	var l Ledger
	l.SetBudget(3 * 4096)
	for id, path := range []string{"held", "soon", "never"} {
		if victims := l.Add(uint64(id), path, 100); victims != nil {
			t.Fatalf("dropped %v within the budget", victims)
		}
	}
	l.Done(1, 5)
	l.Done(2, eviction.Never)
	victims := slices.Concat(l.Add(3, "new", 100), l.Add(4, "newer", 100), l.Add(5, "newest", 100))
	if !slices.Equal(victims, []string{"never", "soon"}) || l.Room() != -4096 || !l.Hold(0, "held") || l.Hold(1, "soon") {
		t.Errorf("dropped %v, and has %d bytes of room", victims, l.Room())
	}
}
