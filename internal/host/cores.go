package host

import (
	"runtime"
	"strconv"
	"strings"
)

// Cores is how many cores this process may use: those that it may run on, or its cgroups' quota if that is less.
func Cores() float64 { return cores("/", ReadMounts(), runtime.NumCPU()) }

func cores(root string, mounts Mounts, allowed int) float64 {
	least := float64(allowed)
	for _, group := range cgroups(root, mounts, "cpu") {
		names := []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}
		if group.v2 {
			names = []string{"cpu.max"}
		}
		var fields []string
		for _, name := range names {
			fields = append(fields, strings.Fields(attribute(group.folder, name))...)
		}
		if len(fields) == 2 {
			quota, _ := strconv.ParseFloat(fields[0], 64) // "max" reads as 0
			if period, _ := strconv.ParseFloat(fields[1], 64); quota > 0 && period > 0 {
				least = min(least, quota/period)
			}
		}
	}
	return least
}
