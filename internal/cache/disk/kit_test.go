package disk

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// tester is what testing and rapid have in common.
type tester interface {
	Helper()
	Fatalf(format string, values ...any)
	Cleanup(func())
}

var (
	background = context.Background()
	// unit is what one of the tests' usual files is charged.
	unit = Charge(100)
)

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func open(t tester, dir string, options Options) *Store {
	t.Helper()
	if options.Budget == 0 {
		options.Budget = 1 << 30
	}
	s, err := Open(dir, options)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func file(name any) Request {
	return Request{Key: KeyOf(fmt.Sprint(name)), Version: 1, Size: 100, Need: Urgent}
}

// contents differ for each name, version and size.
func contents(r Request) []byte {
	data := make([]byte, r.Size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, r.Key, r.Version, r.Size))).Read(data)
	return data
}

// fetch does what an engine does, and writes the blocks backwards.
func fetch(s *Store, r Request) (lease Lease, fetched bool, err error) {
	lease, w, err := s.Acquire(r)
	if w == nil {
		return lease, false, err
	}
	data := contents(r)
	for at := r.Size / BlockSize * BlockSize; at >= 0; at -= BlockSize {
		if err := w.WriteAt(data[at:min(at+BlockSize, r.Size)], at); err != nil {
			w.Abandon()
			return lease, true, err
		}
	}
	return lease, true, w.Commit()
}

func checkCopy(t tester, s *Store, lease Lease, r Request) {
	t.Helper()
	data, err := os.ReadFile(s.Path(lease.Serial))
	must(t, err)
	if !bytes.Equal(data, contents(r)) {
		t.Fatalf("a copy with the wrong contents was served for %+v", r)
	}
}

// read fetches a file, checks its copy and releases it. It reports whether the source was read.
func read(t tester, s *Store, r Request) bool {
	t.Helper()
	lease, fetched, err := fetch(s, r)
	must(t, err)
	checkCopy(t, s, lease, r)
	s.Release(lease)
	return fetched
}

// readDataset reads the files root/0 and onwards.
func readDataset(t tester, s *Store, root string, count int) (fetched int) {
	t.Helper()
	row, err := s.Dataset(root)
	must(t, err)
	for i := range count {
		r := file(fmt.Sprint(root, "/", i))
		if r.Dataset = row; read(t, s, r) {
			fetched++
		}
	}
	return fetched
}

func copiesIn(s *Store) []string {
	paths, _ := filepath.Glob(s.root + "/??/*")
	return paths
}

// audit demands that the totals, the entries and the files on the disk all agree.
func audit(t tester, s *Store) {
	t.Helper()
	var onDisk, inIndex Amount
	for _, path := range copiesIn(s) {
		info, err := os.Stat(path)
		must(t, err)
		onDisk.add(&entry{size: info.Size()})
	}
	consistent := false
	must(t, s.update(func() error {
		consistent, inIndex = s.index.consistent(), Amount{s.index.entries, s.index.bytes}
		return nil
	}))
	equal(t, "the index is consistent", consistent, true)
	equal(t, "the totals against the disk", inIndex, onDisk)
}

func overwrite(t tester, path string, data []byte) {
	t.Helper()
	must(t, os.Chmod(path, 0o600))
	must(t, os.WriteFile(path, data, 0))
	must(t, os.Chmod(path, 0o400|os.ModeSticky))
}

// eventually waits for something that is bound to happen.
func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
