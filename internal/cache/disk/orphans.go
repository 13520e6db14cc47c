package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// CollectOrphans removes the copies that no entry names, if a crash or a power loss may have left some.
// It lists every folder, so call it in the background.
func (s *Store) CollectOrphans(ctx context.Context) error {
	needed := false
	if err := s.update(func() error { needed = s.index.orphans != 0; return nil }); err != nil || !needed {
		return err
	}
	_, err := s.removeOrphans(ctx)
	return err
}

// removeOrphans lists before it reads the index. A copy is claimed before it is made, so a listed
// one that has no entry afterwards is an orphan, or a victim on its way out.
func (s *Store) removeOrphans(ctx context.Context) (removed int64, err error) {
	var before uint32
	if err := s.update(func() error { before = s.index.orphans; return nil }); err != nil {
		return 0, err
	}
	listed, err := s.listCopies(ctx)
	if err != nil {
		return 0, err
	}
	var named []uint64
	err = s.update(func() error {
		for i := range s.index.table {
			if e := &s.index.table[i]; e.state != empty {
				named = append(named, e.serial)
			}
		}
		return s.checkInPlace() // or the listed copies are another index's
	})
	if err != nil {
		return 0, err
	}
	for _, serial := range named {
		delete(listed, serial)
	}
	for serial := range listed {
		var info unix.Stat_t
		if unix.Lstat(s.Path(serial), &info) != nil || !isCopy(&info) {
			continue
		}
		if err := errors.Join(ctx.Err(), s.sys.unlink(s.Path(serial))); err != nil {
			return removed, err
		}
		removed++
	}
	return removed, s.update(func() error {
		for slot := range slotCount {
			if s.index.slots[slot].heartbeat == 0 {
				s.clearDrafts(slot)
			}
		}
		if s.index.orphans == before {
			s.index.orphans = 0
		}
		return nil
	})
}

func (s *Store) listCopies(ctx context.Context) (map[uint64]struct{}, error) {
	listed := map[uint64]struct{}{}
	for folder := range uint64(copyFolders) {
		names, err := os.ReadDir(s.path(folderName(folder)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, name := range names {
			serial, err := strconv.ParseUint(name.Name(), 16, 64)
			if err == nil && copyName(serial) == folderName(folder)+"/"+name.Name() {
				listed[serial] = struct{}{}
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return listed, nil
}
