package warm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/source"
)

const wildcards = "*?[{"

// gather turns names into files. A wrong argument is an error, and a wrong line of the list one failure among the files.
func (w *warming) gather(ctx context.Context) error {
	err := inParallel(ctx, w.depth(), w.Names, func(ctx context.Context, name string) error { return w.expand(ctx, name) })
	if err != nil {
		return err
	}
	err = inParallel(ctx, w.depth(), w.Listed, func(ctx context.Context, name string) error {
		if config.IsS3(w.Base) || config.IsS3(tidy(name)) {
			name = tidy(name)
		}
		err := w.expand(ctx, name)
		if errors.Is(err, fs.ErrNotExist) && tidy(name) != name {
			err = w.expand(ctx, tidy(name))
		}
		return w.record(ctx, err)
	})
	if err != nil {
		return err
	}
	w.nameRoots()
	slices.SortFunc(w.items, func(a, b *item) int { return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.root, b.root)) })
	w.items = slices.CompactFunc(w.items, func(a, b *item) bool { return a.name == b.name })
	w.takeShare()
	return nil
}

func (w *warming) add(it *item) {
	if w.settings.Exclude.Match("/" + strings.TrimPrefix(it.name, "/")) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.items = append(w.items, it)
	w.Progress.Files.Add(1)
}

func (w *warming) expand(ctx context.Context, name string) error {
	if name == "" {
		return errors.New("a path is empty")
	}
	if scheme, _, isURL := strings.Cut(name, "://"); isURL && !config.IsS3(name) {
		return fmt.Errorf("%s:// is not supported; name a folder or an s3:// URL", scheme)
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(name, "~/") {
		name = home + name[1:]
	}
	base := ""
	if !config.IsS3(name) && !filepath.IsAbs(name) {
		// Not filepath.Join, which would cancel a ".." against a link.
		base, name = strings.TrimSuffix(w.Base, "/")+"/", strings.TrimPrefix(name, "./")
	}
	if config.IsS3(base + name) {
		return w.expandURL(ctx, base+name)
	}
	var info fs.FileInfo
	err := w.fetcher.Limits().Request(ctx, base+name, func() (err error) {
		info, err = os.Stat(base + name)
		return err
	})
	pattern := ""
	if (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG)) && strings.ContainsAny(name, wildcards) {
		name, pattern = doublestar.SplitPattern(name)
		if !doublestar.ValidatePattern(pattern) {
			return fmt.Errorf("%s: %w, and %q is not a valid pattern", base+name, fs.ErrNotExist, pattern)
		}
		info, err = os.Stat(base + name)
	}
	if err != nil {
		return err
	}
	if pattern == "" && !info.IsDir() {
		place, err := w.fetcher.Locate(base + name)
		if err == nil && !w.settings.Exclude.Match(filepath.Clean(base+name)) {
			w.add(&item{name: place.Real})
		}
		return err
	}
	root, err := filepath.EvalSymlinks(base + name)
	if err != nil {
		return err
	}
	return w.walk(ctx, base+name, root, pattern)
}

// matches reports whether a pattern covers a path or a folder above it. No pattern covers all,
// and one that ends in a slash covers only folders.
func matches(pattern, below string) bool {
	if strings.HasSuffix(pattern, "/") {
		pattern += "*"
	}
	return pattern == "" || doublestar.MatchUnvalidated(pattern, below) || doublestar.MatchUnvalidated(pattern+"/**", below)
}

// mayMatch reports whether a pattern can cover anything in a folder.
func mayMatch(pattern, below string) bool {
	if pattern == "" {
		return true
	}
	parts := strings.Split(strings.TrimSuffix(pattern, "/"), "/")
	for i, name := range strings.Split(below, "/") {
		// A part is not valid alone where a slash stands inside braces.
		if i == len(parts) || parts[i] == "**" || !doublestar.ValidatePattern(parts[i]) || strings.Contains(parts[i], "{") && strings.Contains(parts[i], "**") {
			break
		}
		if !doublestar.MatchUnvalidated(parts[i], name) {
			return false
		}
	}
	return true
}

// folder is one that a walk has reached.
type folder struct {
	below, real string // its path from the root, ending in "/", and its path without links
	parent      *folder
}

// walk lists a level of folders at a time. It follows links as data loaders do, but not round a loop.
// Named is the root as the user wrote it, links included.
func (w *warming) walk(ctx context.Context, named, root, pattern string) error {
	excluded := func(below string) bool { return w.settings.Exclude.Match(filepath.Join(named, below)) }
	var mu sync.Mutex
	found, top := false, &folder{real: root}
	for level := []*folder{top}; len(level) > 0; {
		var next []*folder
		err := inParallel(ctx, w.depth(), level, func(ctx context.Context, f *folder) error {
			files, folders, err := w.readFolder(ctx, f)
			if err != nil && f == top {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, name := range files {
				if !matches(pattern, f.below+name) {
					continue
				}
				found = true
				if !excluded(f.below + name) {
					w.add(&item{name: filepath.Join(f.real, name), root: root})
				}
			}
			for _, sub := range folders {
				switch {
				case !mayMatch(pattern, strings.TrimSuffix(sub.below, "/")) || sub.real == w.cacheRoot:
				case excluded(sub.below) || w.settings.Exclude.Match(sub.real):
					found = true // it is not listed, so it cannot be called empty
				default:
					next = append(next, sub)
				}
			}
			found = found || err != nil
			return w.record(ctx, err)
		})
		if err != nil {
			return err
		}
		level = next
	}
	if !found {
		return nothingAt(filepath.Join(root, pattern))
	}
	return nil
}

func (w *warming) readFolder(ctx context.Context, f *folder) (files []string, folders []*folder, err error) {
	var mu sync.Mutex
	var links []string
	mounts := w.fetcher.Backend(f.real)
	err = mounts.List(ctx, f.real, "", func(entry source.Entry) bool {
		switch name := entry.Name; {
		case entry.Type.IsDir():
			folders = append(folders, &folder{f.below + name + "/", filepath.Join(f.real, name), f})
		case entry.Type.IsRegular():
			files = append(files, name)
		case entry.Type == fs.ModeSymlink:
			links = append(links, name)
		}
		return true
	})
	// A dataset can be all links, and each is a round trip.
	linkErr := inParallel(ctx, min(w.depth(), 32), links, func(ctx context.Context, name string) error {
		seen, err := mounts.Stat(ctx, filepath.Join(f.real, name), nil)
		mu.Lock()
		defer mu.Unlock()
		if err != nil || !seen.Folder() {
			files = append(files, name) // a broken link is reported with the files
		} else if !f.within(seen.Real) {
			folders = append(folders, &folder{f.below + name + "/", seen.Real, f})
		}
		return nil
	})
	return files, folders, cmp.Or(err, linkErr)
}

// within reports whether entering a folder would lead back to this one or to one that led here.
func (f *folder) within(target string) bool {
	return f != nil && (host.Within(f.real, target) || f.parent.within(target))
}

type nothingAt string

func (n nothingAt) Error() string { return "there are no files at " + string(n) }
func (nothingAt) Unwrap() error   { return fs.ErrNotExist }

// expandURL takes a URL for an object, or else for a folder or a pattern. So s3://b/train does not cover s3://b/train2.
func (w *warming) expandURL(ctx context.Context, name string) error {
	u, err := config.ParseS3(name)
	if err != nil {
		return err
	}
	var one *source.File
	var refused error
	if u.Key != "" && !strings.HasSuffix(u.Key, "/") {
		var file source.File
		if file, refused = w.fetcher.Backend(name).Stat(ctx, u.String(), nil); refused == nil {
			one = &file
		}
		if errors.Is(refused, fs.ErrNotExist) {
			refused = nil
		} else if refused != nil && !errors.Is(refused, fs.ErrPermission) {
			return refused
		}
	}
	found := false
	// Some tools mark a folder by an empty object of its name.
	if one == nil || one.Stat.Size == 0 {
		if found, err = w.listURL(ctx, u.Join(""), ""); !found && err == nil && one == nil && strings.ContainsAny(u.Key, wildcards) {
			cut := strings.LastIndexByte(u.Key[:strings.IndexAny(u.Key, wildcards)], '/') + 1
			found, err = w.listURL(ctx, config.S3URL{Bucket: u.Bucket, Key: u.Key[:cut]}, u.Key[cut:])
		}
	}
	switch {
	case one != nil && !found:
		w.add(objectItem(one, ""))
		return nil
	case err == nil && !found:
		return cmp.Or(refused, error(nothingAt(u.String())))
	}
	return err
}

func (w *warming) listURL(ctx context.Context, u config.S3URL, pattern string) (found bool, err error) {
	root := strings.TrimSuffix(u.String(), "/")
	err = w.fetcher.Backend(root).List(ctx, u.String(), "", func(entry source.Entry) bool {
		if matches(pattern, entry.Name) {
			found = true
			w.add(objectItem(entry.File, root))
		}
		return true
	})
	return found, err
}

// nameRoots gives the files that were named one by one the folder that holds them all, in each bucket and on this machine.
func (w *warming) nameRoots() {
	parent := func(name string) string { return name[:strings.LastIndexByte(name, '/')] }
	roots := map[string]string{}
	for _, it := range w.items {
		if it.root == "" {
			root, known := roots[it.bucket()]
			if !known {
				root = parent(it.name)
			}
			for !strings.HasPrefix(it.name, root+"/") {
				root = parent(root)
			}
			roots[it.bucket()] = root
		}
	}
	for _, it := range w.items {
		it.root = cmp.Or(it.root, roots[it.bucket()], "/")
	}
}

// takeShare ranks the files by a hash of the seed and their names below the root. So a seed gives the
// same files wherever the dataset is mounted, and a larger share holds all of a smaller one.
func (w *warming) takeShare() {
	if w.Share == 0 || w.Share == 1 || len(w.items) == 0 {
		return
	}
	ranks := make(map[*item]uint64, len(w.items))
	for _, it := range w.items {
		sum := sha256.Sum256(fmt.Appendf(nil, "%d\x00%s", w.Seed, strings.TrimPrefix(it.name, it.root)))
		ranks[it] = binary.LittleEndian.Uint64(sum[:])
	}
	slices.SortStableFunc(w.items, func(a, b *item) int { return cmp.Compare(ranks[a], ranks[b]) })
	w.items = slices.Clone(w.items[:max(1, int(math.Round(w.Share*float64(len(w.items)))))])
	slices.SortFunc(w.items, func(a, b *item) int { return strings.Compare(a.name, b.name) })
}
