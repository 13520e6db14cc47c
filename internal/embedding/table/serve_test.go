package table

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

const testRows = 60

// tableIn writes a table's file, and returns its rows.
func tableIn(t rapid.TB, path string, offset int64, rowBytes int) (Table, *os.File, []byte) {
	content := make([]byte, offset+testRows*int64(rowBytes))
	_, _ = rand.NewChaCha8([32]byte{byte(len(path))}).Read(content)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return Table{Rows: testRows, Path: path, FD: int(file.Fd()), Offset: offset, StoredBytes: rowBytes}, file, content[offset:]
}

func TestFilesGiveEachRowsBytes(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		var tables []Table
		var contents [][]byte
		for _, name := range []string{"a", "bb"} {
			table, file, content := tableIn(t, filepath.Join(dir, name),
				rapid.SampledFrom([]int64{0, 129, 4096}).Draw(t, "offset"), rapid.SampledFrom([]int{2, 100, 512, 5000, 20000}).Draw(t, "row bytes"))
			defer file.Close()
			tables, contents = append(tables, table), append(contents, content)
		}
		files, err := OpenFiles(tables)
		if err != nil {
			t.Fatal(err)
		}
		kernel := files.aio
		// Closing waits on the kernel for tens of milliseconds.
		defer func() { files.aio = kernel; go files.Close() }()
		if depth := min(rapid.IntRange(0, 8).Draw(t, "depth"), len(files.reads)); depth > 0 {
			files.reads, files.idle = files.reads[:depth], files.idle[:depth]
		} else {
			files.aio, files.reads, files.idle = 0, files.reads[:1], files.idle[:1]
		}
		var wants []want
		for _, n := range rapid.SliceOfN(rapid.Int64Range(0, 2*testRows-1), 0, 80).Draw(t, "rows") {
			wants = append(wants, files.want(int(n%2), n/2, make([]byte, tables[n%2].StoredBytes)))
		}
		if err := files.fetch(wants); err != nil {
			t.Fatal(err)
		}
		for _, w := range wants {
			if !bytes.HasPrefix(contents[w.table][w.at-tables[w.table].Offset:], w.dst) {
				t.Fatalf("table %d differs at %d", w.table, w.at)
			}
		}
	})
}

func TestAShortFileIsAnError(t *testing.T) {
	table, file, _ := tableIn(t, filepath.Join(t.TempDir(), "short"), 0, 100)
	defer file.Close()
	files, err := OpenFiles([]Table{table})
	if err != nil {
		t.Fatal(err)
	}
	err = errors.Join(os.Truncate(table.Path, 1050), files.fetch([]want{files.want(0, 10, make([]byte, 100))}), files.Close())
	if err == nil || !strings.Contains(err.Error(), "short: it ends before row 10") {
		t.Error(err)
	}
}

func TestAThousandProcessesLeaveAsynchronousReadsForOthers(t *testing.T) {
	left := 65536 // Linux's default
	for range 1000 {
		left -= min(shareOf(left), queueDepth)
	}
	if left < 1000 || shareOf(65536) != queueDepth {
		t.Errorf("%d are left, and the first process gets %d", left, shareOf(65536))
	}
}

func FuzzServe(f *testing.F) {
	f.Add(uint8(1), uint8(1), uint8(5), bytesOf([]int64{0, 0, 3, 2, 3, 0, 0, 0, 1, 0, 2, 0, -1, 0, 0, 0, 5, 6, 7, 0, 1}))
	f.Add(uint8(1), uint8(0), uint8(1), bytesOf([]int64{1, 0, 1, 1 << 62, -1, 0, 0, 0, 99}))
	f.Fuzz(func(t *testing.T, segments, upcoming, values uint8, content []byte) {
		fd, err := unix.MemfdCreate("requests", 0)
		if err != nil {
			t.Fatal(err)
		}
		shared := &Shared{FD: fd}
		defer unix.Close(fd)
		defer shared.Close()
		_, _ = unix.Write(fd, content)
		settings := Settings{Bytes: 12, RowBytes: []int64{1, 2}, Policy: "arc", Tables: []Table{{Rows: 60}, {Rows: 9, Class: 1, Source: 1}}}
		var replies bytes.Buffer
		header := bytesOf([]requestHeader{{uint64(segments), uint64(upcoming), uint64(values), 0}})
		if err := Serve(bytes.NewReader(header), &replies, shared, newDevice(t, settings).planner, &Files{}); (err == nil) == (replies.Len() == 0) {
			t.Fatalf("a request got %d bytes in reply, and the error %v", replies.Len(), err)
		}
	})
}
