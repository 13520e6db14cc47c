// Package host describes the machine: its mounts, disks, memory and limits.
package host

import (
	"net"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Kind says where a file system keeps its data.
type Kind int

const (
	// Unknown is a layer over something else, whose behaviour has to tell.
	Unknown Kind = iota
	// Disk is storage in this machine.
	Disk
	// Memory is tmpfs and the like.
	Memory
	// Remote is a network file system or an object-store mount.
	Remote
	// Virtual holds no data: proc, sysfs and the like.
	Virtual
)

// Mount is a line of /proc/self/mountinfo.
type Mount struct {
	Point, Root, Type, Source, Options string
	// Device is the file system's number, which a later mount may be given again.
	Device uint64
}

// Kind judges a mount by its type.
func (m Mount) Kind() Kind {
	switch m.Type {
	case "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "reiserfs", "vfat", "exfat", "ntfs", "ntfs3":
		return Disk
	case "tmpfs", "ramfs":
		return Memory
	case "proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "debugfs", "tracefs", "securityfs", "mqueue", "hugetlbfs":
		return Virtual
	case "nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "9p", "afs", "panfs", "wekafs", "pvfs2", "dvs", "fuse":
		return Remote
	case "fuse.fuse-overlayfs", "fuse.bindfs", "fuse.mergerfs":
		return Unknown
	}
	if strings.HasPrefix(m.Type, "fuse.") {
		return Remote
	}
	return Unknown
}

// IsFUSE reports whether a program serves the mount.
func (m Mount) IsFUSE() bool { return strings.HasPrefix(m.Type, "fuse") && m.Type != "fusectl" }

// ShowsBucket knows the mounts of object stores, which make up inode numbers and change times.
func (m Mount) ShowsBucket() bool { return m.namesBucketProgram() || m.Bucket() != "" }

// MayShowBucket also counts a FUSE mount that does not name its program, since Kubernetes drivers mount buckets so.
func (m Mount) MayShowBucket() bool { return m.ShowsBucket() || m.Type == "fuse" }

// bucketName is a name in Google Cloud Storage, or the "_" that stands for all of a project's buckets.
var bucketName = regexp.MustCompile(`^(_|[a-z0-9][a-z0-9._-]+[a-z0-9])$`)

// Bucket returns the bucket of a mount that has the plain type "fuse" and a bucket's name as its source,
// as GKE's driver mounts gcsfuse, or "". The mount may show any folder of that bucket.
func (m Mount) Bucket() string {
	const cernVM = "cvmfs2" // the source of every mount of CernVM-FS
	if m.Type != "fuse" || m.Source == cernVM || m.namesBucketProgram() || !bucketName.MatchString(m.Source) {
		return ""
	}
	return m.Source
}

func (m Mount) namesBucketProgram() bool {
	for _, name := range []string{"s3fs", "rclone", "gcsfuse", "goofys", "geesefs", "blobfuse", "mountpoint-s3"} {
		if strings.HasPrefix(m.Type, "fuse."+name) || m.Type == "fuse" && strings.HasPrefix(m.Source, name) {
			return true
		}
	}
	return false
}

// Export returns the server and the folder on it, if the mount's source names them for all machines alike.
func (m Mount) Export() (server, folder string) {
	switch m.Type {
	case "nfs", "nfs4", "lustre", "ceph", "fuse.glusterfs":
		if cut := strings.Index(m.Source, ":/"); cut > 0 {
			server, folder = m.Source[:cut], m.Source[cut+1:]
		}
	case "cifs", "smb3":
		server, folder, _ = strings.Cut(strings.TrimLeft(m.Source, "/"), "/")
	}
	// A tunnel, such as the one that Amazon EFS uses for TLS, hides the server.
	if server = strings.ToLower(server); server == "" || server == "localhost" || net.ParseIP(strings.Trim(server, "[]")).IsLoopback() {
		return "", ""
	}
	return server, folder
}

// option returns the value of one of the file system's options, or "".
func (m Mount) option(name string) string {
	for option := range strings.SplitSeq(m.Options, ",") {
		if value, found := strings.CutPrefix(option, name+"="); found {
			return value
		}
	}
	return ""
}

// ReadOnly reports whether the file system cannot be written through any of its mounts.
func (m Mount) ReadOnly() bool { return m.Options == "ro" || strings.HasPrefix(m.Options, "ro,") }

// Mounts is the mount table, in the order of mounting.
type Mounts []Mount

// ReadMounts returns this process's mounts, or none if /proc cannot be read.
func ReadMounts() Mounts { return readMounts("/proc/self/mountinfo") }

func readMounts(path string) Mounts {
	text, _ := os.ReadFile(path)
	return parseMounts(string(text))
}

func parseMounts(text string) Mounts {
	lines, _ := mountinfo.GetMountsFromReader(strings.NewReader(text), nil) // the kernel writes no bad lines
	mounts := make(Mounts, len(lines))
	for i, l := range lines {
		mounts[i] = Mount{l.Mountpoint, l.Root, l.FSType, l.Source, l.VFSOptions, unix.Mkdev(uint32(l.Major), uint32(l.Minor))}
	}
	return mounts
}

// mountChanges holds the one descriptor on which the kernel signals changes to the mount table.
var mountChanges struct {
	sync.Mutex
	fd    *int
	count uint64
}

// MountChanges returns a number that has risen whenever anything has been mounted or unmounted
// since the last call. It costs one system call.
func MountChanges() uint64 {
	c := &mountChanges
	c.Lock()
	defer c.Unlock()
	if c.fd == nil {
		fd, _ := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0) // poll passes over -1
		c.fd = &fd
	}
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(*c.fd), Events: unix.POLLPRI}}, 0); ready > 0 {
		c.count++
	}
	return c.count
}

// Holding returns the mount that holds a path without links in it.
func (ms Mounts) Holding(path string) Mount {
	var found Mount
	for _, m := range ms {
		if Within(path, m.Point) && len(m.Point) >= len(found.Point) {
			found = m
		}
	}
	return found
}

// Within reports whether a clean path is the folder or lies below it.
func Within(path, folder string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(folder, "/"))
	return ok && (rest == "" || rest[0] == '/')
}
