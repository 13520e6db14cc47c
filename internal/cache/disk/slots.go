package disk

import (
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

const (
	unlimited = math.MaxInt64
	// claimTimeout is how long an engine may be silent before others fetch the files that it has claimed.
	claimTimeout = 2 * time.Second
	regrowEvery  = 10 * time.Second
)

func monotonic() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // cannot fail for this clock
	return t.Nano()
}

func (s *Store) bit() uint64 { return 1 << s.slot }

func (s *Store) takeSlot() error {
	s.reap()
	mine := engineSlot{budget: unlimited, files: unlimited, heartbeat: monotonic()}
	if s.wanted = mine; !s.options.Visitor {
		var err error
		if s.wanted.budget, s.wanted.files, err = s.automaticLimits(); err != nil {
			return err
		}
		if s.options.Budget >= 0 {
			s.wanted.budget = s.options.Budget
		}
	}
	if !s.options.Tentative {
		mine = s.wanted
	}
	for i := range s.index.slots {
		if s.index.slots[i].heartbeat != 0 {
			continue
		}
		if got, err := s.sys.tryLock(s.lock, unix.F_WRLCK, int64(1+i)); err != nil {
			return err
		} else if got {
			s.slot, s.index.slots[i] = i, mine
			return nil
		}
	}
	return fmt.Errorf("%d engines are using it already, which is the most; give this job another --cache-dir", slotCount)
}

// reap clears the slots of engines that died, so that a slot's next holder starts clean.
func (s *Store) reap() {
	var dead uint64
	for i := range s.index.slots {
		if i != s.slot && s.index.slots[i].heartbeat != 0 && !locked(s.lock, int64(1+i), 1) {
			dead |= 1 << i
		}
	}
	if dead == 0 {
		return
	}
	var claims []Key
	for i := range s.index.table {
		e := &s.index.table[i]
		if e.state == claimed && dead>>e.owner&1 != 0 {
			claims = append(claims, e.key)
		} else if e.leases&dead != 0 {
			e.leases &^= dead
		}
	}
	for _, key := range claims {
		s.drop(key)
	}
	for i := range s.index.slots {
		if dead>>i&1 != 0 && (claims != nil || s.index.slots[i].reserved > 0) {
			s.index.leftOrphan() // it may have had victims to unlink
		}
	}
	s.vacate(dead)
}

func (s *Store) vacate(slots uint64) {
	for i := range s.index.datasets {
		if set := &s.index.datasets[i]; set.slots&slots != 0 {
			set.slots &^= slots
			set.used = time.Now().Unix()
		}
	}
	for i := range s.index.slots {
		if slots>>i&1 != 0 {
			s.clearDrafts(i)
			s.index.slots[i] = engineSlot{}
		}
	}
}

func (s *Store) leaveSlot() error {
	if s.slot < 0 {
		return nil
	}
	for key := range s.leases.counts {
		if e := s.index.find(key); e != nil && e.state == claimed && int(e.owner) == s.slot {
			s.drop(key)
		} else if e != nil {
			e.leases &^= s.bit()
		}
	}
	s.vacate(s.bit())
	return nil
}

// limits returns the smallest budget and number of files that any running engine asks for.
func (s *Store) limits() (bytes, files int64) {
	bytes, files = unlimited, unlimited
	for i := range s.index.slots {
		if other := &s.index.slots[i]; other.heartbeat != 0 {
			bytes, files = min(bytes, other.budget), min(files, other.files)
		}
	}
	return bytes, files
}

// Room is what the cache may hold once this Store's budget binds.
type Room struct {
	Bytes, Files int64
	// Pinned is the part of Bytes that pinned copies take.
	Pinned int64
	// Others says that another engine's smaller budget sets Bytes.
	Others bool
}

// Room returns the limits that Enforce would bring.
func (s *Store) Room() (room Room, err error) {
	err = s.update(func() error {
		bytes, files := s.limits()
		room = Room{min(bytes, s.wanted.budget), min(files, s.wanted.files), s.index.pinned(), bytes < s.wanted.budget}
		return nil
	})
	return room, err
}

// Enforce makes a tentative budget bind.
func (s *Store) Enforce() error {
	return s.update(func() error {
		mine := &s.index.slots[s.slot]
		mine.budget, mine.files = s.wanted.budget, s.wanted.files
		return nil
	})
}

// Tick keeps this engine's claims alive, clears up after dead engines, and evicts some of what
// is over the budget. Call it a few times a second. After ErrGone, close the Store and open it again.
func (s *Store) Tick() error {
	return s.update(func() error {
		if err := s.checkInPlace(); err != nil {
			return err
		}
		s.index.slots[s.slot].heartbeat = monotonic()
		s.exhausted = exhausted{}
		s.open.forgetOld()
		s.reap()
		if !s.options.Visitor {
			s.regrow()
			for n := 0; n < 2048 && !s.fits(0, 0) && s.evictOne(Urgent); {
				n++
			}
		}
		return nil
	})
}

// shrink lowers this engine's budget to a little under what is in use, after the disk has filled up.
func (s *Store) shrink() {
	mine := &s.index.slots[s.slot]
	mine.budget = min(mine.budget, s.index.bytes-s.index.bytes/16)
	if room, err := s.diskRoom(); err == nil {
		s.full = fullDisk{room, time.Now()}
	}
}

// fullDisk is the most room that the disk has had since it last filled up, and when it was last looked at.
type fullDisk struct {
	room   int64
	looked time.Time
}

// diskRoom is what the cache holds and what is free, so evicting does not change it.
func (s *Store) diskRoom() (int64, error) {
	space, err := s.options.freeSpace(s.root)
	return space.Bytes + s.index.bytes, err
}

// regrow gives a lowered budget half of the room that others have freed since. Free space alone
// would not do: under a quota the disk is full while it shows plenty.
func (s *Store) regrow() {
	mine := &s.index.slots[s.slot]
	if mine.budget >= s.wanted.budget || s.full.looked.IsZero() || time.Since(s.full.looked) < regrowEvery {
		return
	}
	s.full.looked = time.Now()
	if room, err := s.diskRoom(); err == nil && room > s.full.room {
		mine.budget, s.full.room = min(mine.budget+(room-s.full.room)/2, s.wanted.budget), room
	}
}
