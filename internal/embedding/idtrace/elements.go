package idtrace

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
)

// elements reads the numbers of a binary array.
type elements struct {
	input     *bufio.Reader
	kind      byte // 'i', 'u' or 'f'
	size      int
	bigEndian bool
	raw       [8]byte
	rounded   bool // some float32 was too large to tell from its neighbours
}

func newElements(input io.Reader, kind byte, size int, bigEndian bool) (*elements, error) {
	isInteger := (kind == 'i' || kind == 'u') && slices.Contains([]int{1, 2, 4, 8}, size)
	if !isInteger && (kind != 'f' || size != 4 && size != 8) {
		return nil, errors.New("its elements must be integers, float32 or float64")
	}
	return &elements{input: bufio.NewReaderSize(input, 1<<16), kind: kind, size: size, bigEndian: bigEndian}, nil
}

// bits reads one element without interpreting it.
func (e *elements) bits() (uint64, error) {
	if _, err := io.ReadFull(e.input, e.raw[:e.size]); err != nil {
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the file is truncated here")
		}
		return 0, err
	}
	if e.bigEndian {
		slices.Reverse(e.raw[:e.size])
	}
	return binary.LittleEndian.Uint64(e.raw[:]), nil
}

func (e *elements) number(bits uint64) (number, error) {
	switch {
	case e.kind == 'u':
		return number{magnitude: bits}, nil
	case e.kind == 'i':
		spare := 64 - 8*e.size
		return signed(int64(bits<<spare) >> spare), nil
	case e.size == 8:
		return fromFloat(math.Float64frombits(bits))
	}
	value := float64(math.Float32frombits(uint32(bits)))
	e.rounded = e.rounded || math.Abs(value) > 1<<24
	return fromFloat(value)
}

func (e *elements) next() (number, error) {
	bits, err := e.bits()
	if err != nil {
		return number{}, err
	}
	return e.number(bits)
}

func (e *elements) noteRounding(b *builder) {
	if e.rounded {
		b.note("the ids are float32 and some exceed 16,777,216, so neighbouring ids may have been merged when it was saved")
	}
}
