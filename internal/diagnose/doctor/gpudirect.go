package doctor

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gofetch/internal/host"
)

// GPUDirect says whether a GPU could read the disks by DMA. Without it cuFile falls back, silently, to a read and a copy.
type GPUDirect struct {
	Ready   bool          `json:"ready"`
	Missing []string      `json:"missing"`
	Driver  string        `json:"nvidia_fs"` // the kernel module's version
	Library string        `json:"libcufile"`
	GPUs    []host.Device `json:"gpus"`
	Paths   []Path        `json:"paths"`
}

// Path is the way between one GPU and one disk.
type Path struct {
	GPU     string   `json:"gpu"`
	Disk    string   `json:"disk"`
	Holds   string   `json:"holds"` // data or cache
	Through string   `json:"through"`
	Route   []string `json:"disk_route"`
}

// place is a folder's file system and the disks behind it.
type place struct {
	kind  string
	disks []host.Device
}

func gpuDirect(sys host.Sysfs, folders map[string]string) GPUDirect {
	places := map[string]place{}
	for role, folder := range folders {
		var facts unix.Stat_t
		if resolved, err := filepath.EvalSymlinks(folder); err == nil && folder != "" && unix.Stat(resolved, &facts) == nil {
			mount, device := host.ReadMounts().Holding(resolved), facts.Dev
			if unix.Stat(mount.Source, &facts) == nil && facts.Mode&unix.S_IFMT == unix.S_IFBLK {
				device = facts.Rdev // Btrfs gives files a number of its own
			}
			places[role] = place{mount.Type, sys.Disks(device)}
		}
	}
	return assess(sys, places)
}

func assess(sys host.Sysfs, places map[string]place) GPUDirect {
	g := GPUDirect{Missing: []string{}, GPUs: append([]host.Device{}, sys.GPUs()...), Paths: []Path{}, Library: findCuFile(string(sys))}
	g.Driver, _, _ = strings.Cut(cmp.Or(sys.Text("sys/module/nvidia_fs/version"), sys.Text("proc/driver/nvidia-fs/version")), "\n")
	capable := false
	for _, role := range slices.Backward(slices.Sorted(maps.Keys(places))) {
		p := places[role]
		capable = capable || slices.Contains([]string{"nfs", "nfs4", "lustre", "gpfs", "beegfs", "wekafs"}, p.kind)
		for _, disk := range p.disks {
			capable = capable || strings.HasPrefix(disk.Name, "nvme") && (p.kind == "ext4" || p.kind == "xfs")
			for _, gpu := range g.GPUs {
				g.Paths = append(g.Paths, Path{gpu.Name, disk.Name, role, host.Path(gpu, disk), disk.Route})
			}
		}
	}
	for what, missing := range map[string]bool{
		"an NVIDIA GPU": len(g.GPUs) == 0, "the nvidia-fs kernel module": g.Driver == "", "libcufile": g.Library == "",
		"data or cache on ext4 or XFS over NVMe, or on an RDMA file system": !capable,
	} {
		if missing {
			g.Missing = append(g.Missing, what)
		}
	}
	slices.Sort(g.Missing)
	g.Ready = len(g.Missing) == 0
	return g
}

func findCuFile(root string) string {
	folders := append(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), "/usr/local/cuda*/lib64", "/usr/lib/*-linux-gnu", "/usr/lib64")
	for _, variable := range []string{"CUDA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"} {
		if prefix := os.Getenv(variable); prefix != "" {
			folders = append(folders, prefix+"/lib*", prefix+"/lib/python3*/site-packages/nvidia/cu*/lib")
		}
	}
	for _, folder := range folders {
		if found, _ := filepath.Glob(filepath.Join(root, folder, "libcufile.so*")); len(found) > 0 { // a bad pattern finds nothing
			return found[0]
		}
	}
	return ""
}
