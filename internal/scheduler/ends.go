package scheduler

import "gofetch/internal/protocol"

const (
	// A read counts as one of a file's header or footer if it lies within longestEnd of that end, and begins or ends within nearEnd of it.
	nearEnd, longestEnd = 64 << 10, 1<<20 + 64<<10
	// An end that so many opens in a row have not read is no longer fetched.
	endPatience = 4
	// The guesses of a file's two ends have its own guess's ID, with one of these bits.
	headBit, tailBit = 1 << 31, 1 << 30
)

// ends are the parts of a dataset's large files that a scan reads: their headers, and their footers.
type ends struct {
	head, tail end
	// told says that the places of reads are reported. Those of stdio's are not.
	told bool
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
		if !e.told && in.Runs == 1 && in.Bytes > 0 && in.Bytes <= longestEnd {
			e.head.read(in.Bytes)
		}
	}
}

// guessEnds follows up the guess of a large file that is not worth a copy with those of the ends that the job will read.
// It reports whether there were any.
func (s *Scheduler) guessEnds(g *guess) bool {
	f := g.file
	e := &f.family.dataset.ends
	if g.judged || f.known.residence != large || !f.family.dataset.usage.InPart() || s.choose(f) != StandAside {
		return false
	}
	part := func(bit uint32, offset, length int64) {
		in := g.Guessed
		in.ID, in.Entry = g.ID|bit, protocol.Entry{Path: f.path, Offset: offset, Length: length}
		s.guessed(in)
	}
	if e.head.wanted() {
		part(headBit, 0, min(e.head.length, f.size()))
	}
	if e.tail.wanted() && e.tail.length < f.size() {
		part(tailBit, f.size()-e.tail.length, e.tail.length)
	}
	return e.head.wanted() || e.tail.wanted()
}

func (g *guess) isEnd() bool { return g.ID&(headBit|tailBit) != 0 }
