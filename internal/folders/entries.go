package folders

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"slices"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
)

// entries are a folder's, as getdents64 gives them.
type entries []byte

const nameOffset = 19

// all yields each entry's name and type, but for "." and "..".
func (e entries) all() iter.Seq2[[]byte, uint8] {
	return func(yield func([]byte, uint8) bool) {
		for rest := e; len(rest) > 0; {
			length := binary.LittleEndian.Uint16(rest[nameOffset-3:])
			name := rest.nameAt(0)
			if string(name) != "." && string(name) != ".." && !yield(name, rest[nameOffset-1]) {
				return
			}
			rest = rest[length:]
		}
	}
}

// offsets are those of the entries that all yields.
func (e entries) offsets() []int32 {
	offsets := make([]int32, 0, e.count())
	for name := range e.all() {
		offsets = append(offsets, int32(cap(e)-cap(name)-nameOffset))
	}
	return offsets
}

func (e entries) nameAt(offset int32) []byte {
	name := e[offset+nameOffset:]
	return name[:bytes.IndexByte(name, 0)]
}

func (e entries) count() (n int) {
	for range e.all() {
		n++
	}
	return n
}

// fitDirents reports whether each name fits libc's struct dirent, as some mounts' do not.
func (e entries) fitDirents() bool {
	for name := range e.all() {
		if len(name) > unix.NAME_MAX {
			return false
		}
	}
	return true
}

var errTooLarge = errors.New("the folder has too many entries")

// readEntries bypasses os.File, which drops the inode numbers and positions that the job is to be given. It calls moved before each batch.
func readEntries(ctx context.Context, folder string, moved func()) (all entries, err error) {
	const batch = 32 << 10
	fd, err := unix.Open(folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for ctx.Err() == nil {
		if len(all) > protocol.ListingsSize/2 {
			return nil, errTooLarge
		}
		moved()
		all = slices.Grow(all, batch)
		n, err := unix.Getdents(fd, all[len(all):len(all)+batch])
		if err != nil && !errors.Is(err, unix.EINTR) || err == nil && n == 0 {
			return all, err
		}
		all = all[:len(all)+max(n, 0)]
	}
	return nil, ctx.Err()
}
