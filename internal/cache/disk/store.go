// Package disk is the cache directory: local copies of remote files, and the samples made from
// them, shared by the engines of one user under one budget.
// docs/cache-format.md gives the format and its invariants.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/sample"
	"gofetch/internal/host"
)

var (
	// ErrGone means that the directory was deleted or damaged under this Store, and must be opened again.
	ErrGone = errors.New("the cache directory was deleted or damaged while in use")
	// ErrLocked means that another engine has held the index for too long.
	ErrLocked = errors.New("another GoFetch process is holding the cache's index; it may have been stopped")
	// ErrNoCache is what a visitor gets where there is no cache.
	ErrNoCache = errors.New("there is no cache")
)

// Options say how a cache directory is opened.
type Options struct {
	// Budget is the most bytes that this engine wants the cache to take. A negative one stands for
	// half of what the disk has for it.
	Budget int64
	// Tentative keeps the budget from binding anyone until Enforce, so that work that is refused evicts nothing.
	Tentative bool
	// Visitor takes no part in the budget and makes no cache, as for listing or clearing.
	Visitor bool

	fault     func(operation string) error
	boot      string
	freeSpace func(path string) (host.Space, error)
}

// Store is one engine's handle on a cache directory. It is safe for concurrent use.
//
// All engines change one mapped table under one lock. Sharded locks or a database would allow more
// at once, but a change takes microseconds and copies are written outside the lock. The risk is a
// holder that is stopped, so the lock is waited for only briefly and then the job reads the source.
type Store struct {
	root    string
	sys     system
	options Options
	boot    [40]byte

	mu         sync.Mutex // guards all down to leases, and is held with the index lock
	lock       int
	turns      int  // the changes that have been made since the index lock was taken, or 0 if it is not held
	alone      bool // no other engine had a slot when it was taken
	index      *index
	slot       int        // -1 until one is taken
	wanted     engineSlot // the limits that this engine asks for
	full       fullDisk
	gone       bool
	repaired   bool // damage to the index has been met
	stuckUntil time.Time
	hand       int    // where the search for a victim goes on
	dryRun     bool   // the search for a victim only finds out whether there is one
	opened     uint32 // Unix seconds
	// A search of the whole table that found no victim is not repeated. Those in exhausted may be after the next tick.
	exhausted   exhausted
	noneUnread  bool
	shares      [sample.Prepared + 1]int64
	usesSamples bool
	open        openCopies
	victims     *victims // of the claim that is being made, if it unlinks them later
	forVictims  int64    // the bytes that are reserved for all such

	waiting   atomic.Int32 // changes that wait for mu
	evicting  sync.RWMutex // shared by the claims that may have victims to unlink
	epochDone atomic.Bool
	leases    leases
	usage     atomic.Pointer[Usage]
	mapped    atomic.Pointer[index] // as of the last change, and for prefault alone
}

type exhausted struct {
	all, copies, unshared bool
	samples               [sample.Prepared + 1]bool
	sets                  [datasetCount]bool
}

// Usage is how full the cache is.
type Usage struct{ Bytes, Budget int64 }

// Open joins a cache directory. Unless it only visits, it makes one that is missing.
func Open(dir string, options Options) (*Store, error) {
	s := &Store{root: filepath.Join(dir, Folder), sys: system{options.fault}, options: options, slot: -1}
	s.opened = uint32(time.Now().Unix())
	if options.freeSpace == nil {
		s.options.freeSpace = host.FreeSpace
	}
	if options.boot == "" {
		if s.options.boot = host.BootID(); s.options.boot == "" {
			return nil, errors.New("the kernel's boot id is unreadable, so a power loss could not be noticed")
		}
	}
	copy(s.boot[:], s.options.boot)
	if _, err := os.Lstat(s.root); options.Visitor && errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoCache
	}
	for _, path := range []string{dir, s.root} {
		if err := s.claimFolder(path); err != nil {
			return nil, err
		}
	}
	s.open = newOpenCopies(s.root)
	var err error
	if s.lock, err = s.sys.open(s.path("lock"), unix.O_RDWR|unix.O_CREAT, 0o600); err != nil {
		return nil, err
	}
	if err := s.update(s.takeSlot); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) claimFolder(path string) error {
	if err := s.sys.mkdir(path); err != nil {
		return errors.Unwrap(err)
	}
	var info unix.Stat_t
	stat := unix.Stat
	if path == s.root {
		stat = unix.Lstat
	}
	if err := stat(path, &info); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR {
		return fmt.Errorf("%s is a link, and may lead to files that are not GoFetch's; give its target as --cache-dir", path)
	}
	if int(info.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user (uid %d); name a folder of your own with --cache-dir", path, info.Uid)
	}
	if path == s.root && info.Mode&0o077 != 0 {
		return os.Chmod(path, 0o700)
	}
	return nil
}

// Root returns the folder that holds the copies' folders.
func (s *Store) Root() string { return s.root }

// Path returns where a copy is.
func (s *Store) Path(serial uint64) string { return s.root + "/" + copyName(serial) }

func (s *Store) path(name string) string { return s.root + "/" + name }

// Usage returns the figures as of the last change.
func (s *Store) Usage() Usage { return *s.usage.Load() }

// automaticLimits leaves half of the disk's bytes and inodes to others. In a file system that is
// itself memory, copies cannot be paged out, so they get a quarter of what is spare.
func (s *Store) automaticLimits() (bytes, files int64, err error) {
	space, err := s.options.freeSpace(s.root)
	if err != nil {
		return 0, 0, err
	}
	bytes, files = (space.Bytes+s.index.bytes)/2, (space.Inodes+s.index.entries)/2
	if space.Inodes < 0 {
		files = unlimited
	}
	if space.InMemory {
		bytes = min(bytes, (host.NewGauge().Spare()+s.index.bytes)/4)
	}
	return bytes, files, nil
}

// Close gives up this engine's leases, claims and slot.
func (s *Store) Close() {
	s.evicting.Lock()
	defer s.evicting.Unlock()
	_ = s.update(s.leaveSlot) // if it fails, the next engine clears the slot
	s.detach()
}

// detach lets go of the files, as the kernel does for a process that dies.
func (s *Store) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index != nil {
		s.index.close()
	}
	if s.lock >= 0 {
		// Closing alone would leave the locks with a child that is between fork and exec.
		_ = unix.FcntlFlock(uintptr(s.lock), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
		_ = unix.Close(s.lock)
	}
	s.index, s.lock, s.turns, s.gone = nil, -1, 0, true
}
