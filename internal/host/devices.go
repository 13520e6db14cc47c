package host

import (
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func deviceName(device uint64) string {
	return fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
}

// OnBlockDevice reports whether the mount's source is a device, whose name says only in which order it was attached.
func (m Mount) OnBlockDevice() bool { return unix.Major(m.Device) != 0 }

// blockDevice returns the folder in /sys of the device that holds the file system, or "".
func (m Mount) blockDevice() string {
	device := m.Device
	if !m.OnBlockDevice() { // btrfs gives itself a number of its own
		var node unix.Stat_t
		if !strings.HasPrefix(m.Source, "/dev/") || unix.Stat(m.Source, &node) != nil || node.Mode&unix.S_IFMT != unix.S_IFBLK {
			return ""
		}
		device = node.Rdev
	}
	folder, _ := filepath.EvalSymlinks("/sys/dev/block/" + deviceName(device))
	return folder
}

// wholeDisk returns the folder in /sys of the disk that a partition is on. Any other device is its own.
func wholeDisk(device string) string {
	if attribute(device, "partition") != "" {
		return filepath.Dir(device)
	}
	return device
}

// loopImage returns the file behind a loop device, or "" if the device is another kind or the file has been deleted.
func loopImage(device string) string {
	if image := attribute(wholeDisk(device), "loop/backing_file"); !strings.HasSuffix(image, deleted) {
		return image
	}
	return ""
}

// deleted ends the path that /proc and /sys give for a file that has lost its name.
const deleted = " (deleted)"

// SameDisk reports whether two mounts keep their data on one device, also as partitions or as an image file on it.
func (ms Mounts) SameDisk(a, b Mount) bool {
	return a.Device == b.Device || ms.diskOf(a) == ms.diskOf(b)
}

func (ms Mounts) diskOf(m Mount) string {
	for range deepestStack {
		image := loopImage(m.blockDevice())
		if image == "" {
			break
		}
		m = ms.Holding(image)
	}
	if device := m.blockDevice(); device != "" {
		return wholeDisk(device)
	}
	return deviceName(m.Device)
}
