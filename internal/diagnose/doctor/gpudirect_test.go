package doctor

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
)

// A GPU beside one disk of a RAID under a switch, and a second GPU on the other socket.
func TestGPUDirectOnATwoSocketServer(t *testing.T) {
	root := t.TempDir()
	const port, near, far = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/", "0000:02:00.0/0000:03:00.0", "sys/devices/pci0000:80/0000:80:01.0/0000:81:00.0"
	const first, second = port + "0000:02:01.0/0000:04:00.0", "sys/devices/pci0000:00/0000:00:02.0/0000:05:00.0"
	files := map[string]string{
		first + "/numa_node": "0", first + "/nvme/nvme0/nvme0n1/nvme0n1p1/partition": "1", second + "/numa_node": "0", second + "/nvme/nvme1/dev": "",
		"sys/devices/virtual/nvme-subsystem/nvme-subsys1/nvme1n1/dev": "", "usr/local/cuda-12/lib64/libcufile.so.0": "",
	}
	for gpu, node := range map[string]string{port + near: "0", far: "1"} {
		for name, text := range map[string]string{"vendor": "0x10de", "class": "0x030200", "numa_node": node, "max_link_speed": "16.0 GT/s PCIe", "current_link_width": "16"} {
			files[gpu+"/"+name] = text + "\n"
		}
	}
	write := func(name, text string) {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700)
		_ = os.WriteFile(filepath.Join(root, name), []byte(text), 0o600)
	}
	for name, text := range files {
		write(name, text)
	}
	for link, target := range map[string]string{
		"sys/bus/pci/devices/0000:03:00.0": port + near, "sys/bus/pci/devices/0000:81:00.0": far, "sys/bus/pci/devices/0000:04:00.0": first,
		"sys/dev/block/9:0": "sys/devices/virtual/block/md0",
		"sys/devices/virtual/block/md0/slaves/nvme0n1p1":        first + "/nvme/nvme0/nvme0n1/nvme0n1p1",
		"sys/devices/virtual/block/md0/slaves/nvme1n1":          "sys/devices/virtual/nvme-subsystem/nvme-subsys1/nvme1n1",
		"sys/devices/virtual/nvme-subsystem/nvme-subsys1/nvme1": second + "/nvme/nvme1",
	} {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(root, link)), 0o700)
		_ = os.Symlink(filepath.Join(root, target), filepath.Join(root, link))
	}
	sys := host.Sysfs(root)
	places := map[string]place{"data": {"xfs", sys.Disks(unix.Mkdev(9, 0))}}
	g := assess(sys, places)
	var ways []string
	for _, p := range g.Paths {
		ways = append(ways, p.GPU+" "+p.Disk+" "+p.Through)
	}
	want := []string{"0000:03:00.0 nvme0n1 switch", "0000:81:00.0 nvme0n1 sockets", "0000:03:00.0 nvme1n1 host bridge", "0000:81:00.0 nvme1n1 sockets"}
	if !reflect.DeepEqual(ways, want) || sys.SlowestGPULink()/1e8 != 315 {
		t.Errorf("got %q at %d", ways, sys.SlowestGPULink())
	}
	if g.Ready || !reflect.DeepEqual(g.Missing, []string{"the nvidia-fs kernel module"}) {
		t.Errorf("missing: %q", g.Missing)
	}
	write("sys/module/nvidia_fs/version", "2.24.3\n")
	if g = assess(sys, places); !g.Ready || g.Driver != "2.24.3" {
		t.Errorf("got %+v", g)
	}
}
