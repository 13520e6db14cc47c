package readahead

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

const (
	descriptorsKept = 16
	// mappingsEvery spaces the readings of a process's mappings, each of which holds up its page faults.
	mappingsEvery = 500 * time.Millisecond
)

// jobUse is what the job has told of its use of a file.
type jobUse struct {
	planned  bool
	opens    int
	openedAt time.Time    // the latest
	latest   []descriptor // never changed in place
	// streamedAt is when a reader was last seen to move forward through the file.
	streamedAt time.Time
	// immovable and forSamples are as the flags of protocol.Holding.
	immovable, forSamples bool
	// bytes and runs have been reported as used, last at usedAt. runLength is a mean in which older reports count for less.
	bytes, runs, runLength int64
	usedAt                 time.Time
}

func (u *jobUse) used(bytes, runs int64) {
	length := bytes / max(runs, 1)
	if u.runLength > 0 {
		length = (3*u.runLength + length) / 4
	}
	u.bytes, u.runs, u.runLength, u.usedAt = u.bytes+bytes, u.runs+runs, length, time.Now()
}

func (u *jobUse) add(d descriptor) {
	u.opens++
	u.openedAt = time.Now()
	if !slices.Contains(u.latest, d) {
		u.latest = slices.Concat(u.latest[max(len(u.latest)-descriptorsKept+1, 0):], []descriptor{d})
	}
}

// descriptor is one of the job's. It is looked at through /proc, which works for every library and costs the job nothing.
type descriptor struct{ pid, fd int }

// position returns the descriptor's offset, if it is still open on the path.
func (d descriptor) position(path string) (at int64, open bool) {
	if target, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", d.pid, d.fd)); err != nil || target != path {
		return 0, false
	}
	process, err := procfs.NewProc(d.pid)
	if err != nil {
		return 0, false
	}
	info, err := process.FDInfo(strconv.Itoa(d.fd))
	if err != nil {
		return 0, false
	}
	at, err = strconv.ParseInt(info.Pos, 10, 64)
	return at, err == nil
}

// bytesRead returns how much the process has read from all its files, if the kernel counts that.
func (d descriptor) bytesRead() (count int64, known bool) {
	process, err := procfs.NewProc(d.pid)
	if err != nil {
		return 0, false
	}
	io, err := process.IO()
	return int64(io.RChar), err == nil
}

// mappings shares the readings of processes' mappings between all the files that ask.
type mappings struct {
	mu        sync.Mutex
	byProcess map[int]*mappingsReading
}

type mappingsReading struct {
	due  time.Time
	text func() []byte
}

// next returns a reading of a process's mappings that is made after the call. Its text must not be asked for before it is due.
func (m *mappings) next(pid int) *mappingsReading {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, last := time.Now(), m.byProcess[pid]
	if last != nil && last.due.After(now) {
		return last
	}
	reading := &mappingsReading{due: now, text: sync.OnceValue(func() []byte {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // one that has ended has none
		return text
	})}
	if last != nil && now.Sub(last.due) < mappingsEvery {
		reading.due = last.due.Add(mappingsEvery)
	}
	if m.byProcess == nil || len(m.byProcess) >= 256 {
		m.byProcess = map[int]*mappingsReading{}
	}
	m.byProcess[pid] = reading
	return reading
}

// jobHas reports whether any of the file's latest openers still has it open or mapped.
func (f *file) jobHas(latest []descriptor) bool {
	if slices.ContainsFunc(latest, func(d descriptor) bool { _, open := d.position(f.info.Real); return open }) {
		return true
	}
	readings := map[int]*mappingsReading{}
	for _, d := range latest {
		if readings[d.pid] == nil {
			readings[d.pid] = f.reader.mappings.next(d.pid)
		}
	}
	for _, reading := range readings {
		if sleep(f.ctx, time.Until(reading.due)) && bytes.Contains(reading.text(), []byte(" "+f.info.Real+"\n")) {
			return true
		}
	}
	return false
}
