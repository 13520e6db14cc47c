package trainset

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// arrays writes .npy files a row at a time, and reports the first error when closed.
type arrays struct {
	dir  string
	open []*array
	err  error
}

type array struct {
	file     *os.File
	writer   *bufio.Writer
	dtype    string
	rowShape []int
	rows     int
}

const npyHeaderBytes = 128

func (a *arrays) create(name string, rowShape ...int) *array {
	file, err := os.Create(filepath.Join(a.dir, name+".npy"))
	created := &array{file: file, writer: bufio.NewWriterSize(file, 1<<16), dtype: "<f4", rowShape: rowShape}
	if err != nil {
		a.err = err
	} else {
		a.open = append(a.open, created)
	}
	_, _ = created.writer.Write(make([]byte, npyHeaderBytes)) // filled in once the rows are counted
	return created
}

func (a *array) add(row ...float32) { a.write(row) }

func (a *array) write(row any) {
	a.rows++
	_ = binary.Write(a.writer, binary.LittleEndian, row) // Flush reports the error
}

func (a *array) header() []byte {
	var shape strings.Builder
	for _, size := range a.rowShape {
		fmt.Fprintf(&shape, " %d,", size)
	}
	const length = npyHeaderBytes - 10
	fields := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%d,%s)}", a.dtype, a.rows, shape.String())
	return fmt.Appendf(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), length), "%-*s\n", length-1, fields)
}

func (a *arrays) close() error {
	for _, written := range a.open {
		flushErr := written.writer.Flush()
		_, headerErr := written.file.WriteAt(written.header(), 0)
		if err := errors.Join(flushErr, headerErr, written.file.Close()); a.err == nil {
			a.err = err
		}
	}
	return a.err
}
