package host

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Readahead returns the kernel's readahead window for the mount in bytes, or 0 if it does not say.
func (m Mount) Readahead() int64 {
	device := fmt.Sprintf("%d:%d", unix.Major(m.Device), unix.Minor(m.Device))
	// The second is for a partition, which has its disk's.
	for _, folder := range []string{"/sys/class/bdi/" + device, "/sys/dev/block/" + device + "/../bdi"} {
		text, _ := os.ReadFile(folder + "/read_ahead_kb") // what cannot be read is no number
		if kilobytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32); err == nil {
			return max(kilobytes, 0) << 10
		}
	}
	return 0
}
