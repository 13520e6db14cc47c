package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Sysfs is the folder that holds sys and proc: "/", except in tests.
type Sysfs string

// Device is a GPU or a disk.
type Device struct {
	Name string `json:"name"`
	// Route is its host bridge and then each PCI address down to its own. It is empty for a disk that is not on PCI.
	Route []string `json:"route"`
	Node  int      `json:"numa_node"` // -1 if unknown
	// Rate is its link's most bytes a second, or 0.
	Rate int64 `json:"link_rate"`
}

var pciPart = regexp.MustCompile(`^(pci[0-9a-f]{4,}:[0-9a-f]{2}|[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)

// Text is the content of a small file below the root, or empty.
func (s Sysfs) Text(name string) string { return attribute(string(s), name) }

func attribute(folder, name string) string {
	if folder == "" {
		return ""
	}
	text, _ := os.ReadFile(filepath.Join(folder, name)) // a missing file says nothing
	return strings.TrimSpace(string(text))
}

func entriesOf(name string) (folders []string) {
	entries, _ := os.ReadDir(name) // a missing folder has none
	for _, entry := range entries {
		folders = append(folders, filepath.Join(name, entry.Name()))
	}
	return folders
}

func deviceAt(name, folder string) Device {
	d, own := Device{Name: name, Route: []string{}, Node: -1}, ""
	folder, _ = filepath.EvalSymlinks(folder) // a broken link has no route
	for ; len(folder) > 1; folder = filepath.Dir(folder) {
		if pciPart.MatchString(filepath.Base(folder)) {
			if d.Route = slices.Insert(d.Route, 0, filepath.Base(folder)); own == "" {
				own = folder
			}
		}
	}
	if own == "" {
		return d
	}
	if node, err := strconv.Atoi(attribute(own, "numa_node")); err == nil {
		d.Node = node
	}
	// An idle GPU slows its link down, so the most speed is the one that a copy meets.
	speed, _, _ := strings.Cut(attribute(own, "max_link_speed"), " ")
	transfers, _ := strconv.ParseFloat(speed, 64) // "Unknown" reads as 0
	lanes, _ := strconv.ParseFloat(attribute(own, "current_link_width"), 64)
	encoding := 128.0 / 130
	if transfers < 8 {
		encoding = 0.8
	}
	d.Rate = int64(transfers * 1e9 * encoding * lanes / 8)
	return d
}

// GPUs lists NVIDIA's display and 3D controllers.
func (s Sysfs) GPUs() (gpus []Device) {
	for _, folder := range entriesOf(filepath.Join(string(s), "sys/bus/pci/devices")) {
		if attribute(folder, "vendor") == "0x10de" && strings.HasPrefix(attribute(folder, "class"), "0x03") {
			gpus = append(gpus, deviceAt(filepath.Base(folder), folder))
		}
	}
	return gpus
}

// SlowestGPULink is in bytes a second, and 0 if no GPU's is known.
func (s Sysfs) SlowestGPULink() (rate int64) {
	for _, gpu := range s.GPUs() {
		if gpu.Rate > 0 && (rate == 0 || gpu.Rate < rate) {
			rate = gpu.Rate
		}
	}
	return rate
}

// Disks lists the disks behind a block device's number, through partitions, RAID, LVM and NVMe multipath.
func (s Sysfs) Disks(device uint64) []Device {
	disks := disksBehind(filepath.Join(string(s), fmt.Sprintf("sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device))), 8)
	slices.SortFunc(disks, func(a, b Device) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(disks, func(a, b Device) bool { return a.Name == b.Name })
}

func disksBehind(link string, depth int) (disks []Device) {
	folder, err := filepath.EvalSymlinks(link)
	if err != nil || depth == 0 {
		return nil
	}
	if attribute(folder, "partition") != "" {
		folder = filepath.Dir(folder)
	}
	for _, part := range entriesOf(filepath.Join(folder, "slaves")) {
		disks = append(disks, disksBehind(part, depth-1)...)
	}
	if len(disks) > 0 {
		return disks
	}
	name := filepath.Base(folder)
	if strings.Contains(folder, "/nvme-subsystem/") { // the controllers are its siblings
		for _, sibling := range entriesOf(filepath.Dir(folder)) {
			if d := deviceAt(name, sibling); len(d.Route) > 0 {
				return []Device{d}
			}
		}
	}
	return []Device{deviceAt(name, folder)}
}

// Path says what lies between two devices, nearest first: "switch", "host bridge", "processor", "sockets" or "unknown".
func Path(a, b Device) string {
	shared := 0
	for shared < min(len(a.Route), len(b.Route)) && a.Route[shared] == b.Route[shared] {
		shared++
	}
	switch {
	case len(a.Route) == 0 || len(b.Route) == 0:
		return "unknown"
	case shared > 1: // below one root port there is only a switch to branch at
		return "switch"
	case shared == 1:
		return "host bridge"
	case a.Node != b.Node && min(a.Node, b.Node) >= 0:
		return "sockets"
	}
	return "processor"
}
