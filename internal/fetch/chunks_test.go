package fetch_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"gofetch/internal/bench/slowfs"
	"gofetch/internal/cache/disk"
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

const mib = 1 << 20

func startWithBoard(t *testing.T) (*fetch.Fetcher, *protocol.Board) {
	file, err := os.Create(t.TempDir() + "/board")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	board, err := protocol.Create(file, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	return startWith(t, 1<<30, func(o *fetch.Options) { o.Board = board }), board
}

// A cache that an earlier release filled has its chunks at these places.
func TestChunkSizesArePartOfTheFormat(t *testing.T) {
	for size, want := range map[int64]int64{1: 8 * mib, 128 * mib: 8 * mib, 128*mib + 1: 16 * mib, 768 * mib: 64 * mib, 4 << 30: 256 * mib, 1 << 40: 256 * mib} {
		if got := fetch.ChunkSize(size); got != want {
			t.Errorf("%d bytes have chunks of %d, want %d", size, got, want)
		}
	}
}

func TestAFileWithSomeChunksGetsOnlyTheRest(t *testing.T) {
	const size = 20*mib + 7
	f, board := startWithBoard(t)
	path := t.TempDir() + "/file"
	sourcetest.Write(t, path, size)
	file, _ := f.Stat(t.Context(), path)
	if err := f.CopyChunks(t.Context(), &file, 8*mib, 16*mib, nil); err != nil {
		t.Fatal(err)
	}
	if err := f.CopyChunks(t.Context(), &file, 8*mib, size, nil); !errors.Is(err, disk.ErrBusy) {
		t.Errorf("a chunk that is there: %v", err)
	}
	missing, err := f.FindChunks(t.Context(), &file)
	version := board.VersionOf(&file.Stat)
	if !slices.Equal(missing, []int64{0, 16 * mib}) || err != nil || !f.Extents().HasChunk(version, 9*mib) || f.Extents().HasChunk(version, 16*mib) {
		t.Errorf("missing %v: %v", missing, err)
	}
	want(t, f, request(path, fetch.Answer), fetch.Chunked, size-8*mib)
	want(t, f, request(path, fetch.Answer), fetch.Chunked, 0)
}

func TestPagesOfAnotherVersionAreNotKept(t *testing.T) {
	f, _ := startWithBoard(t)
	path := t.TempDir() + "/file"
	data := sourcetest.Write(t, path, 2*mib)
	file, _ := f.Stat(t.Context(), path)
	if err := os.Truncate(path, 3*mib); err != nil {
		t.Fatal(err)
	}
	if err := f.CopyChunks(t.Context(), &file, 0, 2*mib, bytes.NewReader(data)); !errors.Is(err, source.ErrChanging) || f.Store().Usage().Bytes != 0 {
		t.Errorf("%v, with %d bytes in the cache", err, f.Store().Usage().Bytes)
	}
}

func TestARangesCopyHoldsItsBytes(t *testing.T) {
	const size = 3 * mib
	f, _ := startWithBoard(t)
	path, draw := t.TempDir()+"/file", rand.New(rand.NewPCG(1, 2))
	data := sourcetest.Write(t, path, size)
	for range 50 {
		r := request(path, fetch.Prefetch)
		r.Offset, r.Length = draw.Int64N(size), 1+draw.Int64N(1<<draw.IntN(21))
		end := min(r.Offset+r.Length, size)
		copied := want(t, f, r, fetch.Copied, end-r.Offset)
		if got, _ := os.ReadFile(f.Store().Path(copied.Lease.Serial)); !bytes.Equal(got, data[r.Offset:end]) {
			t.Fatalf("%d bytes at %d differ", r.Length, r.Offset)
		}
		want(t, f, r, fetch.Reused, 0)
	}
}

// The next mount may be given the same device, and its files the same inodes and times.
func TestExtentsGoWithTheirMountOrTheirCopy(t *testing.T) {
	f, board := startWithBoard(t)
	folder, point := t.TempDir(), t.TempDir()
	sourcetest.Write(t, folder+"/file", 9*mib)
	mount, err := slowfs.Mount(folder, point, slowfs.Options{})
	if errors.Is(err, slowfs.ErrUnavailable) {
		t.Skip(err)
	}
	file, _ := f.Stat(t.Context(), point+"/file")
	listed := func() bool { return f.Extents().HasChunk(board.VersionOf(&file.Stat), 0) }
	f.Release(want(t, f, request(file.Path, fetch.Answer), fetch.Copied, 9*mib).Lease, 0)
	if _, err := f.FindChunks(t.Context(), &file); err != nil || !listed() {
		t.Errorf("a whole copy does not serve: %v", err)
	}
	_, _ = f.Store().Clear(t.Context(), nil)
	if missing, _ := f.FindChunks(t.Context(), &file); len(missing) != 2 || listed() {
		t.Error("a copy that is gone is listed")
	}
	err = f.CopyChunks(t.Context(), &file, 0, 9*mib, nil)
	if f.CheckMounts(); err != nil || !listed() {
		t.Errorf("a chunk is not listed: %v", err)
	}
	err = mount.Close()
	if f.CheckMounts(); err != nil || listed() {
		t.Errorf("a chunk has outlived its mount: %v", err)
	}
}
