package scheduler

import "gofetch/internal/protocol"

const (
	// A read counts as one of a file's header or footer if it lies within longestEnd of that end, and begins or ends within nearEnd of it.
	nearEnd, longestEnd = 64 << 10, 1<<20 + 64<<10
	// An end that so many opens in a row have not read is no longer fetched.
	endPatience = 4
	// The guesses of a file's two ends have IDs with one of these bits, which no predictor's have.
	headBit, tailBit = 1 << 31, 1 << 30
)

// ends are the parts of a dataset's large files that a scan reads: their headers, and their footers.
type ends struct {
	head, tail end
	// told says that the places of reads are reported. Those of stdio's are not.
	told bool
	// sampled says that the latest open was a loader's, whose plan names the ranges that it reads.
	sampled bool
}

type end struct {
	length int64
	unread int
}

func (e *end) read(length int64) {
	const page = 4 << 10
	e.length, e.unread = max((length+page-1)/page*page, e.length/page*7/8*page), 0
}

func (e *end) wanted() bool { return e.length > 0 && e.unread <= endPatience }

func (s *Scheduler) readPart(in ReadPart) {
	f := s.catalog.files[in.Path]
	if f == nil || f.size() <= SmallSize || in.Offset < 0 || in.Length <= 0 || in.Length > longestEnd {
		return
	}
	e := &f.family.dataset.ends
	switch e.told = true; {
	case in.Offset <= nearEnd:
		e.head.read(in.Offset + in.Length)
	case in.Offset < f.size() && in.Offset+in.Length >= f.size()-nearEnd:
		e.tail.read(f.size() - in.Offset)
	}
}

// ageEnds takes the end of an open. One run of reads whose place is unknown is taken for the header.
func (s *Scheduler) ageEnds(in Used) {
	if f := s.catalog.files[in.Path]; f != nil {
		e := &f.family.dataset.ends
		e.head.unread++
		e.tail.unread++
		if !e.told && !e.sampled && in.Runs == 1 && in.Bytes > 0 && in.Bytes <= longestEnd {
			e.head.read(in.Bytes)
		}
	}
}

// openedEnds takes an open, which the guesses of the file's ends were waiting for.
func (s *Scheduler) openedEnds(in Opened) {
	if f := s.catalog.files[in.Path]; f != nil && f.size() > SmallSize {
		f.family.dataset.ends.sampled = in.How&protocol.InSample != 0
		s.judgeEnds(f.key, true)
	}
}

func (s *Scheduler) judgeEnds(key protocol.Key, right bool) {
	for _, bit := range [...]uint32{headBit, tailBit} {
		if id := endID(key, bit); s.guesses.byID[id] != nil {
			s.judged(Judged{ID: id, Right: right})
		}
	}
}

// guessEnds is for a coming file that is not worth a copy. It guesses the ends that the scan will read, and reports whether there are any.
func (s *Scheduler) guessEnds(f *file) bool {
	e := &f.family.dataset.ends
	if e.sampled || f.askedAt != 0 || f.known.residence != large || !f.family.dataset.usage.InPart() || s.choose(f) != StandAside {
		return false
	}
	guess := func(bit uint32, offset, length int64) {
		if id := endID(f.key, bit); s.guesses.byID[id] == nil {
			s.guessed(Guessed{ID: id, Entry: protocol.Entry{Path: f.path, Offset: offset, Length: length}, Confidence: 1})
		}
	}
	if e.head.wanted() {
		guess(headBit, 0, min(e.head.length, f.size()))
	}
	if e.tail.wanted() && e.tail.length < f.size() {
		guess(tailBit, f.size()-e.tail.length, e.tail.length)
	}
	return e.head.wanted() || e.tail.wanted()
}

func endID(key protocol.Key, bit uint32) uint32 { return uint32(key.Low)%tailBit | bit }

func (g *guess) isEnd() bool { return g.ID&(headBit|tailBit) != 0 }
