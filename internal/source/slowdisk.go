package source

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Speed is how a disk compares with the cache's.
type Speed uint8

const (
	// Undecided means that too few reads have been timed.
	Undecided Speed = iota
	// Fast means that copies would gain too little.
	Fast
	// Slow means that the cache's disk is clearly faster.
	Slow
)

const (
	// slowRead is the least time of a slow read. NVMe takes about 100 µs, and a cloud volume 500 or more.
	slowRead = 400 * time.Microsecond
	// slowFactor is how many times as long as the cache's disk a slow read takes.
	slowFactor = 4
	// A disk is slow if 8 of 12 reads are. Some reads are answered by the device's own cache, and some are held up by chance.
	slowReads, mostReads = 8, 12

	probeBlock = 4096
)

// CompareDisks judges the times of uncached reads from a disk against those from the cache's disk, taken in turn.
func CompareDisks(disk, cache []time.Duration) Speed {
	if len(cache) == 0 {
		return Undecided
	}
	limit := max(slowRead, slowFactor*slices.Sorted(slices.Values(cache))[len(cache)/2])
	slow := 0
	for _, took := range disk {
		if took >= limit {
			slow++
		}
	}
	switch {
	case len(disk)-slow > mostReads-slowReads:
		return Fast
	case slow >= slowReads:
		return Slow
	}
	return Undecided
}

// DiskProbe finds out whether one disk is slow. It reads past the page cache, which it leaves as it was.
// It is not safe for concurrent use.
type DiskProbe struct {
	disk, cache []time.Duration
	timed       map[string]bool // a second read of a file would come from the device's own cache
	speed       Speed
	pausedUntil time.Time
}

// Measure times reads of a file and those beside it, until that decides. A fast disk takes about
// five reads. The answer is remembered, and while it is Undecided each call adds to the earlier ones.
func (p *DiskProbe) Measure(path, cacheDir string) Speed {
	if p.speed != Undecided || time.Now().Before(p.pausedUntil) {
		return p.speed
	}
	if p.timed == nil {
		p.timed = map[string]bool{}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	reference, err := newReference(cacheDir)
	if err != nil {
		p.pausedUntil = time.Now().Add(time.Second)
		return Undecided
	}
	defer reference.close()
	before := len(p.disk)
	for _, name := range filesAround(path) {
		if p.speed == Undecided && !p.timed[name] {
			p.timeFile(name, reference)
		}
	}
	if len(p.disk) == before {
		p.pausedUntil = time.Now().Add(time.Second)
	}
	return p.speed
}

// Times returns the size of the reads so far, and what each took.
func (p *DiskProbe) Times() (int64, []time.Duration) { return probeBlock, p.disk }

func (p *DiskProbe) timeFile(path string, r *reference) {
	const apart = 1 << 20 // bytes of a file for each read, so that no read is near another
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECT|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFREG || info.Size == 0 || info.Blocks == 0 || mayBeDirty(fd, &info) {
		return
	}
	p.timed[path] = true
	for reads := info.Size/apart + 1; reads > 0 && p.speed == Undecided; reads-- {
		took, err := timeRead(fd, r.buffer, rand.Int64N(info.Size)/probeBlock*probeBlock)
		if err != nil {
			return
		}
		cacheTook, err := timeRead(r.fd, r.buffer, int64(len(p.cache)%mostReads)*probeBlock)
		if err != nil {
			return
		}
		p.disk, p.cache = append(p.disk, took), append(p.cache, cacheTook)
		p.speed = CompareDisks(p.disk, p.cache)
	}
}

// filesAround returns some of the files in a file's folder in random order, and last the file itself, which may just have been read.
func filesAround(path string) (paths []string) {
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		entries, _ := folder.ReadDir(256) // any will do
		_ = folder.Close()
		for _, i := range rand.Perm(len(entries)) {
			if entries[i].Type().IsRegular() && entries[i].Name() != filepath.Base(path) {
				paths = append(paths, filepath.Join(folder.Name(), entries[i].Name()))
			}
		}
	}
	return append(paths, path)
}

// mayBeDirty reports whether a direct read might first have to write the file out.
func mayBeDirty(fd int, info *unix.Stat_t) bool {
	var pages unix.Cachestat_t
	if unix.Cachestat(uint(fd), &unix.CachestatRange{}, &pages, 0) == nil {
		return pages.Dirty+pages.Writeback > 0
	}
	var fs unix.Statfs_t
	return time.Since(time.Unix(info.Ctim.Unix())) < time.Minute && (unix.Fstatfs(fd, &fs) != nil || fs.Flags&unix.ST_RDONLY == 0)
}

// timeRead leaves out the time that this thread waited for a core. The caller must be locked to its thread.
func timeRead(fd int, buffer []byte, offset int64) (time.Duration, error) {
	queued := timeQueued()
	began := time.Now()
	_, err := unix.Pread(fd, buffer[:probeBlock], offset)
	return max(time.Since(began)-(timeQueued()-queued), 0), err
}

func timeQueued() time.Duration {
	thread, err := procfs.NewProc(unix.Gettid())
	if err != nil {
		return 0
	}
	times, _ := thread.Schedstat() // zeros where the kernel does not count
	return time.Duration(times.WaitingNanoseconds)
}

// reference is a file with no name on the cache's disk.
type reference struct {
	fd     int
	buffer []byte // aligned, as direct reads need
}

func newReference(dir string) (*reference, error) {
	buffer, err := unix.Mmap(-1, 0, mostReads*probeBlock, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	r := &reference{buffer: buffer}
	if r.fd, err = unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_DIRECT|unix.O_CLOEXEC, 0o600); err == nil {
		for i := range buffer {
			buffer[i] = byte(i) // a device may keep zeros without storing them
		}
		_, err = unix.Pwrite(r.fd, buffer, 0)
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *reference) close() {
	_ = unix.Close(r.fd)
	_ = unix.Munmap(r.buffer)
}
