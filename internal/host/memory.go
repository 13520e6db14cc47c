package host

import "github.com/prometheus/procfs"

// Gauge measures how much memory can hold cached files without pressing on the job.
type Gauge struct {
	proc   procfs.FS
	groups []cgroup
}

// NewGauge finds this process's memory cgroup and its ancestors.
func NewGauge() *Gauge { return newGauge("/", ReadMounts()) }

func newGauge(root string, mounts Mounts) *Gauge {
	return &Gauge{procAt(root), cgroups(root, mounts, "memory")}
}

// Spare returns the bytes that are left for cached files under the tightest limit, less a margin
// for the job to grow into. Cached files do not count against it, so it is steady as they come and go.
func (g *Gauge) Spare() int64 {
	machine, err := g.proc.Meminfo()
	if err != nil || machine.MemAvailableBytes == nil {
		return 0
	}
	spare := int64(*machine.MemAvailableBytes) / 5 * 4
	for _, group := range g.groups {
		limit, used := group.memoryLimit()
		if limit > 0 {
			spare = min(spare, limit-used-max(limit/16, 32<<20))
		}
	}
	return max(spare, 0)
}

func (g cgroup) memoryLimit() (limit, used int64) {
	const unlimited = 1 << 60
	names := []string{"memory.limit_in_bytes"}
	if g.v2 {
		names = []string{"memory.max", "memory.high"}
	}
	limit = unlimited
	for _, name := range names {
		if n, ok := g.number(name); ok {
			limit = min(limit, n)
		}
	}
	if limit == unlimited {
		return 0, 0
	}
	stat := g.table("memory.stat")
	if g.v2 {
		return limit, stat["anon"] + max(stat["shmem"], stat["file_mapped"]) + stat["kernel_stack"] + stat["pagetables"] + stat["slab_unreclaimable"]
	}
	return limit, stat["total_rss"] + max(stat["total_shmem"], stat["total_mapped_file"])
}
