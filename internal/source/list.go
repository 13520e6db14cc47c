package source

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// ListingLimit is the most names that are taken from one folder.
const ListingLimit = 1 << 20

// List implements Backend.
func (*Mounts) List(ctx context.Context, folder, after string, visit func(Entry) bool) error {
	dir, err := os.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	for ctx.Err() == nil {
		some, err := dir.ReadDir(4096)
		for _, entry := range some {
			if after == "" && !visit(Entry{Name: entry.Name(), Type: entry.Type()}) {
				return nil
			}
			if after == entry.Name() {
				after = ""
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Names returns a folder's first million names in their stored order, those of folders with a final slash.
func Names(ctx context.Context, b Backend, folder string) (names []string, err error) {
	err = b.List(ctx, folder, "", func(e Entry) bool {
		if e.Type.IsDir() {
			e.Name += "/"
		}
		names = append(names, e.Name)
		return len(names) < ListingLimit
	})
	return names, err
}
