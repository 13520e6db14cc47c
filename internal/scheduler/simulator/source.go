package simulator

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"gofetch/internal/protocol"
)

const (
	// A mount reads whole blocks, and the link carries a chunk of each request in turn.
	block, chunk = 32 << 10, 128 << 10
	// attributesLast is how long the kernel remembers a lookup.
	attributesLast = time.Minute
	// retryAfter is how long the job's mount waits after a refusal.
	retryAfter = 200 * time.Millisecond
	// localSpeed is that of a read from memory or from a copy.
	localSpeed = 2000 * MB
	// wallOffset is the time of day minus the board's clock.
	wallOffset = int64(1_800_000_000 * time.Second)
)

var (
	errRefused = errors.New("the source refused a request")
	errBroken  = errors.New("the file cannot be read")
)

// object is a file at its source.
type object struct {
	dataset *Dataset
	path    string
	index   int
	size    int64
	// written holds when each version was, on the board's clock.
	written    []int64
	broken     bool
	lookedUpAt int64
	// resident says which blocks are in memory.
	resident map[int64]bool
}

func (o *object) version() int { return len(o.written) - 1 }

func (o *object) stat() protocol.Stat {
	at := o.written[o.version()] + wallOffset
	return protocol.Stat{Size: o.size, Modified: at, Changed: at}
}

// storage is the Source, its files, and the mount's share of memory.
type storage struct {
	Source
	clock    *clock
	datasets map[string][]*object
	byPath   map[string]*object

	linkFreeAt int64
	active     int
	// pages holds the blocks that are in memory, oldest first, and has room for roomBlocks.
	pages      []page
	roomBlocks int
	traffic    Traffic
}

// page is a block of one version of a file.
type page struct {
	resident map[int64]bool
	offset   int64
}

// Traffic is what a source was asked for.
type Traffic struct {
	// Requests are lookups and reads. Refused ones are among them.
	Requests, Refused int
	Bytes             Bytes
}

func newStorage(w *Workload, c *clock) *storage {
	s := &storage{
		Source: w.Source, clock: c, datasets: map[string][]*object{}, byPath: map[string]*object{},
		roomBlocks: int(w.Machine.Memory / block),
	}
	for i := range w.Datasets {
		d, age := &w.Datasets[i], 365*24*time.Hour
		if d.Age > 0 {
			age = d.Age
		}
		for index := range d.Files {
			o := &object{
				dataset: d, path: fmt.Sprintf("/data/%s/files/%05d.bin", d.Name, index), index: index, size: int64(d.Size),
				written: []int64{c.now - int64(age)}, broken: index < d.Broken,
			}
			s.datasets[d.Name], s.byPath[o.path] = append(s.datasets[d.Name], o), o
		}
	}
	return s
}

// keepChanging rewrites a dataset's files, one at a time, for as long as going says.
func (s *storage) keepChanging(p *process, d *Dataset, draw *rand.Rand, going func() bool) {
	for p.sleep(d.Changes); going(); p.sleep(d.Changes) {
		o := s.datasets[d.Name][draw.IntN(d.Files)]
		o.written = append(o.written, s.clock.now)
		o.resident = nil
	}
}

// admit begins a request. With retry it waits until one is taken.
func (s *storage) admit(p *process, retry bool) error {
	for {
		s.traffic.Requests++
		into := s.clock.since(boot) - s.OutageAt
		if (into < 0 || into >= s.Outage) && (s.MostRequests == 0 || s.active < s.MostRequests) {
			s.active++
			return nil
		}
		s.traffic.Refused++
		if p.sleep(s.FirstByte); !retry {
			return errRefused
		}
		p.sleep(retryAfter)
	}
}

// lookUp asks for a file's attributes, unless the kernel has them and that will do.
func (s *storage) lookUp(p *process, o *object, fresh, retry bool) error {
	if o.dataset.Local || !fresh && o.lookedUpAt != 0 && s.clock.since(o.lookedUpAt) < attributesLast {
		return nil
	}
	if err := s.admit(p, retry); err != nil {
		return err
	}
	p.sleep(s.Lookup)
	s.active--
	o.lookedUpAt = s.clock.now
	return nil
}

// send queues bytes on the link, and returns how long until the last has left.
func (s *storage) send(bytes int64) time.Duration {
	s.traffic.Bytes += Bytes(bytes)
	s.linkFreeAt = max(s.linkFreeAt, s.clock.now) + int64(timeFor(bytes, s.Link))
	return -s.clock.since(s.linkFreeAt)
}

func timeFor(bytes int64, speed Bytes) time.Duration {
	return time.Duration(bytes * int64(time.Second) / int64(speed))
}

// handle is one open of a file through the mount.
type handle struct {
	*storage
	object *object
	// retry is for the job's handles, and keep for those whose pages are to stay in memory.
	retry, keep bool
	// next is the offset that continues the stream, or the file's size if there is none.
	next int64
}

func (s *storage) open(p *process, o *object, retry, keep bool) *handle {
	if !o.dataset.Local {
		p.sleep(s.Open)
	}
	return &handle{storage: s, object: o, retry: retry, keep: keep && s.KeepsPages, next: o.size}
}

// abandon ends the handle's stream.
func (h *handle) abandon() {
	h.send(min(int64(h.InFlight), h.object.size-h.next))
	h.next = h.object.size
}

// read waits for a range. Unless got is nil, it is told of the bytes that come from the source, and returns false to stop.
func (h *handle) read(p *process, offset, length int64, got func(bytes int64) bool) error {
	o, requested := h.object, false
	defer func() {
		if requested {
			h.active--
		}
	}()
	if p.sleep(timeFor(length, localSpeed)); o.dataset.Local {
		return nil
	}
	end := min((offset+length+block-1)/block*block, o.size)
	for at := offset / block * block; at < end; {
		if o.resident[at] || at == h.next-block {
			at += block // the last read brought it
			continue
		}
		if at != h.next {
			h.abandon()
			if !requested {
				if err := h.admit(p, h.retry); err != nil {
					return err
				}
			}
			requested = true
			p.sleep(h.FirstByte)
		}
		if o.broken {
			return errBroken
		}
		size := min(chunk, end-at)
		p.sleep(max(h.send(size), timeFor(size, h.Stream)))
		h.remember(at, size)
		at, h.next = at+size, at+size
		if got != nil && !got(size) {
			break
		}
	}
	return nil
}

// remember keeps blocks in memory, in place of the oldest.
func (h *handle) remember(offset, size int64) {
	for at := offset; h.keep && at < offset+size; at += block {
		if h.object.resident == nil {
			h.object.resident = map[int64]bool{}
		}
		if !h.object.resident[at] {
			h.object.resident[at] = true
			h.pages = append(h.pages, page{h.object.resident, at})
		}
		if len(h.pages) > h.roomBlocks {
			delete(h.pages[0].resident, h.pages[0].offset)
			h.pages = h.pages[1:]
		}
	}
}
