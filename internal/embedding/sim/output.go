package sim

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/idtrace"
	"gofetch/internal/embedding/nextrow"
)

// Output writes what happened at each request to files in one folder. They get their names only
// when all are whole, so a failed run leaves earlier files as they were.
type Output struct {
	dir, name string
	trace     *idtrace.Trace

	mu    sync.Mutex // Discard may be called on a signal, while the replay goes on
	files []*series
	done  bool
}

// pandasHeader is what pandas writes above an unnamed column and its index.
const pandasHeader = ",0\n"

// series is one file.
type series struct {
	path   string
	file   *os.File
	writer *bufio.Writer
	rows   int64
}

// NewOutput prepares to write files whose names start with name.
func NewOutput(dir, name string, trace *idtrace.Trace) (*Output, error) {
	return &Output{dir: dir, name: name, trace: trace}, os.MkdirAll(dir, 0o777)
}

func (o *Output) create(suffix, header string) (*series, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.done {
		return nil, os.ErrClosed
	}
	s := &series{path: filepath.Join(o.dir, o.name+"_"+suffix+".csv")}
	if info, err := os.Stat(s.path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder", s.path)
	}
	partial := filepath.Join(o.dir, fmt.Sprintf(".gofetch-%x.partial", rand.Uint64()))
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	s.file, s.writer = file, bufio.NewWriterSize(file, 1<<16)
	o.files = append(o.files, s)
	_, err = s.writer.WriteString(header)
	return s, err
}

// row starts a line, for end to finish once the value has been appended.
func (s *series) row() []byte {
	return append(strconv.AppendInt(s.writer.AvailableBuffer(), s.rows, 10), ',')
}

func (s *series) end(row []byte) {
	s.rows++
	_, _ = s.writer.Write(append(row, '\n')) // Flush reports the error
}

// Record starts a policy's files, and makes a replay with these options fill them.
func (o *Output) Record(name string, policy evict.Policy, options *Options) error {
	cacheName, missName := name+"_cache", name+"_miss"
	if name == "opt" {
		cacheName, missName = "cached_trace_opt", "dataset_cache_miss_trace"
	}
	cache, err := o.create(cacheName, pandasHeader)
	if err != nil {
		return err
	}
	miss, err := o.create(missName, pandasHeader)
	if err != nil {
		return err
	}
	var keep *series
	learned, isLearned := policy.(interface{ Keep() float32 })
	if isLearned {
		if keep, err = o.create(name+"_keep", pandasHeader); err != nil {
			return err
		}
	}
	options.Observe = func(hit bool) {
		if hit {
			cache.end(append(cache.row(), '1'))
			miss.end(append(miss.row(), '0'))
		} else {
			cache.end(append(cache.row(), '0'))
			miss.end(o.trace.AppendID(miss.row(), o.trace.Requests[miss.rows]))
		}
		if isLearned {
			keep.end(appendChance(keep.row(), learned.Keep()))
		}
	}
	if options.Guesser == nil {
		return nil
	}
	guessed, err := o.create(name+"_guesses", "position,id,confidence\n")
	options.Guessed = func(position int, guesses []nextrow.Guess) {
		for _, guess := range guesses {
			row := o.trace.AppendID(fmt.Appendf(guessed.writer.AvailableBuffer(), "%d,", position), guess.ID)
			guessed.end(appendChance(append(row, ','), guess.Confidence))
		}
	}
	return err
}

func appendChance(row []byte, chance float32) []byte {
	return strconv.AppendFloat(row, float64(chance), 'g', -1, 32)
}

// HasZero reports whether some id would be written as 0, which in a miss file also means a hit.
func (o *Output) HasZero() bool {
	var text []byte
	for id := range uint32(o.trace.Distinct()) {
		if text = o.trace.AppendID(text[:0], id); string(text) == "0" {
			return true
		}
	}
	return false
}

// Commit gives the files their names.
func (o *Output) Commit() error {
	if o.trace.Tables() > 1 {
		firstRows, err := o.create("table_offsets", pandasHeader)
		if err != nil {
			return err
		}
		for table := range o.trace.Tables() {
			firstRows.end(o.trace.FirstRow(table).Append(firstRows.row(), 10))
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, s := range o.files {
		if err := errors.Join(s.writer.Flush(), s.file.Close()); err != nil {
			return fmt.Errorf("writing %s: %w", s.path, err)
		}
	}
	for _, s := range o.files {
		if err := os.Rename(s.file.Name(), s.path); err != nil {
			return err
		}
	}
	return nil
}

// Discard removes whatever has not been committed.
func (o *Output) Discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.done = true
	for _, s := range o.files {
		_, _ = s.file.Close(), os.Remove(s.file.Name())
	}
}
