// Package probe measures storage by reading files that are there already. It writes nothing, and reads
// past the page cache, so that it is not fooled by it. Without O_DIRECT that means dropping a range's pages first.
package probe

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	page = 4096
	// pieceLimit is the most that one reader takes from a file, in steps of blockSize.
	pieceLimit, blockSize = 2 << 20, 256 << 10
	patience              = 2 * time.Second
)

// ErrNothing means that no file could be read.
var ErrNothing = errors.New("no file with anything in it could be read")

// File is a regular file that is not empty.
type File struct {
	Path string
	Size int64
}

// Describe keeps the paths that lead to such files.
func Describe(paths []string) (files []File) {
	for _, path := range paths {
		if facts, err := os.Stat(path); err == nil && facts.Mode().IsRegular() && facts.Size() > 0 {
			files = append(files, File{path, facts.Size()})
		}
	}
	return files
}

// MeanSize is 0 for no files.
func MeanSize(files []File) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size / int64(max(len(files), 1))
}

// read returns how much of a range it got before the context ended.
func read(ctx context.Context, path string, offset, length int64) (got int64, err error) {
	const flags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY
	fd, err := unix.Open(path, flags|unix.O_DIRECT, 0)
	if errors.Is(err, unix.EINVAL) { // the only way past this file system's cache is to drop the range
		if fd, err = unix.Open(path, flags, 0); err == nil {
			_ = unix.Fadvise(fd, offset, length, unix.FADV_DONTNEED)
		}
	}
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	buffer, err := unix.Mmap(-1, 0, int(min(length+page-1, blockSize)/page*page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return 0, err
	}
	defer unix.Munmap(buffer) //nolint:errcheck // it was just mapped
	for got < length && (got == 0 || ctx.Err() == nil) {
		n, err := unix.Pread(fd, buffer, offset+got)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return got, &os.PathError{Op: "read", Path: path, Err: err}
		}
		if got += int64(n); n < len(buffer) {
			break
		}
	}
	return got, nil
}

// Latencies opens each file in turn and reads its first page, and returns the times that this took, shortest first.
func Latencies(ctx context.Context, files []File) ([]time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var times []time.Duration
	failure := ErrNothing
	for _, f := range files {
		began := time.Now()
		if _, err := read(ctx, f.Path, 0, page); err != nil {
			failure = err
		} else if times = append(times, time.Since(began)); ctx.Err() != nil {
			break
		}
	}
	if len(times) == 0 {
		return nil, failure
	}
	slices.Sort(times)
	return times, nil
}

type piece struct {
	path           string
	offset, length int64
}

// pieces takes the start of every file, and then later parts of those that have them.
func pieces(files []File, limit int) (all []piece) {
	for offset, more := int64(0), true; more && len(all) < limit; offset += pieceLimit {
		more = false
		for _, f := range files {
			if f.Size > offset && len(all) < limit {
				all, more = append(all, piece{f.Path, offset, min(f.Size-offset, pieceLimit)}), true
			}
		}
	}
	return all
}

// Flow is what some readers got from the files.
type Flow struct {
	Reads, Bytes int64
	Took         time.Duration
}

// Read has some readers take pieces of the files, each piece once, up to a number of pieces or for two seconds.
func Read(ctx context.Context, files []File, readers, limit int) (Flow, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	all, began := pieces(files, limit), time.Now()
	var next, reads, bytes atomic.Int64
	var reading sync.WaitGroup
	for range min(readers, len(all)) {
		reading.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(all)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				if got, _ := read(ctx, all[i].path, all[i].offset, all[i].length); got > 0 { // the other files are measure enough
					reads.Add(1)
					bytes.Add(got)
				}
			}
		})
	}
	reading.Wait()
	if reads.Load() == 0 {
		return Flow{}, ErrNothing
	}
	return Flow{reads.Load(), bytes.Load(), time.Since(began)}, nil
}

// Burst estimates the bytes a second that the storage can give, from one round of reads that all begin at
// once. A round trip is taken off their time, since a steady stream would hide it.
func Burst(ctx context.Context, files []File, reads int) (float64, error) {
	alone, err := Latencies(ctx, files[:min(len(files), 3)])
	if err != nil {
		return 0, err
	}
	flow, err := Read(ctx, files, reads, reads)
	if err != nil {
		return 0, err
	}
	return float64(flow.Bytes) / max(flow.Took-alone[0], flow.Took/8).Seconds(), nil
}
