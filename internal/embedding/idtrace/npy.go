package idtrace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
)

var (
	npyMagic = []byte("\x93NUMPY")
	npyType  = regexp.MustCompile(`'descr':\s*'([<>|=])([a-zA-Z])(\d*)'`)
	npyOrder = regexp.MustCompile(`'fortran_order':\s*True`)
	npyShape = regexp.MustCompile(`'shape':\s*\((\d+)L?,\s*(?:(\d{1,5})L?,?\s*)?\)`)
)

const maxNPYHeader = 1 << 16

func readNPYHeader(input io.Reader) ([]byte, error) {
	start := make([]byte, 12)
	if _, err := io.ReadFull(input, start[:10]); err != nil {
		return nil, err
	}
	if major := start[6]; major < 1 || major > 3 {
		return nil, fmt.Errorf("version %d is unknown", major)
	} else if major > 1 {
		if _, err := io.ReadFull(input, start[10:]); err != nil {
			return nil, err
		}
	}
	length := binary.LittleEndian.Uint32(start[8:])
	if length > maxNPYHeader {
		return nil, fmt.Errorf("it has %d bytes, over the limit of %d", length, maxNPYHeader)
	}
	header := make([]byte, length)
	_, err := io.ReadFull(input, header)
	return header, err
}

// readNPY reads a vector of ids, or a matrix with a request in each row.
func readNPY(input io.Reader, options Options, b *builder) error {
	header, err := readNPYHeader(input)
	if err != nil {
		return fmt.Errorf("its .npy header is truncated or damaged: %w", err)
	}
	dtype, dimensions := npyType.FindSubmatch(header), npyShape.FindSubmatch(header)
	if dtype == nil || dimensions == nil {
		return errors.New("a .npy trace must be an array of plain numbers, with one dimension or two")
	}
	size, _ := strconv.Atoi(string(dtype[3]))
	values, err := newElements(input, dtype[2][0], size, dtype[1][0] == '>')
	if err != nil {
		return err
	}
	rows, _ := strconv.Atoi(string(dimensions[1]))
	if rows > MaxRequests {
		return fmt.Errorf("it claims more than %d requests", MaxRequests)
	}
	shape := &layout{table: -1, width: 1}
	if dimensions[2] != nil {
		shape.width, _ = strconv.Atoi(string(dimensions[2]))
	}
	if options == (Options{}) {
		err = shape.guess(nil)
	} else {
		err = shape.choose(nil, options)
	}
	if err == nil {
		err = shape.readMatrix(values, rows, npyOrder.Match(header), b)
	}
	if err == nil {
		err = expectEnd(values.input)
	}
	if err == nil && shape.guessed {
		err = b.checkGuessedTables()
	}
	values.noteRounding(b)
	return err
}

func (shape *layout) readMatrix(values *elements, rows int, byColumn bool, b *builder) error {
	first, last := min(shape.id, shape.table), max(shape.id, shape.table)
	var waiting chunked[uint64] // by row: the first of two wanted columns, when the file goes column by column
	var earlier uint64
	for i := range rows * shape.width {
		row, column := i/shape.width, i%shape.width
		if byColumn {
			row, column = i%rows, i/rows
		}
		bits, err := values.bits()
		switch {
		case err != nil:
		case column == first && byColumn:
			waiting.add(bits)
		case column == first:
			earlier = bits
		case column == last:
			if waiting.len > 0 {
				earlier = waiting.at(uint32(row))
			}
			err = shape.addCells(values, earlier, bits, b)
		}
		if err != nil {
			return fmt.Errorf("row %d: %w", row, err)
		}
	}
	return nil
}

func (shape *layout) addCells(values *elements, earlier, later uint64, b *builder) error {
	if shape.table > shape.id {
		earlier, later = later, earlier
	}
	id, err := values.number(later)
	if err != nil {
		return err
	}
	if shape.table < 0 {
		return b.add(id)
	}
	table, err := values.number(earlier)
	if err != nil {
		return err
	}
	return b.addRow(table, id)
}

// expectEnd also makes a gzip stream check its sum.
func expectEnd(input io.ByteReader) error {
	_, err := input.ReadByte()
	if err == nil {
		return errors.New("more bytes follow the array; save one array to a file")
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
