package slowfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"gofetch/internal/bench/slowfs"
)

const files = 32

var content = bytes.Repeat([]byte("0123456789"), 1000)

// mount serves a folder of files named 0, 1, ..., and returns the path of a name on the mount.
func mount(t *testing.T, options slowfs.Options) (*slowfs.FS, func(name any) string) {
	t.Helper()
	source, mountpoint := t.TempDir(), t.TempDir()
	for i := range files {
		must(t, os.WriteFile(filepath.Join(source, fmt.Sprint(i)), content, 0o600))
	}
	options.TTL = time.Minute
	f, err := slowfs.Mount(source, mountpoint, options)
	if errors.Is(err, slowfs.ErrUnavailable) {
		t.Skip(err)
	}
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	return f, func(name any) string { return filepath.Join(mountpoint, fmt.Sprint(name)) }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, content) {
		t.Errorf("reading %s: %d bytes, error %v", path, len(got), err)
	}
}

// readAll reads every file at once, and returns how long that took.
func readAll(t *testing.T, path func(any) string) time.Duration {
	start := time.Now()
	var readers sync.WaitGroup
	for i := range files {
		readers.Go(func() { read(t, path(i)) })
	}
	readers.Wait()
	return time.Since(start)
}

// hangingCat starts cat on a file, and returns once its read has reached the mount.
func hangingCat(t *testing.T, f *slowfs.FS, path string) *exec.Cmd {
	t.Helper()
	cat := exec.CommandContext(t.Context(), "cat", path)
	must(t, cat.Start())
	for deadline := time.Now().Add(10 * time.Second); f.Stats().Total.Reads == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("cat never read")
		}
	}
	return cat
}

func TestCountsByPathAndProcess(t *testing.T) {
	f, path := mount(t, slowfs.Options{})
	_, err := os.ReadDir(path(""))
	must(t, err)
	read(t, path(0))
	must(t, exec.Command("cat", path(1), path(0)).Run())

	stats, size := f.Stats(), int64(len(content))
	if c := stats.Total; c.Lookups != 2 || c.Opens != 3 || c.Bytes != 2*size || c.BytesBy["cat"] != size {
		t.Errorf("total: %+v", c)
	}
	if c := stats.Paths["0"]; c.Opens != 2 || c.OpensBy["cat"] != 1 || c.BytesBy["slowfs.test"] != size {
		t.Errorf("the file that was read twice: %+v", c)
	}
	f.Reset()
	if stats := f.Stats(); stats.Total.Opens != 0 || len(stats.Paths) != 0 || stats.Peak != 0 {
		t.Errorf("after a reset: %+v", stats)
	}
}

func TestForgetReadsAgainAtEachOpen(t *testing.T) {
	f, path := mount(t, slowfs.Options{Forget: true})
	read(t, path(0))
	read(t, path(0))
	if got := f.Stats().Total.Bytes; got != 2*int64(len(content)) {
		t.Errorf("read %d bytes of a %d-byte file", got, len(content))
	}
}

func TestRequestsWaitSideBySide(t *testing.T) {
	const delay = 300 * time.Millisecond
	for name, delays := range map[string]slowfs.Delays{
		"lookup": {Lookup: delay}, "open": {Open: delay}, "read": {Read: delay},
	} {
		t.Run(name, func(t *testing.T) {
			f, path := mount(t, slowfs.Options{Delays: delays})
			if took := readAll(t, path); took < delay || took > files*delay/4 {
				t.Errorf("%d files at once took %v", files, took)
			}
			if stats := f.Stats(); name != "lookup" && (stats.Peak < files/2 || stats.Peak > files) {
				t.Errorf("peak of %d with %d readers", stats.Peak, files)
			}
		})
	}
}

func TestReadersShareTheBandwidth(t *testing.T) {
	f, path := mount(t, slowfs.Options{})
	f.SetDelays(slowfs.Delays{MBps: 1})
	if took, least := readAll(t, path), time.Duration(files*len(content))*time.Microsecond; took < least {
		t.Errorf("took %v, want %v or more", took, least)
	}
}

func TestEIO(t *testing.T) {
	f, path := mount(t, slowfs.Options{})
	f.SetFault(slowfs.Fault{Kind: slowfs.EIO})
	if _, err := os.ReadFile(path(0)); !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v, want EIO", err)
	}
	f.SetFault(slowfs.Fault{Kind: slowfs.EIO, Process: "cat"})
	if exec.Command("cat", path(0)).Run() == nil {
		t.Error("cat read through its fault")
	}
	read(t, path(0))
}

func TestHangSparesOtherReadersAndEndsWhenHealed(t *testing.T) {
	f, path := mount(t, slowfs.Options{Forget: true})
	f.SetFault(slowfs.Fault{Kind: slowfs.Hang, Process: "cat"})
	cat := hangingCat(t, f, path(0))
	read(t, path(0))
	if got := f.Stats().Total.BytesBy["cat"]; got != 0 {
		t.Errorf("cat got %d bytes while hanging", got)
	}
	f.SetFault(slowfs.Fault{})
	must(t, cat.Wait())
}

func TestHangingReaderCanBeKilled(t *testing.T) {
	for _, process := range []string{"", "cat"} {
		f, path := mount(t, slowfs.Options{})
		f.SetFault(slowfs.Fault{Kind: slowfs.Hang, Process: process})
		cat := hangingCat(t, f, path(0))
		must(t, cat.Process.Kill())
		if cat.Wait() == nil {
			t.Errorf("cat finished in spite of a hang for %q", process)
		}
	}
}

func TestWritesRenamesAndSymlinks(t *testing.T) {
	f, path := mount(t, slowfs.Options{Forget: true})
	must(t, os.Mkdir(path("folder"), 0o700))
	must(t, os.WriteFile(path("new"), content, 0o600))
	must(t, os.Rename(path("new"), path("folder/renamed")))
	must(t, os.Symlink("folder/renamed", path("link")))
	read(t, path("link"))
	if got := f.Stats().Paths["folder/renamed"]; got.Bytes != int64(len(content)) {
		t.Errorf("the link's target: %+v", got)
	}
}

func TestFlockExcludes(t *testing.T) {
	_, path := mount(t, slowfs.Options{})
	first, err := os.Open(path(0))
	must(t, err)
	second, err := os.Open(path(0))
	must(t, err)
	lock := func(file *os.File) error { return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }

	must(t, lock(first))
	if err := lock(second); !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Errorf("a second lock gave %v", err)
	}
	must(t, syscall.Flock(int(first.Fd()), syscall.LOCK_UN))
	must(t, lock(second))
	must(t, errors.Join(first.Close(), second.Close()))
}

func TestControlRefusesBadRequests(t *testing.T) {
	f, path := mount(t, slowfs.Options{})
	for _, request := range []string{`nonsense`, `{"fault": {"kind": "fire"}}`, `{"fault": {"kind": "eio"}, "x": 1}`} {
		var reply strings.Builder
		must(t, f.Control(strings.NewReader(request), &reply))
		if !strings.HasPrefix(reply.String(), `{"error":`) {
			t.Errorf("%s got %s", request, &reply)
		}
	}
	read(t, path(0))
}

func TestMissingSourceIsNotBlamedOnFUSE(t *testing.T) {
	_, err := slowfs.Mount(filepath.Join(t.TempDir(), "missing"), t.TempDir(), slowfs.Options{})
	if !errors.Is(err, os.ErrNotExist) || errors.Is(err, slowfs.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}
