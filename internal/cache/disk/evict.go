package disk

import (
	"time"

	"gofetch/internal/cache/sample"
)

// Unplanned is the root under which files are listed that were fetched with no dataset known.
const Unplanned = "(files read without a plan)"

var unplannedID = datasetID(Unplanned)

func datasetID(root string) uint64 { return KeyOf(root).Low | 1 }

// Dataset returns the row for the data under a root, and keeps that data from being taken for
// old while this Store is open.
func (s *Store) Dataset(root string) (Dataset, error) { return s.row(datasetID(root), root) }

func (s *Store) row(id uint64, root string) (Dataset, error) {
	row := 0
	err := s.update(func() error {
		for i := 1; i < datasetCount; i++ {
			set := &s.index.datasets[i]
			if set.id == id {
				row = i
				break
			}
			if row == 0 && set.files == 0 && set.slots == 0 {
				row = i
			}
		}
		set := &s.index.datasets[row]
		if row != 0 && set.id != id {
			*set = dataset{id: id}
			if over := len(root) - len(set.root); over >= 0 {
				root = "..." + root[over+4:]
			}
			copy(set.root[:], root)
		}
		set.slots |= s.bit()
		set.used = time.Now().Unix()
		return nil
	})
	return Dataset(row), err
}

// unnamed reports whether a row stands for no dataset in particular.
func (s *Store) unnamed(row uint8) bool { return row == 0 || s.index.datasets[row].id == unplannedID }

// NewEpoch says that the job is about to read again what it has offered.
func (s *Store) NewEpoch() {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	s.leases.order.NewEpoch()
}

// EpochDone says that the job has read a whole epoch, so what it has not touched of its datasets can go.
func (s *Store) EpochDone() { s.epochDone.Store(true) }

func (s *Store) fits(bytes, files int64) bool {
	budget, most := s.limits()
	return s.index.bytes+s.index.reserved()+bytes <= budget && s.index.entries+files <= most
}

func (s *Store) makeRoom(r Request) error {
	if r.Size < 0 || r.Size > largestCopy {
		return ErrTooLarge
	}
	// Nothing is evicted for a file that could not fit whatever went.
	if budget, _ := s.limits(); !s.fits(Charge(r.Size), 1) && Charge(r.Size) > budget-s.index.pinned() {
		return ErrTooLarge
	}
	s.dryRun = r.Unsure
	defer func() { s.dryRun = false }()
	for !s.fits(Charge(r.Size), 1) {
		if !s.evictOne(r.Need) {
			return ErrFull
		}
		if s.dryRun {
			return ErrWouldEvict
		}
	}
	return s.growTable()
}

func (s *Store) growTable() error {
	if 4*(s.index.entries+1) > 3*int64(len(s.index.table)) {
		return s.rebuild(2 * len(s.index.table))
	}
	return nil
}

// evictOne follows the order in docs/cache-format.md as far as the need allows.
func (s *Store) evictOne(need Need) bool { return s.evictShort(need) || need == Urgent && s.evictAny() }

// evictShort stops short of the samples that running jobs are using.
func (s *Store) evictShort(need Need) bool {
	if s.evictOld() || s.evictUnread() {
		return true
	}
	if need == Unshared {
		return s.evictUnshared()
	}
	return need >= Ahead && (s.evictOverShare() || s.evictOffered(need)) || need == Urgent && s.evictCopy()
}

func (s *Store) evictOld() bool {
	for {
		oldest := -1
		for i := range s.index.datasets {
			set := &s.index.datasets[i]
			if set.slots == 0 && set.bytes > set.pinned && !s.exhausted.sets[i] && (oldest < 0 || set.worth() < s.index.datasets[oldest].worth()) {
				oldest = i
			}
		}
		if oldest < 0 {
			return false
		}
		if s.evictNext(func(e *entry) bool { return int(e.dataset) == oldest }) {
			return true
		}
		s.exhausted.sets[oldest] = true
	}
}

// worth ranks the rows that nobody uses. Prepared samples are of no use once their job has ended.
func (d *dataset) worth() int64 {
	if d.holds() == sample.Prepared {
		return 0
	}
	return d.used
}

func (s *Store) evictUnread() bool {
	if !s.epochDone.Load() || s.noneUnread {
		return false
	}
	s.noneUnread = !s.evictNext(func(e *entry) bool { return e.used < s.opened && s.index.datasets[e.dataset].slots == s.bit() })
	return !s.noneUnread
}

func (s *Store) evictOffered(need Need) bool {
	if s.evictClosedOffer() {
		return true
	}
	for {
		key, ok := s.nextOffer(need)
		if !ok {
			return false
		}
		if s.evictOffer(key) {
			return true
		}
	}
}

func (s *Store) nextOffer(need Need) (Key, bool) {
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	if s.leases.order.Len() == 0 || need != Urgent && !s.leases.order.Spare() {
		return Key{}, false
	}
	return s.leases.order.Pop().Value, true
}

func (s *Store) evictUnshared() bool {
	s.exhausted.unshared = s.exhausted.unshared || !s.evictNext(func(e *entry) bool { return s.index.datasets[e.dataset].slots&^s.bit() == 0 })
	return !s.exhausted.unshared
}

func (s *Store) evictCopy() bool {
	s.exhausted.copies = s.exhausted.copies || s.index.bytes == s.index.pinned() || !s.evictNext(func(e *entry) bool { return !e.isSample() })
	return !s.exhausted.copies
}

func (s *Store) evictAny() bool {
	s.exhausted.all = s.exhausted.all || s.index.bytes == s.index.pinned() || !s.evictNext(func(*entry) bool { return true })
	return !s.exhausted.all
}

func (e *entry) evictable() bool { return e.state > claimed && e.leases == 0 && e.pinned == 0 }

// evictNext goes round the table from where it last stopped. It takes long strides, because
// emptying one stretch of a probed table would crowd the rest.
func (s *Store) evictNext(wanted func(*entry) bool) bool {
	const stride = 0x9e3779b1
	for range s.index.table {
		s.hand = (s.hand + stride) & (len(s.index.table) - 1)
		if e := &s.index.table[s.hand]; e.evictable() && wanted(e) && s.evict(e) {
			return true
		}
	}
	return false
}
