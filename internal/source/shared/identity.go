package shared

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/source"
)

// names gives each version of a file a name that is the same on every machine and that no other has.
type names struct {
	folders func() config.DatasetIDs
	bare    string                 // the --dataset-id that has no folder
	bareFor atomic.Pointer[string] // the point of the one mount that it names
	buckets func() host.Mounts     // the mounts of buckets that have no --dataset-id of their own
	note    func(string)
	noted   sync.Once
}

func newNames(ids config.DatasetIDs, note func(string)) *names {
	n := &names{note: note}
	for _, id := range ids {
		if id.Folder == "" {
			n.bare = id.Name
		}
	}
	n.folders = sync.OnceValue(func() (folders config.DatasetIDs) {
		for _, id := range ids {
			if id.Folder == "" {
				continue
			}
			resolved, err := filepath.EvalSymlinks(id.Folder)
			if err != nil {
				note(fmt.Sprintf("a folder that --dataset-id names cannot be found: %v", err))
				continue
			}
			folders = append(folders, config.DatasetID{Folder: resolved, Name: id.Name})
		}
		return folders
	})
	n.buckets = sync.OnceValue(func() host.Mounts { return unnamedBuckets(host.ReadMounts(), n.folders()) })
	return n
}

func unnamedBuckets(mounts host.Mounts, folders config.DatasetIDs) host.Mounts {
	points := map[string]host.Mount{}
	for _, m := range mounts {
		if m.ShowsBucket() && !slices.ContainsFunc(folders, func(id config.DatasetID) bool { return host.Within(m.Point, id.Folder) }) {
			points[m.Point] = m
		}
	}
	return slices.Collect(maps.Values(points))
}

// of returns "" for a file that cannot be told from another dataset's.
func (n *names) of(f *source.File) string {
	if f.IsObject() {
		return fmt.Sprintf("object\x00%s\x00%d", f.Name, f.ObjectVersion)
	}
	place := n.place(f)
	if place == "" {
		n.noted.Do(func() {
			n.note(fmt.Sprintf("the files in %[1]q were not shared, since that mount does not say whose they are; name them with --dataset-id %[1]q=NAME", f.Mount.Point))
		})
		return ""
	}
	// The mode is left out, since mounts of one bucket make it up as each is told to.
	return fmt.Sprintf("%s\x00%d\x00%d", place, f.Stat.Modified, f.Stat.Changed)
}

func (n *names) place(f *source.File) string {
	var deepest config.DatasetID
	for _, id := range n.folders() {
		if len(id.Folder) > len(deepest.Folder) && host.Within(f.Real, id.Folder) {
			deepest = id
		}
	}
	if deepest.Name != "" {
		return "id\x00" + deepest.Name + "\x00" + below(f.Real, deepest.Folder)
	}
	inMount := path.Join(f.Mount.Root, below(f.Real, f.Mount.Point))
	if name := n.bareName(f.Mount); name != "" {
		n.bareFor.CompareAndSwap(nil, new(f.Mount.Point))
		if *n.bareFor.Load() == f.Mount.Point {
			return "id\x00" + name + "\x00" + inMount
		}
	}
	if server, folder := f.Mount.Export(); server != "" {
		return "export\x00" + strings.TrimSuffix(f.Mount.Type, "4") + "\x00" + server + "\x00" + path.Join("/", folder, inMount)
	}
	// A real file system stamps each change with its own clock, to below the second, and no tool can copy
	// that stamp or the inode's number. A mount of a bucket makes both up.
	if !f.Mount.ShowsBucket() && f.Stat.Changed%1e9 != 0 {
		return fmt.Sprintf("inode\x00%s\x00%s\x00%s\x00%d", f.Mount.Type, f.Mount.Source, inMount, f.Stat.Inode)
	}
	return ""
}

// bareName returns what the --dataset-id without a folder would call a mount, or "" if another mount could be taken for it.
// Nodes may differ in which mount they read first, and the files of two buckets can agree in path, size and times.
func (n *names) bareName(m host.Mount) string {
	if n.bare == "" || !m.ShowsBucket() {
		return n.bare
	}
	bucket, alike := m.Bucket(), 0
	for _, other := range n.buckets() {
		if other.Bucket() == bucket {
			alike++
		}
	}
	switch {
	case alike > 1:
		return ""
	case bucket != "" && len(n.buckets()) > 1:
		return n.bare + "\x00" + bucket
	}
	return n.bare
}

func below(file, folder string) string { return path.Join("/", file[len(folder):]) }
