package fetch

import (
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/source"
	"gofetch/internal/source/cost"
)

// mounts chooses between the two fast paths, copying and warming, by what a mount is and how it behaves.
type mounts struct {
	known     sync.Map // of *behavior, by mountKey
	anyRemote atomic.Bool
	// allRemote lets tests copy local files, with no mount's cost in the way.
	allRemote bool
	// cacheDisk returns where copies would go. Its folder is empty if that is nowhere, or memory.
	cacheDisk func() cacheDisk
}

type mountKey struct {
	host.Mount
	host.Origin
}

type cacheDisk struct {
	folder string
	mount  host.Mount
}

type behavior struct {
	// apart reports whether the mount is on another disk than the cache.
	apart func() bool
	yield source.Yield
	meter cost.Meter

	mu      sync.Mutex
	slow    *bool
	keeping atomic.Pointer[bool]
	disk    source.DiskProbe
	timed   bool // the meter has the probe's times
}

func (m *mounts) init(settings config.Settings, allRemote bool) {
	m.allRemote = allRemote
	m.cacheDisk = sync.OnceValue(func() cacheDisk {
		dir := settings.CacheDir
		if dir == "" {
			dir, _ = host.DefaultCacheDir() // the cache reports that there is none
		}
		if dir == "" || settings.CacheSize == 0 {
			return cacheDisk{}
		}
		folder, err := filepath.EvalSymlinks(host.NearestExisting(dir))
		// The page cache keeps a disk's files in memory as well as a cache there would.
		if mount := host.ReadMounts().Holding(folder); err == nil && mount.Kind() != host.Memory {
			return cacheDisk{folder, mount}
		}
		return cacheDisk{}
	})
}

func (m *mounts) of(place *source.Place) *behavior {
	key := mountKey{place.Mount, place.Origin}
	b, ok := m.known.Load(key)
	if !ok {
		b, _ = m.known.LoadOrStore(key, &behavior{apart: sync.OnceValue(func() bool {
			cache := m.cacheDisk()
			return cache.folder != "" && !host.ReadMounts().SameDisk(key.Mount, cache.mount)
		})})
	}
	return b.(*behavior)
}

// remote reports whether a file is worth copying. On a disk, one that has a copy is, whatever the disk measures now.
func (m *mounts) remote(f *source.File, hasCopy func(source.Place) bool) bool {
	remote := m.surelyRemote(f.Place)
	switch kind := f.Mount.Kind(); {
	case remote:
	case kind == host.Unknown:
		remote = m.of(&f.Place).slowToReopen(f.Path)
	case kind == host.Disk:
		b := m.of(&f.Place)
		remote = b.apart() && (hasCopy(f.Place) || b.slowDisk(f.Real, m.cacheDisk().folder))
	}
	if remote {
		m.anyRemote.Store(true)
	}
	return remote
}

// slowToReopen lets the mount's first readable file decide.
func (b *behavior) slowToReopen(path string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.slow == nil {
		slow, err := source.SlowToReopen(path)
		if err != nil {
			return false
		}
		b.slow = &slow
	}
	return *b.slow
}

func (b *behavior) slowDisk(path, cacheFolder string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	slow := b.disk.Measure(path, cacheFolder) == source.Slow
	if slow && !b.timed {
		b.timed = true
		b.meter.Probed(b.disk.Times()) // a disk that serves one read at a time is never again seen without a queue
	}
	return slow
}

// keepsPages reports whether warming a file on this mount is of any use to a later open. The first
// call for a mount reads from it, and must have its place within the limits, since others wait for it with theirs.
// A busy machine can fake a loss, and another reader hide one, so two tries in five decide.
func (b *behavior) keepsPages(f *source.File) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.keeping.Load() == nil {
		if f.Stat.Size == 0 || touch(f.Path) != nil {
			return true
		}
		survived := 0
		for tries := 0; tries < 5 && survived < 2; tries++ {
			if pagecache.SurvivesOpen(f.Path) {
				survived++
			}
		}
		b.keeping.Store(new(survived == 2))
	}
	return *b.keeping.Load()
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

// mayBeRemote reports, with no request to the mount, whether files at a place can have copies.
func (m *mounts) mayBeRemote(place source.Place) bool {
	return m.allRemote || place.Mount.Kind() != host.Disk || m.of(&place).apart()
}

// surelyRemote reports, without I/O, whether all files at a place are remote.
func (m *mounts) surelyRemote(place source.Place) bool {
	remote := m.allRemote || place.Mount.Kind() == host.Remote
	if remote {
		m.anyRemote.Store(true)
	}
	return remote
}
