package host

import (
	"math"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Unlimited is what SpareTasks returns where nothing limits them.
const Unlimited = math.MaxInt32

// SpareTasks returns how many more threads and processes may be started, by this process and the
// others that share its limits: those of its pids cgroups, and the user's RLIMIT_NPROC.
func SpareTasks() int {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	if os.Getuid() != 0 || inUserNamespace() { // the limit does not bind the machine's root
		_ = unix.Getrlimit(unix.RLIMIT_NPROC, &limit) // cannot fail for this resource
	}
	return spareTasks("/", ReadMounts(), os.Getuid(), int64(min(limit.Cur, Unlimited)))
}

func inUserNamespace() bool {
	const initial = 0xeffffffd // the kernel gives the first user namespace this inode
	var namespace unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &namespace) == nil && namespace.Ino != initial
}

func spareTasks(root string, mounts Mounts, user int, userLimit int64) int {
	// Counting a user's tasks reads all of /proc, which a limit as high as the usual defaults is not worth.
	const worthCounting = 1 << 15
	spare := userLimit
	if userLimit < worthCounting {
		spare -= tasksOf(root, user)
	}
	for _, group := range cgroups(root, mounts, "pids") {
		if limit, ok := group.number("pids.max"); ok {
			used, _ := group.number("pids.current")
			spare = min(spare, limit-used)
		}
	}
	return int(max(spare, 0))
}

func tasksOf(root string, user int) (tasks int64) {
	processes, _ := procAt(root).AllProcs() // what cannot be seen cannot be counted
	for _, process := range processes {
		if status, err := process.NewStatus(); err == nil && status.UIDs[0] == uint64(user) {
			stat, _ := process.Stat() // one that has ended has no threads
			tasks += int64(stat.NumThreads)
		}
	}
	return tasks
}

// ShareTasks divides a quarter of the spare tasks between threads that run Go code and requests in
// flight, each of which blocks a thread. The rest is the job's, which has yet to start its workers.
// Neither result is more than was wanted.
func ShareTasks(spare, wantedProcs, wantedRequests int) (procs, requests int) {
	share := spare / 4
	procs = min(wantedProcs, max(share/8, 2))
	// A quarter as many again may be blocked on the cache's disk.
	return procs, min(wantedRequests, max((share-procs)*4/5, 2))
}

// Go takes a processor from a thread that is blocked on a source only once its monitor has noticed, and while it finds any to take,
// the monitor wakes every 20 µs. With the hand-overs, that costs a quarter of the engine's time. So the engine has processors
// to spare, whatever the cores, and lets the kernel put its timers off.
const leastProcs, timerSlack = 16, time.Millisecond

// WithLaxTimers calls a function that starts an engine. The monitor's thread can only inherit its slack. The caller must be locked to its thread.
func WithLaxTimers(start func()) {
	if own, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil && unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(max(int(timerSlack), own)), 0, 0, 0) == nil {
		defer unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(own), 0, 0, 0) //nolint:errcheck // it has just been allowed
	}
	start()
}

// FitThreads keeps this process within its share of the spare tasks, and returns how many requests it may have in flight.
func FitThreads(wantedRequests int) int {
	procs, requests := ShareTasks(SpareTasks(), max(runtime.GOMAXPROCS(0), leastProcs), wantedRequests)
	if procs != runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(procs)
	}
	return requests
}
