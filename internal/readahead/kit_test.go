package readahead

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/bench/slowfs"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/openfiles"
)

const mib = 1 << 20

var slowMount = host.Mount{Type: "fuse.slowfs"}

// rig is a Reader and one file on a counting mount. The test plays the job, and the rig is the Reader's Source.
type rig struct {
	busy atomic.Bool // the machine has no idle cores
	*Reader
	t        *testing.T
	mount    *slowfs.FS
	path     string
	forgets  bool
	limits   *source.Limits
	registry *openfiles.Registry

	notesMu sync.Mutex
	notes   []string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, size int64, options slowfs.Options) *rig {
	folder, point := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(folder, "data"), nil, 0o600))
	must(t, os.Truncate(filepath.Join(folder, "data"), size))
	options.TTL = time.Hour
	if options.Delays.Read == 0 {
		options.Delays.Read = 2 * time.Millisecond
	}
	mount, err := slowfs.Mount(folder, point, options)
	if errors.Is(err, slowfs.ErrUnavailable) {
		t.Skip(err)
	}
	must(t, err)
	t.Cleanup(func() { must(t, mount.Close()) })

	boardFile, err := os.Create(filepath.Join(folder, "board"))
	must(t, err)
	defer boardFile.Close()
	board, err := protocol.Create(boardFile, time.Minute)
	must(t, err)
	board.MemoryBudget.Store(1 << 30)

	r := &rig{t: t, mount: mount, path: filepath.Join(point, "data"), forgets: options.Forget, limits: source.NewLimits(source.Bounds{Requests: 64}), registry: openfiles.New(board)}
	r.Reader = New(board, Options{Source: r, Quiet: func() bool { return false }, TakeCores: func(float64) bool { return !r.busy.Load() }, Note: func(sentence string) {
		r.notesMu.Lock()
		defer r.notesMu.Unlock()
		r.notes = append(r.notes, sentence)
	}})
	r.streaming.Store(slowMount, &streamTest{known: true}) // the tests of that answer ask anew
	go r.Run(t.Context())
	t.Cleanup(func() { r.await("the file to be closed at the end", func() bool { return r.descriptors() == 0 }) })
	return r
}

func (r *rig) Remote(*source.File) bool                      { return true }
func (r *rig) KeepsPages(context.Context, *source.File) bool { return !r.forgets }
func (r *rig) Limits() *source.Limits                        { return r.limits }
func (r *rig) OpenFiles() *openfiles.Registry                { return r.registry }
func (r *rig) Failed(error)                                  {}

func (r *rig) Stat(_ context.Context, path string) (source.File, error) {
	var s unix.Stat_t
	err := unix.Stat(path, &s)
	return source.File{
		Path: path, Place: source.Place{Real: path, Mount: slowMount},
		Stat: protocol.Stat{Device: s.Dev, Inode: s.Ino, Size: s.Size, Mode: s.Mode},
	}, err
}

func (r *rig) noted() []string {
	r.notesMu.Lock()
	defer r.notesMu.Unlock()
	return slices.Clone(r.notes)
}

func (r *rig) warmed() int64 { return r.board.Counters.WarmedBytes.Load() }
func (r *rig) served() int64 { return r.mount.Stats().Total.Bytes }

// descriptors counts this process's, on the file.
func (r *rig) descriptors() (count int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); target == r.path {
			count++
		}
	}
	return count
}

// jobOpens opens the file with no readahead by the kernel.
func (r *rig) jobOpens() int {
	fd, err := source.Open(r.path)
	must(r.t, err)
	must(r.t, unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM))
	r.t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

func (r *rig) jobReads(fd int, offset, length int64) {
	_, err := unix.Pread(fd, make([]byte, length), offset)
	must(r.t, err)
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s: %d bytes warmed, %d served, notes %q", what, r.warmed(), r.served(), r.noted())
		}
	}
}

func (r *rig) atMost(what string, got, limit int64) {
	r.t.Helper()
	if got > limit {
		r.t.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

func (*rig) Load(_ *source.File, _ int64, _ bool, load func() error) error { return load() }
