// Package source reads the data where it lives, within limits that protect a shared server.
//
// A kind of source is a Backend: Mounts here, and buckets in package s3. Limited, Retrying and the
// shared store wrap one. Package sourcetest has the contract that all of them pass.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
)

var (
	// ErrChanging means that the source changed during a read, or so recently that it may still be changing.
	ErrChanging = errors.New("the file is still being written")
	// ErrUnavailable means that the source as a whole failed, rather than refused one file.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrBusy is an ErrUnavailable that may pass: the source throttled, timed out or broke off.
	ErrBusy = fmt.Errorf("%w for now", ErrUnavailable)
)

// Backend is a kind of source. A name is an absolute path, or a URL. It is safe for concurrent use.
type Backend interface {
	// Stat describes a file, following links. Where fresh is not nil and says so, no cached attributes are used.
	Stat(ctx context.Context, name string, fresh func(Place) bool) (File, error)
	// Open returns a handle on the version of a file that Stat or List described. The handle serves one lane,
	// and the File must not change while it is open.
	Open(ctx context.Context, file *File) (Reader, error)
	// List visits a folder's entries in their stored order until visit returns false. Unless after is empty, it
	// starts behind the entry of that name. A source without real folders gives all files below, by names with slashes.
	List(ctx context.Context, folder, after string, visit func(Entry) bool) error
}

// Reader is one handle on a file. It is not safe for concurrent use, and should be read in order.
type Reader interface {
	Range(ctx context.Context, offset, length int64) (io.ReadCloser, error)
	// Piece reads a part and nothing beyond it, and fails if the bytes may not be of the file's version.
	Piece(ctx context.Context, into []byte, offset int64) error
	// Lanes says how the file is best read in parallel.
	Lanes() Lanes
	// Finish closes the handle, and fails if the bytes may not all be of the file's version.
	Finish() error
}

// Relay is a Reader that takes what it can from a nearer tier.
type Relay interface {
	// Relayed returns how many bytes have come from that tier.
	Relayed() int64
}

// Entry is a name in a folder.
type Entry struct {
	Name string
	Type fs.FileMode // 0 for a regular file
	// File is nil unless the listing says all that Stat would.
	File *File
}

// StableAfter covers coarse time stamps: within it a file can change again and look the same.
const StableAfter = 2 * time.Second

// File is a file as it has just been seen. An object in a bucket has its URL for Path, Real and Name.
type File struct {
	Path string
	Place
	Stat        protocol.Stat
	ThroughLink bool
	// FolderTrips is how many of the folders above it took a round trip to look up, for this check.
	FolderTrips int32
	// ETag and ObjectVersion identify the contents of an object in a bucket.
	ETag          string
	ObjectVersion uint64
	// Direct is the object that a file in a mounted bucket shows, if the store has been asked.
	Direct *File

	// The rest is for an object that the job reads with its own client, which has its name on the board for a Path.
	// The file may be a range of it, at Offset. Header is the whole object's, and Body may have come with it.
	Offset, WholeSize int64
	Header            string
	Body              *Kept
}

// Object describes an object in a bucket.
func Object(url string, size, modified int64, etag string, version uint64) File {
	return File{
		Path: url, Place: Place{Real: url, Name: url}, ETag: etag, ObjectVersion: version,
		Stat: protocol.Stat{Mode: unix.S_IFREG, Size: size, Modified: modified},
	}
}

// IsURL reports whether a name is an object's, and not an absolute path.
func IsURL(name string) bool { return name != "" && name[0] != '/' }

// IsObject reports whether the file is in a bucket, and on no mount.
func (f *File) IsObject() bool { return IsURL(f.Path) || protocol.IsObject(f.Path) }

// Regular reports whether the path leads to an ordinary file.
func (f *File) Regular() bool { return f.Stat.Mode&unix.S_IFMT == unix.S_IFREG }

// Folder reports whether the path leads to a directory.
func (f *File) Folder() bool { return f.Stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// Stable reports whether the file was last written long enough ago to be copied. An object is never seen half written.
func (f *File) Stable() bool {
	return f.IsObject() || time.Since(time.Unix(0, f.Stat.Modified)).Abs() >= StableAfter
}

// Version returns the number under which the cache keeps the file's present contents. Untagged, unless 0,
// is the number without the mount's origin, as earlier releases stored it, where that cannot be another origin's.
func (f *File) Version() (current, untagged uint64) {
	if f.IsObject() {
		return f.ObjectVersion, 0
	}
	return f.versions()
}
