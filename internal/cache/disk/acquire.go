package disk

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/eviction"
)

var (
	// ErrBusy means that the file is being fetched already. Ask again shortly.
	ErrBusy = errors.New("another fetch of the file is under way")
	// ErrFull means that no room can be made now.
	ErrFull = errors.New("the cache is full")
	// ErrWouldEvict answers an Unsure request for which room can be made, but only by evicting.
	ErrWouldEvict = errors.New("the file needs another's room")
	// ErrTooLarge means that the file alone exceeds what pinned copies leave of the budget.
	ErrTooLarge = errors.New("the file is larger than the cache")
)

// Need says what a claim may evict to make room.
type Need int

const (
	// Spare takes only the room of data that no running job reads.
	Spare Need = iota
	// Ahead may also evict what this job has finished with.
	Ahead
	// Urgent may evict anything that is not leased, pinned, open or mapped.
	Urgent
	// Unshared may evict whatever no other engine reads. It suits a caller that leases all that it wants kept.
	Unshared
)

// Dataset is a row in the cache's table of datasets.
type Dataset uint8

// Request names one version of a source file.
type Request struct {
	Key     Key
	Version uint64
	// Untagged, unless 0, is an earlier form of Version. A copy that has it is taken, and given Version.
	Untagged uint64
	Size     int64
	Dataset  Dataset
	Need     Need
	Pin      bool
	// Unsure says that the file may turn out to be one that is never copied, so nothing is to be evicted for it yet.
	Unsure bool
}

// Lease keeps a whole copy from eviction until it is released.
type Lease struct {
	Key    Key
	Serial uint64
}

// leases is this engine's own view. Releases wait here for the next change to the index, so that
// giving up a lease never blocks.
type leases struct {
	counts map[Key]int // guarded by Store.mu

	mu        sync.Mutex
	released  []Key
	abandoned []Lease // claims to drop
	order     eviction.Order[Key]
	// Of victims: the room that is free now, those that were in use, and whether any could not be unlinked.
	unreserved int64
	returned   []entry
	orphaned   bool
}

// orderLimit bounds the files that are ranked for eviction. The rest simply stay, as part of the stable subset.
const orderLimit = 1 << 18

// Has reports whether the cache has any version of a source.
func (s *Store) Has(key Key) bool { return s.HasEach([]Key{key})[0] }

// HasEach is Has for many.
func (s *Store) HasEach(keys []Key) []bool {
	found := make([]bool, len(keys))
	look := func() {
		for i, key := range keys {
			found[i] = s.index.find(key) != nil
		}
	}
	if !s.peek(look) {
		clear(found)
		_ = s.update(func() error { look(); return nil }) // on failure there is none to be had
	}
	return found
}

// Acquire leases the copy of a file. If there is none, it returns a Writer, and the lease is good
// once the caller has filled and committed that.
func (s *Store) Acquire(r Request) (Lease, *Writer, error) {
	for {
		found, err := s.leaseOrClaim(r)
		lease := Lease{r.Key, found.serial}
		switch {
		case err != nil:
			return Lease{}, nil, err
		case found.state == claimed:
			w, err := s.newWriter(lease, r.Size)
			return lease, w, err
		case found.state == ready || s.verify(found):
			return lease, nil, nil
		}
		if found.pinned != 0 {
			r.Pin, r.Dataset = true, Dataset(found.dataset)
		}
		s.Release(lease)
		if err := s.Discard(lease); err != nil {
			return Lease{}, nil, err
		}
	}
}

// lookUp returns the entry of any version of a file.
func (s *Store) lookUp(r Request) *entry {
	e := s.index.find(r.Key)
	if e != nil && r.Untagged != 0 && e.version == r.Untagged && e.size == r.Size {
		e.version = r.Version
		e.seal = e.sealed()
	}
	return e
}

// acquire gives the request the pin of an older version, so that a further try has it too.
func (s *Store) acquire(r *Request) (entry, error) {
	e := s.lookUp(*r)
	if e != nil && e.state == claimed && s.alive(int(e.owner)) {
		return entry{}, ErrBusy
	}
	if e != nil && e.state == claimed {
		s.index.leftOrphan() // a stopped owner may yet make the copy, and be killed
	}
	if e != nil && (e.state == claimed || e.version != r.Version || e.size != r.Size) {
		if e.pinned != 0 && !r.Pin {
			r.Pin, r.Dataset = true, Dataset(e.dataset)
		}
		s.retire(e)
		e = nil
	}
	if e == nil {
		if err := s.makeRoom(*r); err != nil {
			return entry{}, err
		}
		s.index.serial++
		s.index.insert(entry{key: r.Key, version: r.Version, serial: s.index.serial - 1, size: r.Size, state: claimed, owner: uint8(s.slot)})
		e = s.index.find(r.Key)
	}
	s.lease(e, *r)
	return *e, nil
}

// lease leaves a copy with the dataset that brought it, and counts that dataset as in use. A job that
// reads a part of what was warmed, or names its root otherwise, thereby protects the rest.
func (s *Store) lease(e *entry, r Request) {
	s.index.count(e, -1)
	if r.Pin {
		e.pinned = 1
	}
	if r.Pin || s.unnamed(e.dataset) {
		e.dataset = uint8(r.Dataset)
	}
	s.index.count(e, 1)
	s.index.datasets[e.dataset].slots |= s.bit()
	e.used = uint32(time.Now().Unix())
	e.leases |= s.bit()
	if s.leases.counts == nil {
		s.leases.counts = map[Key]int{}
	}
	s.leases.counts[r.Key]++
}

// Renew leases again the copies that are still there, and says which those are.
func (s *Store) Renew(leases []Lease) []bool {
	leased := make([]bool, len(leases))
	_ = s.update(func() error { // on failure the rest are not leased
		for i, lease := range leases {
			if e := s.index.find(lease.Key); e != nil && e.serial == lease.Serial && e.state == ready && !s.unnamed(e.dataset) {
				s.lease(e, Request{Key: lease.Key})
				leased[i] = true
			}
		}
		return nil
	})
	return leased
}

// Found is what the cache has of a file.
type Found struct {
	// Present says that a whole copy of the wanted version is there, and has been leased.
	Present bool
	// Pinned is the charge of a pinned copy, also of another version, whose room a new copy would take over.
	Pinned int64
	// Lease holds the copy if it is present.
	Lease Lease
	// Coming says that a live engine is making the copy.
	Coming bool
}

// Find leases the copy of a file if there is one, and neither claims nor evicts.
// Unlike Acquire it looks at the copy, since no job is about to open it and report damage.
func (s *Store) Find(r Request) (Found, error) {
	var found entry
	var result Found
	err := s.update(func() error {
		e := s.lookUp(r)
		if e != nil && e.pinned != 0 {
			result.Pinned = Charge(e.size)
		}
		result.Coming = e != nil && e.state == claimed && s.alive(int(e.owner))
		if e != nil && e.state != claimed && e.version == r.Version && e.size == r.Size {
			s.lease(e, r)
			found = *e
		}
		return nil
	})
	if err != nil || found.state == empty {
		return result, err
	}
	lease := Lease{r.Key, found.serial}
	var info unix.Stat_t
	if unix.Lstat(s.Path(found.serial), &info) == nil && isCopy(&info) && info.Size == r.Size && (found.state == ready || s.verify(found)) {
		return Found{Present: true, Pinned: result.Pinned, Lease: lease}, nil
	}
	s.Release(lease)
	return Found{}, s.Discard(lease)
}

func (s *Store) alive(owner int) bool {
	return owner == s.slot || owner < slotCount && monotonic()-s.index.slots[owner].heartbeat < int64(claimTimeout)
}

// Release ends a lease. The copy stays until its room is needed.
func (s *Store) Release(lease Lease) {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	s.leases.released = append(s.leases.released, lease.Key)
}

// Offer ranks a copy that the job has just read among those to evict. The id is the caller's own name for it.
func (s *Store) Offer(id uint64, key Key, nextUse int64) {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	if s.leases.order.Len() >= orderLimit {
		s.leases.order.Forget()
	}
	s.leases.order.Add(id, key, nextUse)
}

// Expect changes the next use of an offered copy.
func (s *Store) Expect(id uint64, nextUse int64) {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	s.leases.order.Expect(id, nextUse)
}

func (s *Store) applyReleases() {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	for _, claim := range s.leases.abandoned {
		s.discard(claim)
	}
	s.leases.abandoned = nil
	s.settleVictims()
	for _, key := range s.leases.released {
		if s.leases.counts[key]--; s.leases.counts[key] > 0 {
			continue
		}
		delete(s.leases.counts, key)
		if e := s.index.find(key); e != nil {
			s.open.released(e)
			if e.leases &^= s.bit(); e.evictable() {
				s.exhausted.all, s.exhausted.copies, s.exhausted.unshared = false, false, false
			}
		}
	}
	s.leases.released = s.leases.released[:0]
}

// Discard removes a copy that was found damaged, unless a newer one has taken its place.
func (s *Store) Discard(damaged Lease) error {
	return s.update(func() error {
		s.discard(damaged)
		return nil
	})
}

func (s *Store) discard(l Lease) {
	if e := s.index.find(l.Key); e != nil && e.serial == l.Serial {
		s.drop(l.Key)
	}
}

// drop removes an entry and its copy. A copy that cannot be unlinked now is left to CollectOrphans.
func (s *Store) drop(key Key) {
	e := s.index.find(key)
	if e == nil {
		panic(errUnreadable) // it was seen in the table, but not where its key leads
	}
	if s.sys.unlink(s.Path(e.serial)) != nil {
		s.index.leftOrphan()
	}
	s.index.remove(key)
}
