package predict

import (
	"math"
	"slices"

	"gofetch/internal/trace"
)

// Access is one read by the job.
type Access struct {
	Item
	Time int64 // in nanoseconds
	// Reader tells the job's threads apart.
	Reader int64
	// Worker is the DataLoader's number for the reader, or -1.
	Worker int32
}

// AccessOf returns a recorded access as the predictors take it.
func AccessOf(a *trace.Access) Access {
	item := Item{Path: a.Path}
	if a.Kind != trace.Open {
		item.Offset, item.Length = max(a.Offset, 0), max(a.Length, 0)
	}
	return Access{Item: item, Time: a.Time, Reader: a.Run<<44 ^ int64(a.Rank+1)<<24 ^ int64(a.Thread), Worker: a.Worker}
}

// step is an access as the predictors see it.
type step struct {
	Item
	id     ID
	worker int32
	// pause is how unusual the time since the stream's last access was, from -1 to 1. It is relative
	// because a model is trained on a job that stalls, and then used on one that does not.
	pause float32
}

const (
	// A reader gets a stream of its own after youth accesses. Until then it shares one with the other
	// newcomers, which is how a job that starts a process or thread for each file still has an order.
	youth       = 4
	readerLimit = 4096
	// A reader has ended when the job has made so many accesses without it.
	readerPatience = 1 << 14
	forgetEvery    = readerPatience / 16
)

// stream is one sequence of accesses, and a follower's state for it.
type stream[S any] struct {
	state         S
	last, usual   float64 // the time of the last access, and the usual logarithm of a gap
	latestReaders [youth]int64
	count         int
}

type reader[S any] struct {
	own    *stream[S]
	first  []step
	seenAt int64
}

// streams sorts a job's accesses into one stream a reader.
type streams[S any] struct {
	// begin makes a stream's state from the steps that lead up to it, and end is told that one is over.
	begin     func(before []step) S
	end       func(S)
	readers   map[int64]*reader[S]
	newcomers *stream[S]
	clock     int64
}

func newStreams[S any](begin func([]step) S, end func(S)) *streams[S] {
	return &streams[S]{begin: begin, end: end, readers: map[int64]*reader[S]{}}
}

// route returns an access's stream, and the access as a step in it.
func (s *streams[S]) route(a *Access, id ID) (S, step) {
	if s.clock++; s.clock%forgetEvery == 0 || len(s.readers) >= readerLimit {
		s.forget()
	}
	r := s.readers[a.Reader]
	if r == nil {
		r = &reader[S]{}
		s.readers[a.Reader] = r
	}
	r.seenAt = s.clock
	if r.own == nil && len(r.first) == youth {
		if n := s.newcomers; n != nil && n.latestReaders == [youth]int64{a.Reader, a.Reader, a.Reader, a.Reader} {
			r.own, s.newcomers = n, nil
		} else {
			r.own = &stream[S]{state: s.begin(r.first)}
		}
		r.first = nil
	}
	to, next := r.own, step{Item: a.Item, id: id, worker: a.Worker}
	if to == nil {
		if s.newcomers == nil {
			s.newcomers = &stream[S]{state: s.begin(nil)}
		}
		to, r.first = s.newcomers, append(r.first, next)
		to.latestReaders[to.count%youth] = a.Reader
	}
	gap := math.Log1p(max(float64(a.Time)-to.last, 0))
	if to.count > 0 {
		to.usual += (gap - to.usual) / float64(min(to.count, 32))
		next.pause = float32(min(max((gap-to.usual)/4, -1), 1))
	}
	to.last = float64(a.Time)
	to.count++
	return to.state, next
}

// forget ends the readers that have been idle for long, and the idler half if there are too many.
func (s *streams[S]) forget() {
	oldest := s.clock - readerPatience
	if len(s.readers) >= readerLimit {
		var times []int64
		for _, r := range s.readers {
			times = append(times, r.seenAt)
		}
		slices.Sort(times)
		oldest = max(oldest, times[len(times)/2])
	}
	s.endBefore(oldest)
}

func (s *streams[S]) endBefore(clock int64) {
	for key, r := range s.readers {
		if r.seenAt < clock {
			if delete(s.readers, key); r.own != nil {
				s.end(r.own.state)
			}
		}
	}
}

func (s *streams[S]) endAll() {
	if s.endBefore(math.MaxInt64); s.newcomers != nil {
		s.end(s.newcomers.state)
		s.newcomers = nil
	}
}
