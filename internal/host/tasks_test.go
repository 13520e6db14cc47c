package host

import (
	"strings"
	"testing"
)

func TestSpareTasksAreUnderTheTightestLimit(t *testing.T) {
	mounts := Mounts{{Point: "/v2", Root: "/", Type: "cgroup2"}, {Point: "/v1", Root: "/", Type: "cgroup", Options: "rw,pids"}}
	stat := "1 (job) S" + strings.Repeat(" 0", 16) + " 7" + strings.Repeat(" 0", 32) + "\n" // 7 threads
	for name, c := range map[string]struct {
		files     map[string]string
		userLimit int64
		want      int
	}{
		"no limit": {nil, Unlimited, Unlimited},
		"v2, where an ancestor is fuller": {map[string]string{
			"proc/1/cgroup": "0::/a/b\n", "v2/a/pids.max": "500\n", "v2/a/pids.current": "450\n", "v2/a/b/pids.max": "100\n", "v2/a/b/pids.current": "10\n",
		}, Unlimited, 50},
		"v1, over its limit": {map[string]string{"proc/1/cgroup": "5:pids:/\n", "v1/pids.max": "4\n", "v1/pids.current": "9\n"}, Unlimited, 0},
		"a user's limit, which others' tasks do not count against": {map[string]string{
			"proc/1/cgroup": "0::/\n", "v2/pids.max": "max\n",
			"proc/1/status": "Uid:\t1000\t1000\t1000\t1000\n", "proc/1/stat": stat, "proc/2/status": "Uid:\t0\t0\t0\t0\n", "proc/2/stat": stat,
		}, 100, 93},
	} {
		if got := spareTasks(fakeRoot(t, c.files), mounts, 1000, c.userLimit); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestTheEngineTakesAQuarterOfTheSpareTasks(t *testing.T) {
	for spare, want := range map[int][2]int{Unlimited: {64, 256}, 4096: {64, 256}, 1024: {32, 179}, 88: {2, 16}, 0: {2, 2}} {
		if procs, requests := ShareTasks(spare, 64, 256); [2]int{procs, requests} != want {
			t.Errorf("of %d: got %d and %d, want %v", spare, procs, requests, want)
		}
	}
	if procs, requests := ShareTasks(0, 1, 1); procs != 1 || requests != 1 {
		t.Errorf("got %d and %d, which is more than was wanted", procs, requests)
	}
}
