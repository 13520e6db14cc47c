package disk

import (
	"errors"
	"io/fs"
)

// load maps the current index, and repairs what a crash or a power loss has left.
func (s *Store) load() error {
	if s.index != nil && s.index.magic != indexMagic {
		s.gone = true
		return ErrGone
	}
	if s.index != nil && s.index.moved != 0 {
		s.index.close()
		s.index = nil
	}
	if s.index == nil {
		x, err := openIndex(s.sys, s.path("index"))
		switch {
		case err == nil:
			s.index, x.moved = x, 0
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errUnreadable):
			return err
		case s.slot >= 0:
			s.gone = true
			return ErrGone
		default:
			s.repaired = errors.Is(err, errUnreadable)
			return s.rebuild(smallestTable)
		}
	}
	if s.rebooted() && locked(s.lock, 1, slotCount) {
		return errors.New("it is in use from another machine; each machine needs a cache directory of its own")
	}
	if s.index.changing != 0 {
		s.index.leftOrphan() // the change may have taken victims out
	}
	if s.index.changing != 0 || s.rebooted() {
		return s.rebuild(len(s.index.table))
	}
	return nil
}

func (s *Store) rebooted() bool { return s.slot < 0 && s.index.boot != s.boot }

// rebuild replaces the index by one of the given capacity that has its sound entries.
func (s *Store) rebuild(capacity int) error {
	draft, old := s.path("index.new"), s.index
	x, err := createIndex(s.sys, draft, capacity)
	if err != nil {
		return errors.Join(err, s.sys.unlink(draft))
	}
	defer func() {
		if s.index != x {
			x.close()
		}
	}()
	// The change that needs the new index may go on in it.
	x.boot, x.changing = s.boot, 1
	if old == nil {
		x.leftOrphan()
	} else {
		s.repaired = x.fill(old, s.rebooted()) > 0 || s.repaired
		old.moved = 1
	}
	if err := s.sys.rename(draft, s.path("index")); err != nil {
		if old != nil {
			old.moved = 0
		}
		return errors.Join(err, s.sys.unlink(draft))
	}
	if old != nil {
		old.close()
	}
	s.index = x
	return nil
}

// checkInPlace notices that the files that this Store has open are no longer the directory's.
func (s *Store) checkInPlace() error {
	if !sameFile(s.lock, s.path("lock")) || !sameFile(s.index.fd, s.path("index")) {
		s.gone = true
		return ErrGone
	}
	return nil
}
