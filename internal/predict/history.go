package predict

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/trace"
)

// HistoryLimit is the most accesses that a predictor takes from earlier runs.
const HistoryLimit = ItemLimit / 4 * 3

// Earlier chooses the accesses to learn from, of those before a time if it is not zero.
func Earlier(before time.Time) trace.Filter {
	return trace.Filter{Jumps: true, Newest: HistoryLimit, Before: before}
}

// pathsLimit bounds the bytes of a model's paths, so that they always fit in a catalog.
const pathsLimit = textLimit / 8 * 3

// Recording is what a GRU is trained on: accesses, sorted into streams as they are when it runs.
type Recording struct {
	catalog   *catalog
	streams   *streams[int]
	count     int
	steps     []recorded
	pathBytes int
}

type recorded struct {
	stream int32
	id     ID
	worker int32
	pause  float32
}

// NewRecording returns an empty recording.
func NewRecording() *Recording {
	r := &Recording{catalog: newCatalog()}
	r.streams = newStreams(func(before []step) int {
		r.count++
		for i := range before {
			r.add(r.count, &before[i])
		}
		return r.count
	}, func(int) {})
	return r
}

func (r *Recording) add(stream int, s *step) {
	r.steps = append(r.steps, recorded{int32(stream), s.id, s.worker, s.pause})
}

// Add appends an access, unless the recording is full. Readers of different runs must differ.
func (r *Recording) Add(a *Access) {
	if len(r.steps) < HistoryLimit && r.pathBytes+len(a.Path) <= pathsLimit && protocol.ValidPath(a.Path) {
		known := r.Items()
		stream, s := r.streams.route(a, r.catalog.id(a.Item))
		r.pathBytes += (r.Items() - known) * len(a.Path)
		r.add(stream, &s)
	}
}

// Len is the number of steps.
func (r *Recording) Len() int { return len(r.steps) }

// Items is the number of different files and ranges.
func (r *Recording) Items() int { return len(r.catalog.entries) - 1 }

// Example is one step, with the candidates that its past alone gives for the step after it.
type Example struct {
	Position int // in the recording
	Stream   int
	Input    Input
	List     Shortlist
	// Next is the stream's following item, or 0 at its end.
	Next ID
}

// Examples returns those of the last steps, in the order of the recording.
func (r *Recording) Examples(most int) []Example {
	first := max(len(r.steps)-most, 0)
	examples := make([]Example, len(r.steps)-first)
	known, pasts, latest := newExperience(), make([]past, r.count+1), make([]*Example, r.count+1)
	for position, s := range r.steps {
		if known.learn(&pasts[s.stream], s.id); position < first {
			continue
		}
		if before := latest[s.stream]; before != nil {
			before.Next = s.id
		}
		e := &examples[position-first]
		e.Position, e.Stream, e.Input, latest[s.stream] = position, int(s.stream), inputOf(r.catalog, s.id, s.worker, s.pause), e
		known.shortlist(&pasts[s.stream], &e.List)
	}
	return examples
}

// History encodes the recording for a model's file, as unsigned varints. Each item has the length
// that its path shares with the one before, the length and bytes of the rest, an offset and a
// length. Then each step has its stream and its item's ID.
func (r *Recording) History() (encoded []byte) {
	before := ""
	for id := range r.Items() {
		item, shared := r.catalog.item(ID(id+1)), 0
		for shared < min(len(before), len(item.Path)) && before[shared] == item.Path[shared] {
			shared++
		}
		encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(shared)), uint64(len(item.Path)-shared))
		encoded = append(encoded, item.Path[shared:]...)
		encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(item.Offset)), uint64(item.Length))
		before = item.Path
	}
	for _, s := range r.steps {
		encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(s.stream)), uint64(s.id))
	}
	return encoded
}

func readHistory(encoded []byte, items int, onItem func(Item), onStep func(stream int, id ID)) (err error) {
	number := func(most int64) int64 {
		value, size := binary.Uvarint(encoded)
		if size <= 0 || value > uint64(max(most, 0)) {
			err = errors.New("a number is missing or out of range")
			return 0
		}
		encoded = encoded[size:]
		return int64(value)
	}
	var item Item
	for range items {
		shared, rest := number(int64(len(item.Path))), number(math.MaxInt32)
		if err != nil || rest > int64(len(encoded)) {
			return errors.New("a path ends early")
		}
		item.Path, encoded = item.Path[:shared]+string(encoded[:rest]), encoded[rest:]
		if item.Offset, item.Length = number(1<<61), number(1<<61); err != nil || !protocol.ValidPath(item.Path) {
			return errors.New("an item is malformed")
		}
		onItem(item)
	}
	for steps := 0; len(encoded) > 0; steps++ {
		stream, id := number(HistoryLimit), number(int64(items))
		if err != nil || id == 0 || steps > HistoryLimit+youth {
			return errors.New("a step is malformed")
		}
		onStep(int(stream), ID(id))
	}
	return nil
}
