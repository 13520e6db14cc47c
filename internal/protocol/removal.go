package protocol

import "math"

// sourceIndex is as in preload/base/removal.c.
func sourceIndex(device, inode uint64) uint64 { return (inode + 31*device) % sourceWords }

// EnterSource tells the job that the engine may have a source file open until LeaveSource.
// If the job may be removing the file now, it does nothing and returns false.
func (b *Board) EnterSource(device, inode uint64) bool {
	users := &b.sourceUsers[sourceIndex(device, inode)]
	for {
		old := users.Load()
		if old >= oneRemover-1 {
			return false
		}
		if users.CompareAndSwap(old, old+1) {
			return true
		}
	}
}

// LeaveSource follows an EnterSource that returned true, once the file is closed.
func (b *Board) LeaveSource(device, inode uint64) {
	b.sourceClosedAt.Store(Now())
	b.sourceUsers[sourceIndex(device, inode)].Add(math.MaxUint32)
}

// SourceReleased answers an event of kind Removing.
func (b *Board) SourceReleased(device, inode uint64) {
	releases := &b.sourceReleases[sourceIndex(device, inode)]
	releases.Add(1)
	futex(releases, futexWake, math.MaxInt32, nil)
}

// ForgetSources clears what an earlier engine has entered.
func (b *Board) ForgetSources() {
	for i := range b.sourceUsers {
		if users := &b.sourceUsers[i]; users.Load()%oneRemover != 0 {
			users.And(^uint32(oneRemover - 1))
		}
	}
}
