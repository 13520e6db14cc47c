package source

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// SlowReopen is the time past which opening and reading a file again is not served by this machine.
const SlowReopen = 300 * time.Microsecond

// SlowToReopen reports whether even a file that has just been read is slow to open and read again,
// which warming cannot cure. It tells remote from local where the type of mount does not.
func SlowToReopen(path string) (bool, error) {
	best := time.Hour
	for range 4 {
		began := time.Now()
		fd, err := Open(path)
		if err != nil {
			return false, err
		}
		_, err = unix.Pread(fd, make([]byte, 1), 0)
		_ = unix.Close(fd)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return false, &os.PathError{Op: "read", Path: path, Err: err}
		}
		best = min(best, time.Since(began))
	}
	return best > SlowReopen, nil
}
