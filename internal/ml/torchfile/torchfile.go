// Package torchfile reads what torch.save wrote, without running any of it.
//
// Such a file is a zip archive of one pickle and the tensors' bytes. A pickle is a program that may
// call anything; here it can only build plain data and describe tensors, and any other name that it
// mentions is an error. Tensors are streamed from the archive on request, so they may outgrow memory.
package torchfile

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
)

// Limits on what a file may hold, apart from its tensors' bytes.
const (
	MaxPickleBytes = 4 << 20
	MaxNesting     = 32
	MaxValues      = 1 << 20
	maxDimensions  = 8
)

// ErrLegacy is the error for files in the format that PyTorch wrote before version 1.6.
var ErrLegacy = errors.New("it is a bare pickle, as PyTorch wrote before 1.6; save it again with a newer torch.save")

// Recognise reports whether a file that starts with head claims to be a torch.save in either format.
func Recognise(head []byte) bool {
	return bytes.HasPrefix(head, []byte("PK\x03\x04")) || isPickle(head)
}

func isPickle(head []byte) bool { return len(head) >= 2 && head[0] == opProto && head[1] <= 5 }

// Read returns the saved object, built from nil, bool, int64, float64, string, []any (lists and
// tuples), map[string]any (integer keys in decimal) and *Tensor. Tensors read from r later on.
func Read(r io.ReaderAt, size int64) (any, error) {
	head := make([]byte, 2)
	if _, err := r.ReadAt(head, 0); err == nil && isPickle(head) {
		return nil, ErrLegacy
	}
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, fmt.Errorf("it is truncated, or not a file from torch.save (%w)", err)
	}
	records := make(map[string]*zip.File, len(archive.File))
	for _, record := range archive.File {
		// Every record is under one folder, named after the file as it was first saved.
		_, name, _ := strings.Cut(record.Name, "/")
		records[name] = record
	}
	if records["data.pkl"] == nil {
		return nil, errors.New("it is a zip archive, but not one from torch.save: it has no data.pkl")
	}
	if record := records["byteorder"]; record != nil {
		if order, err := readSmall(record); err != nil || string(order) != "little" {
			return nil, errors.New("it is damaged, or was saved on a big-endian machine")
		}
	}
	program, err := readSmall(records["data.pkl"])
	if err != nil {
		return nil, err
	}
	return unpickle(program, records)
}

func readSmall(record *zip.File) ([]byte, error) {
	name := path.Base(record.Name)
	if record.UncompressedSize64 > MaxPickleBytes {
		return nil, fmt.Errorf("its %s has %d bytes, over the limit of %d; save numbers as tensors, not lists",
			name, record.UncompressedSize64, MaxPickleBytes)
	}
	reader, err := open(record)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(reader)
	if err != nil {
		return nil, fmt.Errorf("its %s is damaged: %w", name, err)
	}
	return content, nil
}

// open refuses compressed records. torch.save writes none, and without them no record can be
// larger than the file.
func open(record *zip.File) (io.Reader, error) {
	if record.Method != zip.Store || record.CompressedSize64 != record.UncompressedSize64 {
		return nil, fmt.Errorf("its record %.80q is compressed, which torch.save never does", record.Name)
	}
	reader, err := record.Open()
	if err != nil {
		return nil, fmt.Errorf("its record %.80q is damaged: %w", record.Name, err)
	}
	return reader, nil
}
