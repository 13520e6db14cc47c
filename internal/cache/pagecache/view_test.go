package pagecache

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAViewTellsTheTruthOrNothing(t *testing.T) {
	const written, size = 4 << 20, 16 << 20
	file, err := os.OpenFile(filepath.Join(t.TempDir(), "data"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.Write(make([]byte, written)); err != nil || file.Truncate(size) != nil {
		t.Fatal(err)
	}
	view := NewView(int(file.Fd()), size)
	if view == nil {
		t.Fatal("the owner has no view")
	}
	defer view.Close()
	if all, one, none := view.Resident(0, 2*size), view.Resident(5, 1), view.Resident(size-1, 1); all != written || one != 1 || none != 0 {
		t.Errorf("resident bytes: %d of the file, %d of a written one, %d of a hole's", all, one, none)
	}
	if os.Geteuid() != 0 {
		return
	}
	runtime.LockOSThread() // the thread ends with the test
	if err := unix.Setfsuid(65534); err != nil {
		t.Fatal(err)
	}
	defer unix.Setfsuid(0) //nolint:errcheck // as above
	if other := NewView(int(file.Fd()), size); other != nil && other.Resident(0, size) != written {
		t.Errorf("another user sees %d resident bytes", other.Resident(0, size))
	}
}
