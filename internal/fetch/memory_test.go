package fetch_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/fetch"
	"gofetch/internal/source/sourcetest"
)

// copiesInMemory reports whether the cache's copies begin in the page cache, and checks that together they hold the data.
func copiesInMemory(t *testing.T, f *fetch.Fetcher, data []byte) (resident bool) {
	paths, _ := filepath.Glob(f.Store().Root() + "/??/*")
	left := len(data)
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		info, _ := file.Stat()
		view := pagecache.NewView(int(file.Fd()), info.Size())
		resident = resident || view.Resident(0, 4096) > 0
		view.Close()
		content, _ := os.ReadFile(path)
		if left -= len(content); file.Close() != nil || !bytes.Contains(data, content) {
			t.Errorf("%s has other bytes", path)
		}
	}
	if left != 0 {
		t.Errorf("%d bytes are missing", left)
	}
	return resident
}

func TestLargeCopiesThatMemoryCannotKeepArePutStraightOnTheDisk(t *testing.T) {
	var fs unix.Statfs_t
	if unix.Statfs(t.TempDir(), &fs) != nil || fs.Type != unix.EXT4_SUPER_MAGIC && fs.Type != unix.XFS_SUPER_MAGIC {
		t.Skip("the temporary folder's file system may not have direct writes")
	}
	const size = 9*mib + 7
	for name, c := range map[string]struct {
		memory   int64
		priority fetch.Priority
		chunks   bool
		resident bool
	}{
		"a file that the job is about to read": {mib, fetch.Ahead, false, true},
		"a file for later":                     {mib, fetch.Background, false, false},
		"a file for later that fits":           {plenty, fetch.Background, false, true},
		"chunks":                               {mib, 0, true, false},
		"chunks that fit":                      {plenty, 0, true, true},
	} {
		f, _ := startWithBoard(t)
		f.SetMemoryBudget(c.memory)
		r := request(t.TempDir()+"/file", fetch.Prefetch)
		data := sourcetest.Write(t, r.Path, size)
		if r.Priority = c.priority; !c.chunks {
			want(t, f, r, fetch.Copied, size)
		} else if file, _ := f.Stat(t.Context(), r.Path); f.CopyChunks(t.Context(), &file, 0, size, nil) != nil {
			t.Fatal(name)
		}
		if resident := copiesInMemory(t, f, data); resident != c.resident {
			t.Errorf("%s: in memory: %v", name, resident)
		}
	}
}
