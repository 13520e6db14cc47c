package source

import (
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
	"gofetch/internal/source/cost"
)

// Place is where a path really leads.
type Place struct {
	Real  string // the path without links
	Mount host.Mount
	// Origin is what is mounted. It is a part of each file's version.
	Origin host.Origin
	// Name is Real together with the mount's line in the mount table, since two containers can have different data at one path.
	Name string
}

// Places resolves paths, and remembers the folders so that a file costs one stat.
// It is safe for concurrent use.
type Places struct {
	mu      sync.Mutex
	changes uint64 // host.MountChanges when mounts was read
	mounts  host.Mounts
	origins map[host.Mount]func() host.Origin
	folders map[string]func() (string, error)
	// links has where the folders that are links last led, and with a slash at their ends, where a link among their files did. It outlasts Forget.
	links map[string]string
}

const folderLimit = 1 << 17

// Forget makes later calls see new links. New mounts are seen at once.
func (p *Places) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mounts, p.folders = nil, nil
}

// folder resolves each part once, also when many files ask at the same time. The path may hold "..".
// It adds the round trips that this call caused to trips.
func (p *Places) folder(path string, trips *atomic.Int32) (string, error) {
	if path == "" {
		return "", nil
	}
	p.mu.Lock()
	resolve := p.folders[path]
	if resolve == nil {
		if p.folders == nil || len(p.folders) >= folderLimit {
			p.folders = map[string]func() (string, error){}
		}
		resolve = sync.OnceValues(func() (string, error) { return p.resolveFolder(path, trips) })
		p.folders[path] = resolve
	}
	p.mu.Unlock()
	resolved, err := resolve()
	if err != nil {
		p.mu.Lock()
		delete(p.folders, path)
		p.mu.Unlock()
	}
	return resolved, err
}

func (p *Places) resolveFolder(path string, trips *atomic.Int32) (string, error) {
	cut := strings.LastIndexByte(path, '/')
	parent, err := p.folder(path[:cut], trips)
	if err != nil {
		return "", err
	}
	joined, began := filepath.Join("/", parent, path[cut:]), now()
	info, err := stat(unix.AT_FDCWD, joined, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE)
	if now()-began >= cost.RoundTrip {
		trips.Add(1)
	}
	if err == nil && info.Mode&unix.S_IFMT == unix.S_IFLNK {
		if joined, err = filepath.EvalSymlinks(joined); err == nil {
			p.rememberLink(path, joined)
		}
	}
	return strings.TrimSuffix(joined, "/"), err
}

func (p *Places) rememberLink(folder, target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links == nil || len(p.links) >= folderLimit {
		p.links = map[string]string{}
	}
	p.links[folder] = target
}

// LikelyMount returns the point of the mount that a path leads to, by the links that have been met so far. It asks no mount.
func (p *Places) LikelyMount(path string) string {
	p.mu.Lock()
	path, mounts := p.followKnownLink(path), p.mounts
	p.mu.Unlock()
	if mounts == nil {
		m, _ := p.holding(path)
		return m.Point
	}
	return mounts.Holding(path).Point
}

func (p *Places) followKnownLink(path string) string {
	if target, isLink := p.links[path[:strings.LastIndexByte(path, '/')+1]]; isLink {
		return target
	}
	for end := len(path); end > 0 && len(p.links) > 0; end = strings.LastIndexByte(path[:end], '/') {
		if target, isLink := p.links[path[:end]]; isLink {
			return target + path[end:]
		}
	}
	return path
}

func (p *Places) place(resolved string) Place {
	m, origin := p.holding(resolved)
	source := m.Source
	if m.OnBlockDevice() {
		source = ""
	}
	return Place{resolved, m, origin(), m.Type + "\x00" + source + "\x00" + m.Root + "\x00" + resolved}
}

// holding leaves the origin to be worked out without the lock, since that may wait for another mount.
func (p *Places) holding(resolved string) (host.Mount, func() host.Origin) {
	changes := host.MountChanges()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mounts == nil || changes > p.changes {
		p.changes, p.mounts, p.origins = max(changes, p.changes), host.ReadMounts(), map[host.Mount]func() host.Origin{}
	}
	mounts := p.mounts
	m := mounts.Holding(resolved)
	if p.origins[m] == nil {
		p.origins[m] = sync.OnceValue(func() host.Origin { return mounts.Origin(m) })
	}
	return m, p.origins[m]
}

// Locate resolves the folders of an absolute path, and leaves its last part alone.
func (p *Places) Locate(path string) (Place, error) { return p.locate(path, new(atomic.Int32)) }

func (p *Places) locate(path string, trips *atomic.Int32) (Place, error) {
	cut := strings.LastIndexByte(path, '/')
	folder, err := p.folder(path[:cut], trips)
	if err != nil {
		return Place{}, err
	}
	return p.place(folder + path[cut:]), nil
}

// stat checks a file at its source. Where fresh says so, it asks the server and not the kernel's
// own cache of attributes, whose age would add to the check's.
func (p *Places) stat(path string, fresh func(Place) bool) (File, error) {
	var trips atomic.Int32
	place, err := p.locate(path, &trips)
	if err != nil {
		return File{}, err
	}
	f := File{Path: path, Place: place, FolderTrips: trips.Load()}
	read := func(flags int) (err error) {
		if fresh != nil && fresh(f.Place) {
			flags |= unix.AT_STATX_FORCE_SYNC
		}
		f.Stat, err = stat(unix.AT_FDCWD, path, flags, unix.STATX_BASIC_STATS)
		return err
	}
	if err := read(unix.AT_SYMLINK_NOFOLLOW); err != nil || f.Stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		return f, err
	}
	resolved, err := filepath.EvalSymlinks(place.Real)
	if err != nil {
		return f, err
	}
	p.rememberLink(path[:strings.LastIndexByte(path, '/')+1], resolved)
	f.Place, f.ThroughLink = p.place(resolved), true
	return f, read(0)
}
