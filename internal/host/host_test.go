package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

const mountTable = `20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 0:40 /export /home rw shared:1 - nfs4 files:/export rw,vers=4.2
22 20 0:41 / /mnt/my\040bucket rw - fuse.rclone s3:bucket rw
23 20 0:42 / /tmp rw - tmpfs tmpfs rw
24 20 0:43 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw
25 24 0:44 /docker/x /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
26 20 0:45 / /tmp rw - overlay overlay rw
`

func TestMountsAreFoundAndJudged(t *testing.T) {
	mounts := parseMounts(mountTable)
	for path, want := range map[string]Kind{
		"/homework/a": Disk, "/home": Remote, "/home/a/b": Remote, "/mnt/my bucket/k": Remote,
		"/tmp/x": Unknown, // the later of two mounts at one point hides the earlier
	} {
		if got := mounts.Holding(path); got.Kind() != want {
			t.Errorf("%s is on %+v, of kind %d; want %d", path, got, got.Kind(), want)
		}
	}
}

func FuzzParseMounts(f *testing.F) {
	f.Add(mountTable)
	f.Fuzz(func(t *testing.T, text string) {
		if m := parseMounts(text).Holding("/a/b"); m.Point != "" && !Within("/a/b", m.Point) {
			t.Fatalf("%+v does not hold /a/b", m)
		}
	})
}

func TestTheDefaultCacheIsOnALocalDisk(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	var mounts Mounts
	var candidates []string
	for _, kind := range []string{"nfs4", "tmpfs", "xfs"} {
		point := filepath.Join(root, kind)
		if err := os.Mkdir(point, 0o700); err != nil {
			t.Fatal(err)
		}
		mounts, candidates = append(mounts, Mount{Point: point, Type: kind}), append(candidates, filepath.Join(point, "a", "gofetch"))
	}
	if got, err := firstLocal(candidates, mounts); got != candidates[2] {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := firstLocal(candidates[:2], mounts); err == nil {
		t.Errorf("got %q, though none is on a disk", got)
	}
}

// fakeRoot writes the files of a machine that has 10,000 MB available, and on which this process is number 1.
func fakeRoot(t *testing.T, files map[string]string) string {
	tree := fstest.MapFS{
		"proc/meminfo": {Data: []byte("MemTotal: 99999999 kB\nMemAvailable: 10240000 kB\n")},
		"proc/self":    {Data: []byte("1"), Mode: os.ModeSymlink},
	}
	for path, text := range files {
		tree[path] = &fstest.MapFile{Data: []byte(text)}
	}
	root := t.TempDir()
	if err := os.CopyFS(root, tree); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestSpareMemoryIsUnderTheTightestLimit(t *testing.T) {
	const mb = 1 << 20
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no cgroup": {want: 8000 * mb},
		"v2, where an ancestor is tighter": {map[string]string{
			"proc/1/cgroup":                     "0::/job/step\n",
			"sys/fs/cgroup/job/step/memory.max": "max\n",
			"sys/fs/cgroup/job/memory.max":      "4294967296\n",
			"sys/fs/cgroup/job/memory.high":     "1073741824\n",
			"sys/fs/cgroup/job/memory.stat":     "anon 209715200\nfile 800000000\nshmem 104857600\n",
		}, (1024 - 300 - 64) * mb},
		"v1, in a container that sees only its own group": {map[string]string{
			"proc/1/cgroup": "4:cpu,memory:/docker/x\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "1073741824\n",
			"sys/fs/cgroup/memory/memory.stat":           "total_cache 900000000\ntotal_rss 524288000\n",
		}, (1024 - 500 - 64) * mb},
		"v1, unlimited": {map[string]string{
			"proc/1/cgroup": "4:memory:/docker/x\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
		}, 8000 * mb},
		"the job has it all": {map[string]string{
			"proc/1/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "1000000", "sys/fs/cgroup/memory.stat": "anon 999999\n",
		}, 0},
	} {
		if got := newGauge(fakeRoot(t, c.files), parseMounts(mountTable)).Spare(); got != c.want {
			t.Errorf("%s: got %d MB, want %d", name, got/mb, c.want/mb)
		}
	}
}

func TestOnlyTheEngineGetsLaxTimers(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	childs := func() string {
		text, _ := exec.CommandContext(t.Context(), "cat", "/proc/self/timerslack_ns").Output()
		return strings.TrimSpace(string(text))
	}
	before, engines := childs(), ""
	WithLaxTimers(func() { engines = childs() })
	if jobs := childs(); engines != "1000000" || jobs != before {
		t.Errorf("the engine has %s, and the job %s where it had %s", engines, jobs, before)
	}
}
