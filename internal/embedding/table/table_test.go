package table

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

const testRows = 60

func newPlanner(policy string, capacity, ringRows int, ringOnDevice bool) *Planner {
	cache, _ := evict.New(policy, evict.Config{Capacity: capacity})
	return NewPlanner(Settings{
		Rows: testRows, Capacity: capacity, RingRows: ringRows, RingOnDevice: ringOnDevice,
		Policy: cache, Guesser: nextrow.NewMarkov(4, 8),
	})
}

var batches = rapid.SliceOfN(rapid.Int64Range(0, testRows-1), 0, 40)

// The device here holds row numbers in place of rows.
func TestPlansPutTheRightRowAtEveryIndex(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity, ringRows := rapid.IntRange(1, 20).Draw(t, "capacity"), rapid.IntRange(0, 20).Draw(t, "ring")
		policy := rapid.SampledFrom([]string{"lru", "lfu", "fifo", "arc", "s3fifo"}).Draw(t, "policy")
		planner := newPlanner(policy, capacity, ringRows, true)
		device := slices.Repeat([]int64{-1}, capacity+ringRows)
		for range 30 {
			indices := batches.Draw(t, "indices")
			plan, err := planner.Lookup(indices, batches.Draw(t, "upcoming"), rapid.Bool().Draw(t, "known"))
			if err != nil {
				t.Fatal(err)
			}
			var rows []int64
			for _, slot := range plan.Slots {
				rows = append(rows, device[slot])
			}
			rows = append(rows, plan.Missing...)
			if !slices.EqualFunc(indices, plan.Local, func(index, local int64) bool { return rows[local] == index }) {
				t.Fatalf("%v became %v of %v", indices, plan.Local, rows)
			}
			for i, slot := range plan.KeepTo {
				device[:capacity][slot] = rows[plan.KeepFrom[i]]
			}
			for i, slot := range plan.AheadTo {
				device[capacity:][slot] = plan.Ahead[i]
			}
		}
	})
}

func TestABadIndexChangesNothing(t *testing.T) {
	planner := newPlanner("lru", 1, 0, true)
	_, _ = planner.Lookup([]int64{5}, []int64{-1, testRows}, true)
	if _, err := planner.Lookup([]int64{6, testRows}, nil, true); !errors.As(err, new(RangeError)) {
		t.Fatal(err)
	}
	if plan, _ := planner.Lookup([]int64{5}, nil, true); len(plan.Missing) != 0 {
		t.Error("the refused batch evicted a row")
	}
}

func openTable(t rapid.TB, dir string, layout Layout, ringRows int) (*File, []byte) {
	content := make([]byte, layout.Offset+testRows*int64(layout.RowBytes))
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	path := filepath.Join(dir, "table")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := OpenFile(path, layout, ringRows)
	if err != nil {
		t.Fatal(err)
	}
	return file, content[layout.Offset:]
}

func TestAFileGivesEachRowsBytes(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		layout := Layout{
			Offset:   rapid.SampledFrom([]int64{0, 128, 4096}).Draw(t, "offset"),
			RowBytes: rapid.SampledFrom([]int{2, 100, 512, 5000, 20000}).Draw(t, "row bytes"),
		}
		ringRows := rapid.IntRange(0, 20).Draw(t, "ring")
		file, content := openTable(t, dir, layout, ringRows)
		file.outgoing = file.outgoing[:rapid.IntRange(1, 50).Draw(t, "rows a piece")*layout.RowBytes]
		kernel := file.aio
		// Closing waits on the kernel for tens of milliseconds.
		defer func() { file.aio = kernel; go file.Close() }()
		if depth := min(rapid.IntRange(0, 8).Draw(t, "depth"), len(file.reads)); depth > 0 {
			file.reads, file.idle = file.reads[:depth], file.idle[:depth]
		} else {
			file.aio, file.reads, file.idle = 0, file.reads[:1], file.idle[:1]
		}
		planner := newPlanner("lru", 5, ringRows, false)
		for range 5 {
			plan, _ := planner.Lookup(batches.Draw(t, "indices"), batches.Draw(t, "upcoming"), true)
			var rows bytes.Buffer
			if err := errors.Join(file.Missing(plan, &rows), file.Ahead(plan)); err != nil {
				t.Fatal(err)
			}
			for _, row := range plan.Missing {
				if !bytes.Equal(rows.Next(layout.RowBytes), file.rowOf(content, int(row))) {
					t.Fatalf("row %d differs", row)
				}
			}
		}
	})
}

func TestAShortFileIsAnError(t *testing.T) {
	file, _ := openTable(t, t.TempDir(), Layout{RowBytes: 100}, 0)
	err := errors.Join(os.Truncate(file.file.Name(), 1050), file.fetch([]want{{10, make([]byte, 100)}}), file.Close())
	if err == nil || !strings.Contains(err.Error(), "ends before row 10") {
		t.Error(err)
	}
}

func TestIndicesTakeMemoryOnlyAsTheyCome(t *testing.T) {
	sent := make([]int64, 50_001)
	for i := range sent {
		sent[i] = int64(i)
	}
	if got, err := readIndices(bytes.NewReader(bytesOf(sent)), nil, len(sent)); err != nil || !slices.Equal(got, sent) {
		t.Fatalf("read %d indices: %v", len(got), err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := readIndices(bytes.NewReader(bytesOf(sent)), nil, MaxIndices)
	if runtime.ReadMemStats(&after); err == nil || after.TotalAlloc-before.TotalAlloc > 16<<20 {
		t.Fatalf("a short request took %d bytes: %v", after.TotalAlloc-before.TotalAlloc, err)
	}
}

func FuzzServe(f *testing.F) {
	f.Add(bytesOf([]int64{2, 1, 1, 5, 6, 7, 1, 0, 0, 99}))
	f.Fuzz(func(t *testing.T, requests []byte) {
		var replies bytes.Buffer
		err := Serve(bytes.NewReader(requests), &replies, newPlanner("arc", 3, 2, true), nil)
		if err == nil && len(requests) > 0 && replies.Len() == 0 {
			t.Fatal("a request got neither a reply nor an error")
		}
	})
}
