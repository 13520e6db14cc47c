package pagecache

import (
	"sync"

	"gofetch/internal/cache/eviction"
)

// ledgerLimit bounds the files that are tracked. Past it, the least likely victims are left to the kernel.
const ledgerLimit = 1 << 19

// Ledger tracks the files that this engine has loaded, and says which to drop to stay within a
// budget. Files that were in memory already are not on it, since another job may need them.
// It is safe for concurrent use.
type Ledger struct {
	mu     sync.Mutex
	budget int64
	bytes  int64
	inUse  map[uint64]loaded
	order  eviction.Order[loaded]
}

type loaded struct {
	path string
	size int64
}

// SetBudget changes the most bytes to keep.
func (l *Ledger) SetBudget(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.budget = bytes
}

// Room returns how much more can be loaded without dropping anything.
func (l *Ledger) Room() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.budget - l.bytes
}

// Hold protects a file from being dropped until Done, and reports whether it is on the ledger at this path.
func (l *Ledger) Hold(id uint64, path string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if item := l.order.Remove(id); item != nil {
		l.inUse[id] = item.Value
	}
	return l.inUse[id].path == path
}

// Add puts a file on the ledger, as in use, and returns the paths to drop to make room for it.
func (l *Ledger) Add(id uint64, path string, size int64) (victims []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inUse == nil {
		l.inUse = map[uint64]loaded{}
	}
	l.forget(id)
	size = (size + 4095) &^ 4095
	l.inUse[id] = loaded{path, size}
	l.bytes += size
	for freed := int64(0); l.bytes > l.budget && l.order.Len() > 0 && freed < 4*size; {
		victim := l.order.Pop().Value
		l.bytes, freed = l.bytes-victim.size, freed+victim.size
		victims = append(victims, victim.path)
	}
	return victims
}

func (l *Ledger) forget(id uint64) {
	if item := l.order.Remove(id); item != nil {
		l.bytes -= item.Value.size
	}
	l.bytes -= l.inUse[id].size
	delete(l.inUse, id)
}

// Done says that the job has finished reading a file.
func (l *Ledger) Done(id uint64, nextUse int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if file, ok := l.inUse[id]; ok {
		delete(l.inUse, id)
		if l.order.Len() >= ledgerLimit {
			l.bytes -= l.order.Forget().Value.size
		}
		l.order.Add(id, file, nextUse)
	}
}

// Expect changes the next use of a file that is not in use.
func (l *Ledger) Expect(id uint64, nextUse int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.order.Expect(id, nextUse)
}
