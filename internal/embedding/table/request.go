package table

import "fmt"

// Request is one batch. Its segments point into Values.
type Request struct {
	Segments []Segment
	Upcoming []Segment // of later batches, soonest first; only their tables and indices count
	Known    bool      // the next batch has been announced, so the guesser is not asked
	Values   []int64
}

// Segment is the indices of one feature, and the bags that they form.
type Segment struct {
	Table, Start, Count int64
	Bags                int64
	// OffsetsAt is where the bags' offsets are, or -1 if all bags are equally long. The first offset must be Origin.
	OffsetsAt, Origin int64
	// HasEnd is 1 if a further offset gives the end of the last bag.
	HasEnd int64
	// Joined is 1 if the client pools these bags in one call with the previous segment's, so that their offsets go on from those.
	Joined int64
}

// Refusal is a fault in a request, which has changed nothing.
type Refusal struct {
	Table  int64
	Index  bool // it is in an index, and not in the offsets
	Reason string
}

func (r *Refusal) Error() string { return r.Reason }

// Size returns the numbers of indices and of bags, or an error if the segments are not the work of a sound client.
func (r *Request) Size(tables int) (indices, bags int, err error) {
	within := func(start, count int64) bool { return start >= 0 && count >= 0 && count <= int64(len(r.Values))-start }
	for n, segments := range [][]Segment{r.Upcoming, r.Segments} {
		indices, bags = 0, 0
		for _, s := range segments {
			sound := s.Table >= 0 && s.Table < int64(tables) && within(s.Start, s.Count) && s.Bags >= 0 && s.Bags <= MaxIndices
			if !sound || s.HasEnd>>1 != 0 || n == 1 && s.OffsetsAt != -1 && !within(s.OffsetsAt, s.Bags+s.HasEnd) {
				return 0, 0, fmt.Errorf("a request has the segment %+v", s)
			}
			if indices, bags = indices+int(s.Count), bags+int(s.Bags); max(indices, bags) > MaxIndices {
				return 0, 0, fmt.Errorf("a batch has more than %d indices or bags", MaxIndices)
			}
		}
	}
	return indices, bags, nil
}

func (r *Request) indices(s *Segment) []int64 { return r.Values[s.Start:][:s.Count] }

// check refuses a wrong index or offset, and writes the offsets of the joined bags.
func (r *Request) check(tables []Table, offsets []int32) *Refusal {
	var joined int64
	for i := range r.Segments {
		s := &r.Segments[i]
		rows := tables[s.Table].Rows
		for _, index := range r.indices(s) {
			if uint64(index) >= uint64(rows) {
				return &Refusal{s.Table, true, fmt.Sprintf("index %d is out of range for a table of %d rows", index, rows)}
			}
		}
		if s.Joined == 0 {
			joined = 0
		}
		if reason := r.join(s, joined, offsets[:s.Bags]); reason != "" {
			return &Refusal{s.Table, false, reason}
		}
		joined, offsets = joined+s.Count, offsets[s.Bags:]
	}
	return nil
}

func (r *Request) join(s *Segment, first int64, joined []int32) (fault string) {
	if s.OffsetsAt == -1 {
		length := s.Count / max(s.Bags, 1)
		for i := range joined {
			joined[i] = int32(first + int64(i)*length)
		}
		return ""
	}
	given := r.Values[s.OffsetsAt:][:s.Bags+s.HasEnd]
	switch {
	case s.Bags == 0 && s.Count > 0:
		return fmt.Sprintf("%d indices are in no bag", s.Count)
	case len(given) > 0 && given[0] != s.Origin:
		return fmt.Sprintf("the first offset must be 0, not %d", given[0]-s.Origin)
	case s.HasEnd == 1 && given[s.Bags]-s.Origin != s.Count:
		return fmt.Sprintf("the last offset must be the number of indices, %d, not %d", s.Count, given[s.Bags]-s.Origin)
	}
	previous, origin, count := int64(0), s.Origin, s.Count
	for i, offset := range given[:len(joined)] {
		if offset -= origin; offset < previous || offset > count {
			return fmt.Sprintf("offset %d follows %d, and there are %d indices", offset, previous, count)
		}
		joined[i], previous = int32(first+offset), offset
	}
	return ""
}
