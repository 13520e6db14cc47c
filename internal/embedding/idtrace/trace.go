// Package idtrace reads traces of requests for ids, in the forms that people keep them in, and
// renumbers the ids densely in order of first use.
package idtrace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"strconv"

	"gofetch/internal/ml/torchfile"
	recorded "gofetch/internal/trace"
)

// Limits on a trace.
const (
	MaxRequests  = 1<<31 - 1
	MaxTables    = 1 << 16
	MaxLineBytes = 1 << 20
	MaxPreamble  = 100 // lines of titles and headers before the first id
)

// Options choose among a trace's columns, by name or by number from 1.
type Options struct {
	Column      string
	TableColumn string
}

// Trace is a sequence of requests.
type Trace struct {
	Requests []uint32 // dense ids
	Bags     int      // how many pooled lookups the requests came in, or 0 if the format does not say
	Notes    []string // what a user should know about how the input was read

	keys      keys
	firstRows []*big.Int // by table; nil for a trace of one table
}

// Distinct is the number of different ids.
func (t *Trace) Distinct() int { return t.keys.values.len }

// Tables is the number of tables, counting those up to the last that is used.
func (t *Trace) Tables() int { return max(len(t.firstRows), 1) }

// FirstRow is the number that AppendID gives to row 0 of a table.
func (t *Trace) FirstRow(table int) *big.Int { return t.firstRows[table] }

// AppendID appends an id as the input spelled it. With several tables it is the row's number when
// the tables are laid end to end, each as long as its largest requested row.
func (t *Trace) AppendID(dst []byte, id uint32) []byte {
	k := t.keys.at(id)
	if t.firstRows == nil {
		if k.space == negative {
			dst = append(dst, '-')
		}
		return strconv.AppendUint(dst, k.value, 10)
	}
	first := t.firstRows[k.space]
	if sum := first.Uint64() + k.value; first.IsUint64() && sum >= k.value {
		return strconv.AppendUint(dst, sum, 10)
	}
	return new(big.Int).Add(first, new(big.Int).SetUint64(k.value)).Append(dst, 10)
}

// ReadFile reads the trace at path, or standard input for "-".
func ReadFile(path string, options Options) (*Trace, error) {
	file, name := os.Stdin, "standard input"
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		file, name = opened, path
	}
	trace, err := Read(file, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return trace, nil
}

// Read reads a trace, telling its format from its content.
func Read(source io.Reader, options Options) (*Trace, error) {
	input := bufio.NewReaderSize(source, 1<<16)
	head, err := peek(input)
	if err == nil && bytes.HasPrefix(head, gzipMagic) {
		var unzipped *gzip.Reader
		if unzipped, err = gzip.NewReader(input); err != nil {
			return nil, gzipError(err)
		}
		source = gzipErrors{unzipped}
		input = bufio.NewReaderSize(source, 1<<16)
		head, err = peek(input)
	}
	b := newBuilder()
	switch {
	case err != nil:
	case bytes.HasPrefix(head, gzipMagic):
		err = errors.New("it is gzipped twice; unpack it once")
	case bytes.HasPrefix(head, npyMagic):
		err = readNPY(input, options, b)
	case bytes.HasPrefix(head, []byte(recorded.Magic)):
		err = readRecorded(source, input, options, b)
	case torchfile.Recognise(head):
		err = readTorch(source, input, options, b)
	default:
		err = readText(input, options, b)
	}
	if err != nil {
		return nil, err
	}
	return b.finish()
}

func peek(input *bufio.Reader) ([]byte, error) {
	head, err := input.Peek(len(recorded.Magic))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head, err
}

var gzipMagic = []byte{0x1f, 0x8b}

// gzipErrors keeps a broken gzip stream from passing for a fault in what it holds.
type gzipErrors struct{ io.Reader }

func (g gzipErrors) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = gzipError(err)
	}
	return n, err
}

func gzipError(err error) error {
	return errors.New("its gzip stream is truncated or damaged: " + err.Error())
}
