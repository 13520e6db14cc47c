package fetch

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/host"
	"gofetch/internal/source"
)

// mounts chooses between the two fast paths, by what a mount is and how it behaves.
type mounts struct {
	byPoint   sync.Map // of *behaviour
	anyRemote atomic.Bool
	// allRemote lets tests copy local files, with no mount's cost in the way.
	allRemote bool
}

type behaviour struct {
	mu            sync.Mutex
	slow, keeping *bool
}

func (m *mounts) of(f *source.File) *behaviour {
	b, ok := m.byPoint.Load(f.Mount)
	if !ok {
		b, _ = m.byPoint.LoadOrStore(f.Mount, &behaviour{})
	}
	return b.(*behaviour)
}

// remote reports whether a file is worth copying. Where the type of mount does not say, its first readable file decides.
func (m *mounts) remote(f *source.File) bool {
	remote := m.allRemote || f.Mount.Kind() == host.Remote
	if !remote && f.Mount.Kind() == host.Unknown {
		b := m.of(f)
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.slow == nil {
			slow, err := source.SlowToReopen(f.Path)
			if err != nil {
				return false
			}
			b.slow = &slow
		}
		remote = *b.slow
	}
	if remote {
		m.anyRemote.Store(true)
	}
	return remote
}

// keepsPages reports whether warming a file on this mount is of any use to a later open.
// A busy machine can fake a loss, and another reader hide one, so two tries in five decide.
func (m *mounts) keepsPages(f *source.File, load func() error) bool {
	b := m.of(f)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.keeping == nil {
		if f.Stat.Size == 0 || load() != nil {
			return true
		}
		survived := 0
		for tries := 0; tries < 5 && survived < 2; tries++ {
			if pagecache.SurvivesOpen(f.Path) {
				survived++
			}
		}
		b.keeping = new(survived == 2)
	}
	return *b.keeping
}

// touch opens a file and reads its first byte.
func touch(name string) error {
	fd, err := source.Open(name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return pagecache.Load(fd, 0, 1, false)
}

// mayBeRemote reports, without I/O, whether files at a place can have copies.
func (m *mounts) mayBeRemote(place source.Place) bool {
	return m.allRemote || place.Mount.Kind() != host.Disk
}

// surelyRemote reports, without I/O, whether all files at a place are remote.
func (m *mounts) surelyRemote(place source.Place) bool {
	remote := m.allRemote || place.Mount.Kind() == host.Remote
	if remote {
		m.anyRemote.Store(true)
	}
	return remote
}
