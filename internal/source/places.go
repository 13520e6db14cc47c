package source

import (
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
)

// Place is where a path really leads.
type Place struct {
	Real  string // the path without links
	Mount host.Mount
	// Name is Real together with what is mounted there, since two containers can have different data at one path.
	Name string
}

// Places resolves paths, and remembers the folders so that a file costs one stat.
// It is safe for concurrent use.
type Places struct {
	mu      sync.Mutex
	mounts  host.Mounts
	folders map[string]func() (string, error)
}

const folderLimit = 1 << 17

// Forget makes later calls see new links and mounts.
func (p *Places) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mounts, p.folders = nil, nil
}

// folder resolves each part once, also when many files ask at the same time. The path may hold "..".
func (p *Places) folder(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	p.mu.Lock()
	resolve := p.folders[path]
	if resolve == nil {
		if p.folders == nil || len(p.folders) >= folderLimit {
			p.folders = map[string]func() (string, error){}
		}
		resolve = sync.OnceValues(func() (string, error) { return p.resolveFolder(path) })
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

func (p *Places) resolveFolder(path string) (string, error) {
	cut := strings.LastIndexByte(path, '/')
	parent, err := p.folder(path[:cut])
	if err != nil {
		return "", err
	}
	joined := filepath.Join("/", parent, path[cut:])
	facts, err := stat(unix.AT_FDCWD, joined, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE)
	if err == nil && facts.Mode&unix.S_IFMT == unix.S_IFLNK {
		joined, err = filepath.EvalSymlinks(joined)
		p.mu.Lock()
		p.mounts = nil // following the link may have set off an automount
		p.mu.Unlock()
	}
	return strings.TrimSuffix(joined, "/"), err
}

func (p *Places) place(resolved string) Place {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.mounts.Holding(resolved)
	if p.mounts == nil || m.Type == "autofs" {
		p.mounts = host.ReadMounts()
		m = p.mounts.Holding(resolved)
	}
	return Place{resolved, m, m.Type + "\x00" + m.Source + "\x00" + m.Root + "\x00" + resolved}
}

// Locate resolves the folders of an absolute path, and leaves its last part alone.
func (p *Places) Locate(path string) (Place, error) {
	cut := strings.LastIndexByte(path, '/')
	folder, err := p.folder(path[:cut])
	if err != nil {
		return Place{}, err
	}
	return p.place(folder + path[cut:]), nil
}

// Look checks a file at its source. Where cached says that there may be a copy to vouch for, it
// asks the server and not the kernel's own cache of attributes, whose age would add to the check's.
func (p *Places) Look(path string, cached func(Place) bool) (File, error) {
	place, err := p.Locate(path)
	if err != nil {
		return File{}, err
	}
	f := File{Path: path, Place: place}
	look := func(flags int) (err error) {
		if cached(f.Place) {
			flags |= unix.AT_STATX_FORCE_SYNC
		}
		f.Stat, err = stat(unix.AT_FDCWD, path, flags, unix.STATX_BASIC_STATS)
		return err
	}
	if err := look(unix.AT_SYMLINK_NOFOLLOW); err != nil || f.Stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		return f, err
	}
	resolved, err := filepath.EvalSymlinks(place.Real)
	if err != nil {
		return f, err
	}
	f.Place, f.ThroughLink = p.place(resolved), true
	return f, look(0)
}
