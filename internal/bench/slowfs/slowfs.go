// Package slowfs mounts a local folder through FUSE with the delays of remote storage. It counts what is
// asked of it and fails on request, for tests, the demo and benchmarks.
//
// Listing a folder, writing, and fstat on an open file are neither slowed nor counted. Locks are kept by the
// kernel, so they exclude other users of the mount but not users of the folder behind it.
package slowfs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxBackground lifts the kernel's limit on reads in flight, which is otherwise 12 and would cap any prefetcher.
const maxBackground = 256

// ErrUnavailable means that this machine does not let this user mount through FUSE.
var ErrUnavailable = errors.New("FUSE is unavailable")

// Options describe the storage to imitate.
type Options struct {
	Delays Delays
	// Forget drops a file's cached pages at each open, as object store mounts do.
	Forget bool
	// NoCtime gives each file's modification time as its change time, as object store mounts do.
	NoCtime bool
	// Streaming, if set, gives each handle a stream. Otherwise every read is a request of its own.
	Streaming *Streaming
	// TTL is how long the kernel may remember names and attributes.
	TTL time.Duration
	// AllowOther lets other users in, subject to the files' modes.
	AllowOther bool
}

// FS is a live mount. Its methods are safe for concurrent use.
type FS struct {
	mountpoint string
	forget     bool
	noCtime    bool
	streaming  *Streaming
	server     *fuse.Server
	link       link
	faults     faults
	ledger     ledger
}

// Mount shows the folder source at mountpoint until Close.
func Mount(source, mountpoint string, options Options) (*FS, error) {
	source, err := folder(source)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	mountpoint, err = folder(mountpoint)
	if err != nil {
		return nil, fmt.Errorf("mount point: %w", err)
	}
	var stat unix.Stat_t
	if err := unix.Stat(source, &stat); err != nil {
		return nil, fmt.Errorf("source %s: %w", source, err)
	}

	f := &FS{mountpoint: mountpoint, forget: options.Forget, noCtime: options.NoCtime, streaming: options.Streaming}
	f.SetDelays(options.Delays)
	f.SetFault(Fault{})
	f.Reset()

	loopback := &fs.LoopbackRoot{Path: source, Dev: stat.Dev}
	loopback.RootNode = &node{LoopbackNode: &fs.LoopbackNode{RootData: loopback}, fs: f}
	f.server, err = fs.Mount(mountpoint, loopback.RootNode, &fs.Options{
		EntryTimeout:    &options.TTL,
		AttrTimeout:     &options.TTL,
		NullPermissions: true,
		MountOptions: fuse.MountOptions{
			Name:              "slowfs",
			FsName:            "slowfs",
			Options:           []string{"default_permissions"},
			AllowOther:        options.AllowOther,
			DirectMountStrict: os.Geteuid() == 0,
			MaxBackground:     maxBackground,
			// Otherwise the kernel sends its readahead side by side, and one reader's requests arrive in any order.
			SyncRead:      options.Streaming != nil,
			DisableXAttrs: true,
			// Otherwise listing a folder would look up all of its files, and leave none of them cold.
			DisableReadDirPlus: true,
		},
	})
	if err != nil {
		return nil, fmt.Errorf("%w: mounting %s: %w", ErrUnavailable, mountpoint, err)
	}
	return f, nil
}

// Wait returns once the mount is gone, whoever removed it.
func (f *FS) Wait() { f.server.Wait() }

// Close ends hanging reads and unmounts. Files that are still open keep working until this process exits.
func (f *FS) Close() error {
	f.SetFault(Fault{})
	if os.Geteuid() == 0 {
		if err := unix.Unmount(f.mountpoint, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmounting %s: %w", f.mountpoint, err)
		}
		return nil
	}
	if output, err := exec.Command("fusermount3", "-u", "-z", f.mountpoint).CombinedOutput(); err != nil {
		return fmt.Errorf("unmounting %s: %w: %s", f.mountpoint, err, output)
	}
	return nil
}

// folder returns the absolute path of an existing folder.
func folder(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder", path)
	}
	return filepath.Abs(path)
}
