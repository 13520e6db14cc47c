package source

import (
	"crypto/sha256"
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
	"gofetch/internal/protocol"
)

func stat(fd int, path string, flags, fields int) (protocol.Stat, error) {
	x, err := host.Statx(fd, path, flags, fields)
	if err != nil {
		return protocol.Stat{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return protocol.Stat{
		Device: unix.Mkdev(x.Dev_major, x.Dev_minor), Inode: x.Ino, Size: int64(x.Size), Blocks: int64(x.Blocks),
		Accessed: host.Nanoseconds(x.Atime), Modified: host.Nanoseconds(x.Mtime), Changed: host.Nanoseconds(x.Ctime),
		Mode: uint32(x.Mode), User: x.Uid, Group: x.Gid, Links: x.Nlink, BlockSize: x.Blksize,
	}, nil
}

// version leaves out the inode, which many mounts number afresh each time. Its hash is stored in the cache.
func version(f *protocol.Stat) uint64 {
	text := make([]byte, 0, 32)
	for _, n := range []int64{f.Size, f.Modified, f.Changed, int64(f.Mode)} {
		text = binary.LittleEndian.AppendUint64(text, uint64(n))
	}
	sum := sha256.Sum256(text)
	return binary.LittleEndian.Uint64(sum[:])
}

// versions is Version for a file on a mount.
func (f *File) versions() (tagged, untagged uint64) {
	stamps := host.Stamps{Inode: f.Stat.Inode, Modified: f.Stat.Modified, Changed: f.Stat.Changed}
	plain := version(&f.Stat)
	if f.Origin.Evident(stamps) {
		untagged = plain
	}
	return plain ^ f.Origin.Tag(stamps), untagged
}
