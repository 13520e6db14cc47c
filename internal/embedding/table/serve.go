package table

import (
	"errors"
	"fmt"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Protocol is the version of the exchange with python/gofetch/embedding/_server.py. A request and its reply are in
// a file that both sides map and either may lengthen, and their headers go through pipes. Numbers are in the
// machine's byte order, and each part of a reply begins at a multiple of 64 bytes.
//
//	request  requestHeader; in the file, the segments, the upcoming ones and the values
//	reply    replyHeader; in the file, after the request, the slots and the offsets (int32), each run's rows and slots
//	         (int64), the rows' bytes for a run from files, the runs and the counts
//	refusal  replyHeader, and its reason
//
// Serving goes on after a refusal. Any other error ends it.
const Protocol = 2

// MaxIndices limits the indices of one batch, its bags, and the upcoming indices sent with it.
const MaxIndices = 1 << 26

// maxSegments limits the features of one batch, and the upcoming ones.
const maxSegments = 1 << 20

type requestHeader struct{ Segments, Upcoming, Values, Known uint64 }

type replyHeader struct {
	ReasonBytes, Table, Index int64 // of a Refusal
	SlotsAt, OffsetsAt        int64
	RunsAt, Runs, Counts, End int64 // the counts follow the runs
}

// run is the loads of one phase and source.
type run struct{ Phase, Source, Count, RowsAt, BytesAt int64 }

// Shared is the file that holds requests and replies.
type Shared struct {
	FD     int
	mapped []byte
	end    int64 // of the parts so far
}

// reserve adds a part, and returns where it begins. Slices of the earlier parts become invalid.
func (s *Shared) reserve(size int) (at int64, err error) {
	at = (s.end + 63) &^ 63
	if s.end = at + int64(size); s.end < int64(len(s.mapped)) {
		return at, nil
	}
	var status unix.Stat_t
	if err := errors.Join(s.Close(), unix.Fstat(s.FD, &status)); err != nil {
		return 0, err
	}
	if status.Size <= s.end {
		status.Size = 2*s.end + 1<<16
		if err := unix.Ftruncate(s.FD, status.Size); err != nil {
			return 0, err
		}
	}
	s.mapped, err = unix.Mmap(s.FD, 0, int(status.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return at, err
}

// Close unmaps the file, and leaves it open.
func (s *Shared) Close() (err error) {
	if s.mapped != nil {
		s.mapped, err = nil, unix.Munmap(s.mapped)
	}
	return err
}

func part[T any](s *Shared, at int64, count int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&s.mapped[at])), count)
}

func bytesOf[T any](list []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), len(list)*int(unsafe.Sizeof(*new(T))))
}

// server is the state of Serve.
type server struct {
	planner *Planner
	files   *Files
	shared  *Shared
	runs    []run
	wants   []want
	ahead   []byte // the rows of the last plan's Ahead
}

// Serve answers requests until they end.
//
// Rows are read ahead after the reply has gone, which is while the client computes; the next
// request waits for them. Overlapping the two as well would need locks, and gains
// nothing while the disk is what both wait for.
func Serve(requests io.Reader, replies io.Writer, shared *Shared, planner *Planner, files *Files) error {
	s := server{planner: planner, files: files, shared: shared}
	request, reply := make([]requestHeader, 1), make([]replyHeader, 1)
	for {
		if _, err := io.ReadFull(requests, bytesOf(request)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var refusal *Refusal
		plan, err := s.answer(request[0], &reply[0])
		if errors.As(err, &refusal) {
			reply[0] = replyHeader{ReasonBytes: int64(len(refusal.Reason)), Table: refusal.Table}
			if refusal.Index {
				reply[0].Index = 1
			}
			_, err = fmt.Fprintf(replies, "%s%s", bytesOf(reply), refusal.Reason)
		} else if err == nil {
			if _, err = replies.Write(bytesOf(reply)); err == nil {
				err = s.readAhead(plan.Ahead)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (s *server) answer(h requestHeader, reply *replyHeader) (_ *Plan, err error) {
	if max(h.Segments, h.Upcoming) > maxSegments || h.Values > 4*MaxIndices {
		return nil, fmt.Errorf("a batch has more than %d features or %d indices", maxSegments, MaxIndices)
	}
	valuesAt := int64(h.Segments+h.Upcoming) * int64(unsafe.Sizeof(Segment{}))
	request := func() *Request {
		segments := part[Segment](s.shared, 0, int(h.Segments+h.Upcoming))
		return &Request{segments[:h.Segments], segments[h.Segments:], h.Known != 0, part[int64](s.shared, valuesAt, int(h.Values))}
	}
	s.shared.end, *reply = 0, replyHeader{}
	if _, err := s.shared.reserve(int(valuesAt) + 8*int(h.Values)); err != nil {
		return nil, err
	}
	indices, bags, err := request().Size(len(s.planner.settings.Tables))
	if err != nil {
		return nil, err
	}
	if reply.SlotsAt, err = s.shared.reserve(4 * (indices + bags)); err != nil {
		return nil, err
	}
	reply.OffsetsAt = reply.SlotsAt + 4*int64(indices)
	plan, refusal := s.planner.Lookup(request(), part[int32](s.shared, reply.SlotsAt, indices), part[int32](s.shared, reply.OffsetsAt, bags))
	if refusal != nil {
		return nil, refusal
	}
	if err := s.writeLoads(plan.Loads); err != nil {
		return nil, err
	}
	runs, counts := bytesOf(s.runs), bytesOf(plan.Counts)
	if reply.RunsAt, err = s.shared.reserve(len(runs) + len(counts)); err != nil {
		return nil, err
	}
	copy(s.shared.mapped[reply.RunsAt:], runs)
	copy(s.shared.mapped[reply.RunsAt+int64(len(runs)):], counts)
	reply.Runs, reply.Counts, reply.End = int64(len(s.runs)), int64(len(plan.Counts)), s.shared.end
	return plan, nil
}

// writeLoads divides the loads into runs, and writes each run's part.
func (s *server) writeLoads(loads []Load) (err error) {
	tables := s.planner.settings.Tables
	s.runs, s.wants = s.runs[:0], s.wants[:0]
	for _, load := range loads {
		if last := len(s.runs) - 1; last < 0 || s.runs[last].Phase != int64(load.Phase) || s.runs[last].Source != int64(tables[load.Table].Source) {
			s.runs = append(s.runs, run{Phase: int64(load.Phase), Source: int64(tables[load.Table].Source)})
		}
		s.runs[len(s.runs)-1].Count++
	}
	for i := range s.runs {
		r := &s.runs[i]
		if r.RowsAt, err = s.shared.reserve(16 * int(r.Count)); err == nil {
			r.BytesAt, err = s.shared.reserve(tables[r.Source].StoredBytes * int(r.Count))
		}
		if err != nil {
			return err
		}
	}
	for _, r := range s.runs {
		count, size := int(r.Count), tables[r.Source].StoredBytes
		numbers := part[int64](s.shared, r.RowsAt, 2*count)
		for i, load := range loads[:count] {
			numbers[i], numbers[count+i] = load.Row, int64(load.Slot)
			if dst := s.shared.mapped[int(r.BytesAt)+i*size:][:size]; load.read >= 0 {
				copy(dst, s.ahead[load.read:])
			} else if size > 0 {
				s.wants = append(s.wants, s.files.want(load.Table, load.Row, dst))
			}
		}
		loads = loads[count:]
	}
	return s.files.fetch(s.wants)
}

func (s *server) readAhead(loads []Load) error {
	tables, size := s.planner.settings.Tables, 0
	for _, load := range loads {
		size += tables[load.Table].StoredBytes
	}
	if size > cap(s.ahead) {
		s.ahead = make([]byte, size+size/4)
	}
	s.wants = s.wants[:0]
	rest := s.ahead[:size]
	for _, load := range loads {
		size := tables[load.Table].StoredBytes
		s.wants, rest = append(s.wants, s.files.want(load.Table, load.Row, rest[:size])), rest[size:]
	}
	return s.files.fetch(s.wants)
}
