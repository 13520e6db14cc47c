package disk

import (
	"errors"
	"time"
)

// To ask whether a copy is open and to unlink it takes several times as long as a change to the index. So a claim takes its
// small victims out of the index, and does both once it has let go of the lock and before it writes. Until then its own
// charge stands for theirs, and any excess is reserved. A victim that proves to be in use is put back.

const (
	// mostVictimBytes bounds what one claim leaves behind if its engine is killed. Claims that need more are too rare to crowd the lock.
	mostVictimBytes = 2 << 20
	// A claim that finds no room while some is reserved for victims waits up to so many times for that.
	victimWaits, victimPause = 8, 250 * time.Microsecond
)

// victims are the entries that one claim has removed, and whose copies are still there.
type victims struct {
	entries           []entry
	charged, reserved int64
	// leases says that the kernel can tell whether a copy is in use.
	leases bool
}

// evict removes an evictable entry, unless its copy is in use. In a dry run it only says whether it would.
func (s *Store) evict(e *entry) bool {
	switch {
	case s.victims != nil && !s.dryRun && s.victims.charged+Charge(e.size) <= mostVictimBytes && s.open.mayAskLater(e):
		s.victims.entries, s.victims.charged = append(s.victims.entries, *e), s.victims.charged+Charge(e.size)
		s.index.remove(e.key)
	case s.inUse(e):
		return false
	case !s.dryRun:
		s.drop(e.key)
	}
	return true
}

// leaseOrClaim is acquire, with the lock and with the removal of its victims.
func (s *Store) leaseOrClaim(r Request) (found entry, err error) {
	s.evicting.RLock()
	defer s.evicting.RUnlock()
	s.mapped.Load().prefault(r.Key)
	for waits, late := 0, true; ; {
		var v victims
		roomComing := false
		err = s.update(func() (err error) {
			if late {
				s.victims = &v
				defer func() { s.victims = nil }()
			}
			found, err = s.acquire(&r)
			roomComing = s.forVictims > 0
			s.reserveFor(&v, found)
			return err
		})
		switch {
		case !s.unlinkVictims(&v, found):
			late = false
		case errors.Is(err, ErrFull) && roomComing && waits < victimWaits:
			waits++
			time.Sleep(victimPause)
		default:
			return found, err
		}
	}
}

func (s *Store) reserveFor(v *victims, claim entry) {
	if v.reserved = v.charged; claim.state == claimed {
		v.reserved = max(v.reserved-Charge(claim.size), 0)
	}
	v.leases = s.open.leases
	s.index.slots[s.slot].reserved += v.reserved
	s.forVictims += v.reserved
}

// unlinkVictims reports whether all have gone. If not, the claim has been withdrawn.
func (s *Store) unlinkVictims(v *victims, claim entry) bool {
	var inUse []entry
	orphaned := false
	for _, e := range v.entries {
		if path := s.Path(e.serial); v.leases && e.size > 0 && isLeaseRefusal(tryLease(path)) {
			inUse = append(inUse, e)
		} else if s.sys.unlink(path) != nil {
			orphaned = true
		}
	}
	if v.reserved > 0 || inUse != nil || orphaned {
		s.leases.mu.Lock()
		s.leases.unreserved += v.reserved
		s.leases.returned, s.leases.orphaned = append(s.leases.returned, inUse...), s.leases.orphaned || orphaned
		if inUse != nil && claim.state == claimed {
			s.leases.abandoned = append(s.leases.abandoned, Lease{claim.key, claim.serial})
			s.leases.released = append(s.leases.released, claim.key)
		}
		s.leases.mu.Unlock()
	}
	return inUse == nil
}

// settleVictims takes in what unlinkVictims has found. It needs both locks.
func (s *Store) settleVictims() {
	l := &s.leases
	if l.unreserved > 0 {
		s.unreserve(l.unreserved)
		s.forVictims -= l.unreserved
	}
	for _, e := range l.returned {
		if s.growTable() != nil {
			l.orphaned = true
			continue
		}
		if s.index.find(e.key) != nil {
			e.key = outdatedKey(e.serial)
		}
		s.index.insert(e)
		s.open.foundInUse(e.serial, time.Now())
		s.open.offers = append(s.open.offers, e.key)
	}
	if l.orphaned {
		s.index.leftOrphan()
	}
	l.unreserved, l.returned, l.orphaned = 0, nil, false
}
