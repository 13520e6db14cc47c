package readahead

import (
	"cmp"
	"context"
	"time"

	"gofetch/internal/fetch"
)

const (
	mostAhead = 64 << 20
	// A descriptor's position is polled this often, by whether it is moving.
	pollMoving, pollStill = 5 * time.Millisecond, 100 * time.Millisecond
	// A mount that streams reads ahead for the job itself, in a server on this machine. A further stream
	// is opened only if so many cores are idle for it; otherwise it would take them from the job's own.
	streamCores = 0.5
)

// stream is one forward pass of a descriptor through a file.
type stream struct {
	start, at int64
	startRead int64 // the process's count of bytes read, at the start
	loadedTo  int64
	savedTo   int64
}

// unsaved returns the whole chunks that the pass has brought into memory since it was last asked. A pass that starts just
// within a chunk, as after a header, counts for all of it.
func (s *stream) unsaved(size int64) (offset, end int64) {
	step := fetch.ChunkSize(size)
	offset, end = max(s.savedTo, (s.start+step/2)/step*step), max(s.at, s.loadedTo)
	if end < size {
		end = end / step * step
	}
	s.savedTo = max(offset, end)
	return offset, end
}

// move takes a new position, and reports whether the reader has come to it by reading rather than by seeking.
// If not, a new pass starts there. read is the process's count of bytes read, if that is known.
func (s *stream) move(at, read int64, known bool) bool {
	forward := at >= s.at && at <= max(s.loadedTo, s.at+mostAhead) && (!known || at-s.start <= 2*(read-s.startRead))
	if s.at = at; !forward {
		*s = stream{start: at, at: at, startRead: read}
	}
	return forward
}

// next returns the range to load now, which may be empty. It reaches no further ahead than twice what the pass has read.
//
// On a streaming mount the reader has one stream at full speed already, and two readers of one run would break each other's.
// So the run in front of the reader is left to it, and only whole runs beyond are loaded.
func (s *stream) next(size, limit int64, streaming bool) (offset, length int64) {
	ahead := min(2*(s.at-s.start), limit)
	offset, least := max(s.loadedTo, s.at), max(ahead/4, step)
	if streaming {
		least = leastStreamRun
		if s.loadedTo <= s.at {
			offset += leastStreamRun
		}
	}
	end := min(s.at+ahead, size)
	if end <= offset || end-offset < least && (end < size || offset != s.loadedTo) {
		return 0, 0
	}
	return offset, end - offset
}

// position is where a descriptor is being read: at its offset, unless the job has said otherwise since that last moved.
// It keeps the offset for the next call.
func (f *file) position(d descriptor, lastOffset *int64) (at int64, open bool) {
	at, open = d.position(f.info.Real)
	f.reader.mu.Lock()
	defer f.reader.mu.Unlock()
	if at != *lastOffset {
		delete(f.reached, d)
	}
	*lastOffset = at
	return cmp.Or(f.reached[d], at), open
}

// follow reads ahead of a descriptor for as long as the job keeps it open.
func (f *file) follow(ctx context.Context, d descriptor) {
	s := stream{at: f.size() + 1} // so that the first position starts a pass
	var lastOffset int64
	for pause := time.Duration(0); sleep(ctx, pause); {
		at, open := f.position(d, &lastOffset)
		// A shuffled epoch's jumps through a planned file can pass for a stream.
		if job := f.jobUse(); !open || job.planned && job.runs > 1 {
			return
		}
		if pause = min(2*pause+time.Millisecond, pollStill); at == s.at {
			continue
		}
		pause = pollMoving
		if read, known := d.bytesRead(); !s.move(at, read, known) {
			continue
		}
		if s.at-s.start >= step { // a shorter pass may be one record
			f.reader.mu.Lock()
			f.job.streamedAt = time.Now()
			f.reader.mu.Unlock()
		}
		if f.hasChunk(max(s.loadedTo, at)) {
			continue
		}
		// The file is opened only if there is something to load, since an open may drop what the reader is about to use.
		limit := min(mostAhead, max(f.reader.board.MemoryBudget.Load()/8, 4<<20))
		streaming, _ := f.knownToStream()
		if _, length := s.next(f.size(), limit, streaming); length == 0 || streaming && !f.reader.options.TakeCores(streamCores) {
			continue
		}
		if f.open() != nil {
			return
		}
		if offset, length := s.next(f.size(), limit, f.streams()); length > 0 {
			if _, err := f.loadPart(ctx, offset, length); err != nil {
				return
			}
			s.loadedTo, pause = offset+length, 0
			if offset, end := s.unsaved(f.size()); offset < end && !f.jobUse().forSamples {
				f.save(offset, end)
			}
		}
	}
}
