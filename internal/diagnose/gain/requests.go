package gain

import (
	"math"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source/cost"
)

const (
	page = 4096
	// SmallFile is the size up to which an open is taken to read all of a file. The use of larger ones is reported.
	SmallFile = 512 << 10
	// attributesLast is how long a kernel remembers a lookup on a remote mount.
	attributesLast = time.Minute
)

// The requests of a plain run are counted both ways, since it may be found out only later which holds for the source.
const (
	keepsPages = iota
	forgetsPages
)

// bill is what some threads were spared in one window.
type bill struct {
	requests []sourceRequests
	// paid is the time that reads took all the same.
	paid float64
	// missed says that they also read files at the source.
	missed bool
}

type sourceRequests struct {
	source   *Source
	requests [2]cost.Requests
}

func (b *bill) of(source *Source) *[2]cost.Requests {
	for i := range b.requests {
		if b.requests[i].source == source {
			return &b.requests[i].requests
		}
	}
	b.requests = append(b.requests, sourceRequests{source: source})
	return &b.requests[len(b.requests)-1].requests
}

func (b *bill) add(source *Source, r cost.Requests, times float64) {
	both := b.of(source)
	both[keepsPages].Add(r, times)
	both[forgetsPages].Add(r, times)
}

// Call is one of the job's calls to storage.
type Call struct {
	Thread
	At     time.Duration
	Path   string
	Source *Source
	// Code says that the path is no data.
	Code bool
}

// Answer is how an open found its file.
type Answer uint8

const (
	// Missed means that the job opened and read it at the source.
	Missed Answer = iota
	// Unnamed is Missed for a file that nothing had named as data, whose pages the engine may have loaded all the same.
	Unnamed
	// InMemory means that it opened the source, whose pages were in memory.
	InMemory
	// FromCopy means that the source was not asked at all.
	FromCopy
)

// AnswerOf reads the flags of an Opened event.
func AnswerOf(how int64) Answer {
	switch {
	case how&protocol.FromCopy != 0:
		return FromCopy
	case how&(protocol.Missed|protocol.Unknown) == protocol.Unknown:
		return Unnamed
	case how&protocol.Missed != 0:
		return Missed
	}
	return InMemory
}

// Use is how much of a large file the job has used since it last said so.
type Use struct {
	Size, Bytes, Runs float64
	// Took is the time in read calls, and Served the bytes that came from the cache.
	Took, Served float64
	// Mapped says that it is of a mapping, and NoReadahead that the job has turned that mapping's readahead off.
	Mapped, NoReadahead bool
	// Samples were made from the mapping meanwhile, and SampleBytes is their mean size. Both are 0 if unknown.
	Samples, SampleBytes float64
}

func (m *Model) bill(c *Call) (*process, *bill) {
	p := m.called(c.PID, c.At, c.Code)
	if c.ID == c.PID {
		return p, &p.bills[mainThread]
	}
	p.threads[c.ID] = struct{}{}
	return p, &p.bills[otherThreads]
}

// lookUp charges for a file's attributes if the job's kernel would not have had them, and the engine waited for them instead.
func (m *Model) lookUp(c *Call, b *bill, f *file, weight float64) {
	if f.spared > 0 && (f.lookedUpAt == 0 || c.At-f.lookedUpAt > attributesLast) {
		b.add(c.Source, cost.Requests{Lookups: float64(f.spared)}, weight)
	} else if f.lookedUpAt != 0 {
		return
	}
	f.lookedUpAt = c.At
}

// Opened takes an open.
func (m *Model) Opened(c Call, answer Answer, late bool) {
	f, weight := m.file(c.Path, false)
	if f != nil && f.source != nil {
		c.Source = f.source // the path may be a link
	}
	if answer == Unnamed && f != nil && f.inPlace > 0 {
		answer = InMemory
	} else if answer == Unnamed {
		answer = Missed
	}
	_, b := m.bill(&c)
	m.dataset(&c).opened(f, weight, answer, late)
	if b.missed = b.missed || answer == Missed && !c.Code; f == nil {
		return
	}
	f.fromCopy = answer == FromCopy
	if m.lookUp(&c, b, f, weight); f.fromCopy {
		b.add(c.Source, cost.Requests{Opens: 1}, weight)
	}
	if f.pages[keepsPages].used > 0 && answer != Missed && f.sized {
		c.Source.Reread, c.Source.Rereads = c.Path, c.Source.Rereads+weight*max(min(f.pages[keepsPages].used, f.size)/SmallFile, 1)
	}
	f.pages[keepsPages].reopen(f.size, m.loaded, m.memory)
	f.pages[forgetsPages] = pages{}
	if f.size > SmallFile {
		return
	}
	helped := 0.0
	if answer == FromCopy || answer == InMemory && f.inPlace > 0 {
		helped = weight
	}
	size := max(f.size, 1)
	m.read(&c, b, f, Use{Size: size, Bytes: size, Runs: 1}, weight, helped)
}

// Looked takes a stat that went to the source's kernel, and took so long.
func (m *Model) Looked(c Call, took time.Duration) {
	_, b := m.bill(&c)
	if f, weight := m.file(c.Path, false); f != nil && took < 4*cost.RoundTrip {
		m.lookUp(&c, b, f, weight)
	} else if f != nil {
		f.lookedUpAt = c.At
	}
}

// Lacked takes a question about a missing file, which a listing answered.
func (m *Model) Lacked(c Call) {
	_, b := m.bill(&c)
	if f, weight := m.file(c.Path, false); f != nil && (c.Source.AsksAgain || f.lookedUpAt == 0 || c.At-f.lookedUpAt > attributesLast) {
		f.lookedUpAt = c.At
		b.add(c.Source, cost.Requests{Missing: 1}, weight)
	}
}

// Described takes a question about an object, which the header of its copy answered.
func (m *Model) Described(c Call) {
	_, b := m.bill(&c)
	b.add(c.Source, cost.Requests{Reads: 1, ReadBytes: 1}, 1)
}

// UsedObject takes the end of an open of a large object, which was served wholly or not at all.
func (m *Model) UsedObject(c Call, bytes, runs float64) {
	u := Use{Bytes: bytes, Runs: runs}
	f, _ := m.file(c.Path, true)
	if f.used, f.served = 0, 0; f.fromCopy {
		u.Served = bytes
	}
	m.Used(c, u)
}

// Listed takes the start of reading a folder.
func (m *Model) Listed(c Call) {
	_, b := m.bill(&c)
	f, weight := m.file(c.Path, false)
	if f == nil {
		return
	}
	// Each rank is given the listing, but one that lists the folder again reads it at the source.
	again := f.listedFor == c.PID || f.listedFor != 0 && c.At-f.listedAt > attributesLast
	if m.lookUp(&c, b, f, weight); f.listedAt != 0 && f.listedAt <= c.At && !again {
		b.add(c.Source, cost.Requests{Lists: 1}, weight)
		f.listedFor = c.PID
	}
}

// Used takes a report on a large file.
func (m *Model) Used(c Call, u Use) {
	f, _ := m.file(c.Path, true)
	if f.source != nil {
		c.Source = f.source
	}
	p, b := m.bill(&c)
	f.size, p.maps = max(u.Size, f.size), p.maps || u.Mapped
	if u.Size = max(f.size, u.Bytes, 1); u.Samples > 0 {
		u = f.bySamples(u)
	}
	// What the engine has left alone cost the job the same as in a plain run, whatever the model would say.
	f.used, f.served = f.used+u.Bytes, f.served+u.Served
	helped := 0.0
	if provided := f.served + f.inPlace; provided > 0 {
		helped = min(2*provided/max(min(f.used, u.Size), 1), 1)
	}
	m.mappingsServed = m.mappingsServed || u.Mapped && helped > 0.5
	m.dataset(&c).used(f, u)
	b.paid += helped * u.Took
	m.read(&c, b, f, u, 1, helped)
}

// Loaded takes bytes of a shared library that the engine has brought into memory for the job, which has repeated its last start.
func (m *Model) Loaded(c Call, bytes float64) {
	_, b := m.bill(&c)
	m.dataset(&c).UsedBytes += bytes
	// Each fault reads a window round its page. In a run of them, half of that is there already.
	b.add(c.Source, cost.Requests{Reads: max(2*bytes/c.Source.Costs.Window()-1, 1), ReadBytes: bytes}, 1)
}

// bySamples replaces the count of a long-lived mapping's touched pages, which the kernel both adds to and takes from.
// That count still shows whether samples lie at random or in order.
func (f *file) bySamples(u Use) Use {
	if f.samples < 512 {
		f.samples, f.sampleRuns = f.samples+u.Samples, f.sampleRuns+u.Runs
	}
	if u.SampleBytes == 0 {
		return u
	}
	share := ratio(u.Served, u.Bytes, 1)
	if u.Bytes, u.Runs = u.Samples*u.SampleBytes, 0; f.sampleRuns >= f.samples/16 {
		u.Runs = u.Samples
	}
	if u.Served > 0 {
		u.Served = share * u.Bytes
	}
	return u
}

func ratio(part, whole, otherwise float64) float64 {
	if whole <= 0 {
		return otherwise
	}
	return part / whole
}

// pages is what a plain run would have of one file in its page cache. Sizes are bytes.
type pages struct {
	resident, loaded, used float64
	// evictedBefore is how much had been evicted in all when resident was worked out.
	evictedBefore float64
	// At its last open, usedBefore had been used of it and loadedBefore loaded in all. Whole says that the open before read all of it.
	usedBefore, loadedBefore float64
	whole                    bool
}

// reopen drops a file that is read whole if memory has since been filled with others, as the kernel drops its oldest pages first.
func (p *pages) reopen(size, loaded, memory float64) {
	if p.whole = p.used > 0 && p.used-p.usedBefore >= 0.9*size; p.whole && loaded-p.loadedBefore > memory {
		p.resident = 0
	}
	if p.usedBefore = p.used; p.resident < 0.9*size {
		p.loadedBefore = loaded
	}
}

// read works out the requests that a plain run would have made for a use, and charges a multiple of them.
// The file stands for weight files.
func (m *Model) read(c *Call, b *bill, f *file, u Use, weight, charged float64) {
	if u.Bytes <= 0 {
		return
	}
	r, window := cost.Requests{FollowingBytes: u.Bytes}, c.Source.Costs.Window()
	switch each := ratio(u.Bytes, u.Runs, 0); {
	case u.NoReadahead:
		count := u.Bytes/page + u.Runs/2 // most runs begin within a page
		r = cost.Requests{Reads: count, ReadBytes: count * page}
	case u.Runs == 0:
	case u.Mapped:
		r = cost.Requests{Reads: u.Runs, ReadBytes: u.Runs * min(window, u.Size), FollowingBytes: u.Runs * max(each-window, 0)}
	default:
		r = cost.Requests{Reads: u.Runs, ReadBytes: u.Runs * min(each, window), FollowingBytes: u.Runs * max(each-window, 0)}
	}
	for way := range f.pages {
		p := &f.pages[way]
		// A file that is read in parts loses its share of all that a full memory drops.
		evicted := max(m.loaded-m.memory, 0)
		if !p.whole && evicted > p.evictedBefore && u.Runs > 0 {
			p.resident *= math.Exp(-ratio(evicted-p.evictedBefore, m.memory, math.Inf(1)))
		}
		p.evictedBefore = max(evicted, p.evictedBefore)
		// Until all has been used once, a sampler comes only to new places, where readahead alone can have been.
		hit := p.resident / u.Size
		if p.used < 0.999*u.Size {
			hit = p.resident * max(1-ratio(p.used, p.loaded, 1), 0) / (u.Size - p.used)
		}
		missed := 1 - min(hit, 1)
		loaded := missed * (r.ReadBytes + r.FollowingBytes)
		p.resident, p.loaded, p.used = min(p.resident+loaded, u.Size), p.loaded+loaded, p.used+u.Bytes
		if way == keepsPages {
			m.loaded += weight * max(loaded, missed*page)
		}
		if charged > 0 {
			b.of(c.Source)[way].Add(r, charged*missed)
		}
	}
}
