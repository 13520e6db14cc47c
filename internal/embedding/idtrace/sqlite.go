package idtrace

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"gofetch/internal/predict"
	"gofetch/internal/trace"
)

// readRecorded reads a database of `gofetch run --traces`. Each file, or range far into one, is an
// id, numbered from 1 in order of first use. Input is source, buffered.
func readRecorded(source io.Reader, input *bufio.Reader, options Options, b *builder) error {
	if options != (Options{}) {
		return errors.New("a trace database has no columns to choose from")
	}
	file, _ := source.(*os.File)
	if _, err := sizeOf(file); err != nil || file == os.Stdin {
		if file, err = os.CreateTemp("", "gofetch-trace-"); err != nil {
			return err
		}
		defer os.Remove(file.Name())
		defer file.Close()
		if size, err := io.Copy(file, io.LimitReader(input, MaxUnpackedBytes+1)); err != nil {
			return err
		} else if size > MaxUnpackedBytes {
			return errors.New("it is too large to unpack; unpack it yourself")
		}
	}
	db, err := trace.OpenDB(context.Background(), file.Name())
	if err != nil {
		return err
	}
	defer db.Close()
	ids := map[predict.Item]uint64{}
	return db.Each(context.Background(), trace.Filter{Jumps: true}, func(a *trace.Access) error {
		item := predict.AccessOf(a).Item
		if ids[item] == 0 {
			ids[item] = uint64(len(ids) + 1)
		}
		return b.add(number{magnitude: ids[item]})
	})
}
