package readahead

import "sync/atomic"

const mostSpots = 128

// The states of a spot.
const (
	untouched = iota // whatever is in memory there, the job has read
	loading
	loadedByUs
)

// spots are steps of a file, evenly spread, whose pages stand for the whole file's.
type spots struct {
	stride int64 // in steps
	states []atomic.Int32
}

func (s *spots) init(size int64) {
	steps := max((size+step-1)/step, 1)
	s.stride = (steps + mostSpots - 1) / mostSpots
	s.states = make([]atomic.Int32, steps/s.stride)
}

// offset puts each spot in the middle of its stretch, so that a large file's header is not taken for typical.
func (s *spots) offset(i int) int64 { return (int64(i)*s.stride + s.stride/2) * step }

// mark records that the Reader is loading a range, or has loaded it. Only a spot whose start is in the range counts as loaded.
func (s *spots) mark(offset, length int64, state int32) {
	for n := offset / step; n*step < offset+length; n++ {
		if i := n / s.stride; n%s.stride == s.stride/2 && i < int64(len(s.states)) && (state != loadedByUs || n*step >= offset) {
			s.states[i].Store(state)
		}
	}
}
