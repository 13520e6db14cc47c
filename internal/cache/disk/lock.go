package disk

import (
	"errors"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lockTimeout bounds the wait for the index, whose holder may have been stopped.
	lockTimeout = 2 * time.Second
	// longestPause is the most time between two tries for the index.
	longestPause = 2 * time.Millisecond
	// mostTurns bounds the changes that one engine makes before others can have the index.
	mostTurns = 16
)

// update runs a change with the index locked, current and sound.
func (s *Store) update(change func() error) (err error) {
	s.waiting.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting.Add(-1)
	defer s.passIndexOn()
	if s.gone {
		return ErrGone
	}
	if err := s.lockIndex(); err != nil {
		return err
	}
	// Someone may truncate or damage the mapped index. The flag then stays set for the next holder.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if isDamage(recover()) {
			s.gone, err = true, ErrGone
		}
	}()
	if err := s.load(); err != nil {
		return err
	}
	atomic.StoreUint32(&s.index.changing, 1)
	s.applyReleases()
	err = change()
	budget, _ := s.limits()
	if old := s.usage.Load(); old == nil || *old != (Usage{s.index.bytes, budget}) {
		s.usage.Store(&Usage{s.index.bytes, budget})
	}
	if s.turns == 1 {
		s.alone = s.slot >= 0 && s.index.occupied() == s.bit()
	}
	if s.mapped.Load() != s.index {
		s.mapped.Store(s.index)
	}
	atomic.StoreUint32(&s.index.changing, 0)
	return err
}

// isDamage takes what recover has returned, and panics again with any other cause.
func isDamage(cause any) bool {
	failure, _ := cause.(error)
	if _, fault := cause.(interface{ Addr() uintptr }); cause != nil && !fault && !errors.Is(failure, errUnreadable) {
		panic(cause)
	}
	return cause != nil
}

func (s *Store) lockIndex() error {
	var began time.Time
	for pause := 20 * time.Microsecond; s.turns == 0; pause = min(2*pause, longestPause) {
		got, err := s.sys.tryLock(s.lock, unix.F_WRLCK, 0)
		if got || err != nil {
			s.stuckUntil = time.Time{}
		}
		if err != nil {
			return err
		} else if got {
			break
		}
		if began.IsZero() {
			began = time.Now()
		}
		// Once the wait has run out, later callers do not each wait again.
		if began.Before(s.stuckUntil) || time.Since(began) > lockTimeout {
			s.stuckUntil = time.Now().Add(lockTimeout)
			return ErrLocked
		}
		time.Sleep(pause)
	}
	s.turns++
	return nil
}

// passIndexOn leaves the lock to the next change if one is waiting, since taking and releasing it cost as much as a change.
// Another engine can only try for it now and then, and would seldom find it free, so that is done only while there is none.
func (s *Store) passIndexOn() {
	if s.turns > 0 && (s.waiting.Load() == 0 || s.turns >= mostTurns || !s.alone || s.gone) {
		_, _ = s.sys.tryLock(s.lock, unix.F_UNLCK, 0) // releasing a held lock cannot fail
		s.turns = 0
	}
}

// peek runs a function that only reads the index, without the lock. It reports false, and what was read
// is void, if another engine was seen to change the index meanwhile. A whole change that leaves the totals alone is not seen, so this is for hints.
func (s *Store) peek(read func()) (sound bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	x := s.index
	if s.gone || x == nil {
		return false
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { sound = !isDamage(recover()) && sound }()
	totals := func() [3]int64 {
		return [...]int64{int64(atomic.LoadUint64(&x.serial)), atomic.LoadInt64(&x.bytes), atomic.LoadInt64(&x.entries)}
	}
	still := func() bool {
		return atomic.LoadUint32(&x.changing) == 0 && atomic.LoadUint32(&x.moved) == 0 && x.magic == indexMagic
	}
	before := totals()
	if !still() {
		return false
	}
	read()
	return still() && totals() == before
}
