package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// DefaultCacheDir returns the first usual place that is writable and on a local disk. Home
// directories are often on NFS and /tmp in memory, so neither is taken on trust.
func DefaultCacheDir() (string, error) {
	var candidates []string
	if home, err := os.UserCacheDir(); err == nil {
		candidates = append(candidates, filepath.Join(home, "gofetch"))
	}
	for _, shared := range []string{
		os.Getenv("SLURM_TMPDIR"), "/local", "/scratch/local", "/local_scratch", "/raid", "/scratch", os.Getenv("TMPDIR"), "/var/tmp", "/tmp",
	} {
		if info, err := os.Stat(shared); err == nil && info.IsDir() && filepath.IsAbs(shared) {
			candidates = append(candidates, filepath.Join(shared, fmt.Sprintf("gofetch-%d", os.Geteuid())))
		}
	}
	return firstLocal(candidates, ReadMounts())
}

func firstLocal(candidates []string, mounts Mounts) (string, error) {
	for _, dir := range candidates {
		existing := NearestExisting(dir)
		var info unix.Stat_t
		if existing == dir && (unix.Lstat(dir, &info) != nil || int(info.Uid) != os.Geteuid()) {
			continue
		}
		resolved, err := filepath.EvalSymlinks(existing)
		if err != nil || unix.Access(resolved, unix.W_OK|unix.X_OK) != nil {
			continue
		}
		// A container's own layer is an overlay, and lies on its host's disk.
		if m := mounts.Holding(resolved); m.Kind() == Disk || m.Type == "overlay" || m.Type == "fuse.fuse-overlayfs" {
			return dir, nil
		}
	}
	return "", errors.New("no writable folder on a local disk was found; name one with --cache-dir")
}

// NearestExisting returns an absolute path, or the deepest folder above it that exists.
func NearestExisting(path string) string {
	for path != "/" {
		if _, err := os.Lstat(path); err == nil {
			break
		}
		path = filepath.Dir(path)
	}
	return path
}

// Space is what a file system has left for this user.
type Space struct {
	Bytes    int64
	Inodes   int64 // -1 where the file system has no limit
	InMemory bool
}

// FreeSpace measures the file system that holds a path.
func FreeSpace(path string) (Space, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return Space{}, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	space := Space{Bytes: int64(fs.Bavail) * fs.Bsize, Inodes: int64(fs.Ffree), InMemory: fs.Type == unix.TMPFS_MAGIC}
	if fs.Files == 0 {
		space.Inodes = -1
	}
	return space, nil
}
