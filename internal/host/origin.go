package host

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Origin tells apart the things that may be mounted at one path in turn: two images, folders or
// buckets have different origins, and one that is mounted again has its old one if that can be seen.
type Origin struct {
	basis basis
	// id is a hash of all that is known of what is mounted.
	id uint64
	// folders is a hash of the local folders that a FUSE server shows, or 0. It leaves out the server's options.
	folders uint64
	// fuse and bucket say how far a file's change time can be believed.
	fuse, bucket bool
}

// basis is what an origin was worked out from.
type basis uint8

const (
	thisMounting basis = iota // nothing that outlasts the mounting
	export                    // the server and folder that the mount table names
	imageFile                 // the file behind a loop device
	commandLine               // the FUSE server's arguments, and the files that they name
)

// deepestStack bounds how many mounts on top of each other are followed.
const deepestStack = 4

// Stamps are the attributes by which a file may be told from one of another origin.
type Stamps struct {
	Inode             uint64
	Modified, Changed int64
}

// ownStamps reports whether a file's change time came from a file system's own clock, to below
// the second. No tool can copy such a time. Images keep whole seconds, and buckets make the time up.
func (o Origin) ownStamps(s Stamps) bool {
	return s.Changed%1e9 != 0 && !o.bucket && (!o.fuse || o.folders != 0 || s.Changed != s.Modified)
}

// Tag returns a number that differs between two origins' files of equal path, size and times.
func (o Origin) Tag(s Stamps) uint64 {
	switch {
	case o.ownStamps(s) && o.folders != 0:
		return o.folders
	case o.ownStamps(s) && o.basis == thisMounting:
		return s.Inode
	}
	return o.id
}

// Evident reports whether the mount table's line and a file's size and times identify the file even without its Tag.
func (o Origin) Evident(s Stamps) bool { return o.basis == export || o.ownStamps(s) }

// origins remembers each mounting's origin, so that it stays the same while the mounting lasts.
var origins sync.Map // of func() Origin, by mounting

// Origin works out what is mounted. The first call for a FUSE mount searches /proc for its server.
func (ms Mounts) Origin(m Mount) Origin { return ms.origin(m, 0) }

func (ms Mounts) origin(m Mount, depth int) Origin {
	type key struct {
		mounting string
		depth    int // keeps mounts that name each other's files from waiting for each other
	}
	mounting := m.mounting()
	find, _ := origins.LoadOrStore(key{mounting, depth}, sync.OnceValue(func() Origin {
		o := Origin{fuse: m.IsFUSE(), bucket: m.MayShowBucket()}
		var about string
		if depth < deepestStack {
			o.basis, about, o.folders = ms.describe(m, depth+1)
		}
		if o.basis == thisMounting {
			about = mounting
		}
		o.id = hash(about)
		return o
	}))
	return find.(func() Origin)()
}

func (ms Mounts) describe(m Mount, depth int) (_ basis, about string, folders uint64) {
	if server, _ := m.Export(); server != "" {
		volumes, _ := os.ReadFile("/proc/fs/nfsfs/volumes") // absent without NFS
		return export, m.Source + "\x00" + nfsVolume(string(volumes), m.Device), 0
	}
	// The times of an image that can be written change under the mount.
	if device := m.blockDevice(); m.ReadOnly() && loopImage(device) != "" {
		image := loopImage(device)
		if about, ok := ms.identify(image, image, depth); ok {
			return imageFile, about + "\x00" + attribute(wholeDisk(device), "loop/offset") + "\x00" + attribute(device, "start"), 0
		}
	}
	if m.IsFUSE() && !m.OnBlockDevice() {
		if about, folders, ok := ms.describeServer(m, depth); ok {
			return commandLine, m.Type + "\x00" + m.Source + "\x00" + about, folders
		}
	}
	return thisMounting, "", 0
}

// nfsVolume returns the server's own number for an exported file system, from the text of /proc/fs/nfsfs/volumes.
func nfsVolume(volumes string, device uint64) string {
	for line := range strings.Lines(volumes) {
		if columns := strings.Fields(line); len(columns) >= 5 && columns[3] == deviceName(device) {
			return columns[4]
		}
	}
	return ""
}

// identify describes a file or folder that a mount is made from. It is reached through one path, and has the other as its name.
func (ms Mounts) identify(reach, name string, depth int) (about string, ok bool) {
	x, err := Statx(unix.AT_FDCWD, reach, 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME)
	if err != nil {
		return "", false
	}
	stamps, size := Stamps{x.Ino, Nanoseconds(x.Mtime), Nanoseconds(x.Ctime)}, x.Size
	if x.Mode&unix.S_IFMT == unix.S_IFDIR { // stays the same folder as files come and go
		stamps, size = Stamps{Inode: x.Ino, Changed: Nanoseconds(x.Btime)}, 0
	}
	holder := ms.Holding(name)
	inside := filepath.Join(holder.Root, strings.TrimPrefix(name, holder.Point))
	return fmt.Sprintf("%q %d %d %d %d", inside, ms.origin(holder, depth).Tag(stamps), size, stamps.Modified, stamps.Changed), true
}

var (
	thisProcess = rand.Text()
	bootID      = sync.OnceValue(func() string { return attribute("/proc/sys/kernel/random", "boot_id") })
)

// BootID differs each time that the machine starts. It is empty if it cannot be read.
func BootID() string { return bootID() }

// mounting returns a name that no other mounting of anything has had. The numbers in the mount table
// would not do, since the next mount gets them again. Those of /sys's entries are not reused, and
// are the same in every container that is given the mount.
func (m Mount) mounting() string {
	entry := "/sys/class/bdi/" + deviceName(m.Device)
	if device := m.blockDevice(); device != "" {
		entry = "/sys/fs/" + m.Type + "/" + filepath.Base(device)
	}
	var made unix.Stat_t
	if BootID() != "" && unix.Stat(entry, &made) == nil {
		return fmt.Sprint(BootID(), " entry ", entry, " ", made.Ino)
	}
	x, err := Statx(unix.AT_FDCWD, m.Point, unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID_UNIQUE)
	if BootID() != "" && err == nil && x.Mask&unix.STATX_MNT_ID_UNIQUE != 0 {
		return fmt.Sprint(BootID(), " mount ", x.Mnt_id, m)
	}
	return fmt.Sprint(thisProcess, m, attribute(wholeDisk(m.blockDevice()), "diskseq"))
}

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.LittleEndian.Uint64(sum[:])
}
