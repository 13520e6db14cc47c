// Package atomicfile writes files so that a failure or a kill leaves the earlier one as it was.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Write gives a file what fill writes. A link, a pipe, a device, or a file that cannot be replaced is written in
// place, once all of it has been made.
func Write(path string, fill func(io.Writer) error) error {
	old, err := os.Lstat(path)
	inPlace := err == nil && !old.Mode().IsRegular()
	var draft *os.File
	if !inPlace {
		name := filepath.Join(filepath.Dir(path), ".gofetch-"+rand.Text()[:10]+".partial")
		draft, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
		inPlace = errors.Is(err, fs.ErrPermission)
	}
	if inPlace {
		draft, err = os.CreateTemp("", "gofetch-*.partial")
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: path, Err: errors.Unwrap(err)}
	}
	defer os.Remove(draft.Name())
	if old != nil && !inPlace {
		_ = draft.Chmod(old.Mode().Perm()) // some mounts have no modes
	}
	if err := errors.Join(fill(draft), draft.Close()); err != nil {
		return err
	}
	if !inPlace && os.Rename(draft.Name(), path) == nil { // it fails for a file that is mounted into a container
		return nil
	}
	return pour(draft.Name(), path)
}

func pour(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := InPlace(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// InPlace opens a file to be written from its start. A log that standard output or error goes to is
// continued instead: opening /dev/stdout anew would empty it of all that the job has printed.
func InPlace(path string) (*os.File, error) {
	if target, err := os.Stat(path); err == nil && target.Mode().IsRegular() {
		for _, stream := range []*os.File{os.Stdout, os.Stderr} {
			if facts, err := stream.Stat(); err == nil && os.SameFile(facts, target) {
				fd, err := unix.FcntlInt(stream.Fd(), unix.F_DUPFD_CLOEXEC, 0)
				if err != nil {
					return nil, &os.PathError{Op: "open", Path: path, Err: err}
				}
				return os.NewFile(uintptr(fd), path), nil
			}
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
}
