package host

import (
	"testing"
)

func TestCoresFollowTheTightestQuota(t *testing.T) {
	mounts := Mounts{{Point: "/v2", Root: "/", Type: "cgroup2"}, {Point: "/v1", Root: "/", Type: "cgroup", Options: "rw,cpu,cpuacct"}}
	for want, files := range map[float64]map[string]string{
		2.5: {"proc/1/cgroup": "0::/a/b\n", "v2/a/cpu.max": "250000 100000\n", "v2/a/b/cpu.max": "max 100000\n"},
		4:   {"proc/1/cgroup": "3:cpu,cpuacct:/a\n", "v1/a/cpu.cfs_quota_us": "400000\n", "v1/a/cpu.cfs_period_us": "100000\n"},
		16:  {"proc/1/cgroup": "3:cpu,cpuacct:/\n", "v1/cpu.cfs_quota_us": "-1\n", "v1/cpu.cfs_period_us": "100000\n"},
	} {
		if got := cores(fakeRoot(t, files), mounts, 16); got != want {
			t.Errorf("got %g cores, want %g", got, want)
		}
	}
}
