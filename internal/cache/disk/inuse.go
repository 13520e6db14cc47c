package disk

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
)

// Unlinking a copy that a process has open or mapped frees nothing, so such a copy stays, and stays charged.
// The kernel grants a write lease only on a file that nobody else has open or mapped, which tells
// in three system calls and needs nothing from the job. Where it cannot tell, /proc is searched.

const (
	// recheckPause, for each 64 copies that are in use, is how long one is taken to be still in use.
	// Asking about all of them then takes a small share of the time, however many there are.
	recheckPause = 6 * time.Millisecond
	// searchedSize is the least size of a copy that is worth a search of /proc.
	searchedSize = 256 << 10
	// searchLife is how long a search stands for the copies that this engine has not released since.
	searchLife = time.Second
)

// openCopies is what an engine knows of the copies that processes hold. Store.mu guards it.
type openCopies struct {
	// leases says that the file system grants leases by this machine's opens alone, and mappings that they show mappings too.
	leases, mappings bool
	// asked says that a lease has been tried, which shows whether there are any.
	asked bool
	// until has the time up to which a copy that was found in use is not asked about again, by serial.
	until map[uint64]time.Time
	// offers are the offered copies that were in use when their turn came, oldest first.
	offers []Key

	found, releasedSince map[uint64]bool // as of the last search
	searched, mayRepeat  time.Time
}

func newOpenCopies(root string) openCopies {
	var fs unix.Statfs_t
	_ = unix.Statfs(root, &fs) // the directory has just been made
	kind := uint32(fs.Type)
	network := kind == unix.NFS_SUPER_MAGIC || kind == unix.CIFS_SUPER_MAGIC || kind == unix.SMB2_SUPER_MAGIC
	// A mapping of an overlay's file holds only the file beneath it.
	return openCopies{leases: !network, mappings: !network && kind != unix.OVERLAYFS_SUPER_MAGIC, until: map[uint64]time.Time{}}
}

// inUse reports whether any process has an entry's copy open or mapped. Samples are read whole, and never kept open.
func (s *Store) inUse(e *entry) bool {
	if e.isSample() || e.size == 0 {
		return false
	}
	o, now := &s.open, time.Now()
	if now.Before(o.until[e.serial]) {
		return true
	}
	if o.leaseRefused(s.Path(e.serial)) || !o.mappings && e.size >= searchedSize && o.inProc(e.serial, now) {
		o.foundInUse(e.serial, now)
		return true
	}
	delete(o.until, e.serial)
	return false
}

func (o *openCopies) foundInUse(serial uint64, now time.Time) {
	o.until[serial] = now.Add(time.Duration(len(o.until)/64) * recheckPause)
}

// mayAskLater reports whether a copy is unlikely to be in use, and a lease alone would tell.
// A sample's name may be used again at once, so it must be unlinked under the lock.
func (o *openCopies) mayAskLater(e *entry) bool {
	_, wasInUse := o.until[e.serial]
	return o.asked && !wasInUse && !e.isSample() && (e.size < searchedSize || o.mappings)
}

func (o *openCopies) leaseRefused(copyPath string) bool {
	if o.asked = true; !o.leases {
		return false
	}
	err := tryLease(copyPath)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		o.leases, o.mappings = false, false
	}
	return isLeaseRefusal(err)
}

func isLeaseRefusal(err error) bool { return errors.Is(err, unix.EAGAIN) }

// tryLease gives the lease up at once, since another's open would wait for it. Such an open
// sends this process SIGIO, which Go ignores. A copy that cannot be opened counts as unused.
func tryLease(copyPath string) (err error) {
	if fd, openErr := unix.Open(copyPath, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0); openErr == nil {
		defer unix.Close(fd)
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	}
	return err
}

// inProc spends at most a fifth of the time on searches. A copy that only a new search could clear counts as in use until then.
func (o *openCopies) inProc(serial uint64, now time.Time) bool {
	if o.releasedSince[serial] || now.Sub(o.searched) > searchLife {
		if now.Before(o.mayRepeat) {
			return o.releasedSince[serial] || o.found[serial]
		}
		o.found, o.releasedSince = map[uint64]bool{}, map[uint64]bool{}
		// A container may see the cache under another path, so only the copy's own name counts.
		host.EachOpenFile(func(open string) {
			if name := path.Base(open); len(name) == 16 {
				if serial, err := strconv.ParseUint(name, 16, 64); err == nil {
					o.found[serial] = true
				}
			}
		})
		o.searched, o.mayRepeat = now, now.Add(5*time.Since(now))
	}
	return o.found[serial]
}

// released notes that the job may have opened a copy since the last search.
func (o *openCopies) released(e *entry) {
	if o.releasedSince != nil && e.size >= searchedSize {
		o.releasedSince[e.serial] = true
	}
}

// forgetOld drops what would have to be found out again anyway.
func (o *openCopies) forgetOld() {
	now := time.Now()
	maps.DeleteFunc(o.until, func(_ uint64, until time.Time) bool { return now.Sub(until) > time.Minute })
	if now.Sub(o.searched) > searchLife && now.After(o.mayRepeat) {
		o.found, o.releasedSince = nil, nil
	}
}

// evictClosedOffer tries a few of the offers that had to wait, in turn.
func (s *Store) evictClosedOffer() bool {
	o := &s.open
	for range min(len(o.offers), 64) {
		key := o.offers[0]
		o.offers = o.offers[1:]
		if s.evictOffer(key) {
			return true
		}
	}
	return false
}

// evictOffer evicts an offered copy, or keeps the offer if the copy is in use. One that is leased will be offered again.
func (s *Store) evictOffer(key Key) bool {
	e := s.index.find(key)
	if e == nil || !e.evictable() {
		return false
	}
	evicted := s.evict(e)
	if !evicted && len(s.open.offers) < orderLimit || s.dryRun && evicted {
		s.open.offers = append(s.open.offers, key)
	}
	return evicted
}

func outdatedKey(serial uint64) Key { return KeyOf(fmt.Sprint("outdated\x00", serial)) }

// retire takes an outdated copy away from its key. While it is in use it stays charged, under a key that no file has.
func (s *Store) retire(e *entry) {
	if e.state == claimed || !s.inUse(e) {
		s.drop(e.key)
		return
	}
	old := *e
	s.index.remove(e.key)
	old.key, old.leases, old.pinned = outdatedKey(old.serial), 0, 0
	s.index.insert(old)
	s.open.offers = append(s.open.offers, old.key)
}
