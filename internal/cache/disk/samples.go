package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/sample"
)

// A sample's serial comes from its key, so that a job finds it without asking. No counted serial has this bit.
const sampleBit = 1 << 63

var draftName = regexp.MustCompile(`^[0-9a-f]{32}$`)

// SampleKey is the index's form of the key in a sample's entry.
func SampleKey(key [16]byte) Key {
	return Key{binary.LittleEndian.Uint64(key[:]), binary.LittleEndian.Uint64(key[8:])}
}

// SamplePath returns where a sample is, if the cache has it.
func (s *Store) SamplePath(key Key) string { return s.Path(key.Low | sampleBit) }

func (e *entry) isSample() bool { return e.serial&sampleBit != 0 }

// holds returns the kind of samples in a row, or 0 for copies, whose rows have odd ids.
func (d *dataset) holds() sample.Kind {
	if kind := sample.Kind(d.id & 7 >> 1); d.id&1 == 0 && kind <= sample.Prepared {
		return kind
	}
	return 0
}

func sampleRowID(kind sample.Kind, root string) uint64 { return datasetID(root)&^7 | uint64(kind)<<1 }

// SampleRow returns the row for one kind of samples made from the data under a root.
func (s *Store) SampleRow(kind sample.Kind, root string) (Dataset, error) {
	row, err := s.row(sampleRowID(kind, root), root)
	if err == nil && row == 0 {
		err = fmt.Errorf("it has %d datasets already, which is the most", datasetCount-1)
	}
	return row, err
}

// SampleRoom is how the budget stands for one engine's samples.
type SampleRoom struct {
	// Available is the budget, less what is pinned and what only other running engines use.
	Available int64
	// Used is what the rows that this engine uses take, and Present what all rows take, by kind.
	Used, Present [sample.Prepared + 1]int64
}

// ShareOut sets how much of each kind this engine's own copies leave alone, and returns the room.
func (s *Store) ShareOut(shares [sample.Prepared + 1]int64) (room SampleRoom, err error) {
	err = s.update(func() error {
		s.shares, room = shares, s.sampleRoom()
		return nil
	})
	return room, err
}

func (s *Store) sampleRoom() (room SampleRoom) {
	room.Available, _ = s.limits()
	for i := range s.index.datasets {
		set := &s.index.datasets[i]
		room.Present[set.holds()] += set.bytes
		if set.slots&s.bit() != 0 {
			room.Used[set.holds()] += set.bytes
		}
		if set.slots != 0 && set.slots&s.bit() == 0 {
			room.Available -= set.bytes
		} else {
			room.Available -= set.pinned
		}
	}
	room.Available = max(room.Available, 0)
	return room
}

func (s *Store) evictOverShare() bool {
	if !s.usesSamples {
		return false
	}
	room := s.sampleRoom()
	for kind := sample.Decoded; kind <= sample.Prepared; kind++ {
		if room.Used[kind] > s.shares[kind] && !s.exhausted.samples[kind] {
			// Samples that another engine uses too are left to the one whose share is larger.
			if s.evictNext(func(e *entry) bool { return s.ownSample(e, kind) }) {
				return true
			}
			s.exhausted.samples[kind] = true
		}
	}
	return false
}

func (s *Store) ownSample(e *entry, kind sample.Kind) bool {
	set := &s.index.datasets[e.dataset]
	return set.holds() == kind && set.slots == s.bit()
}

// DropSamples removes up to so many of this engine's samples that were last used before a time,
// and returns how many it found.
func (s *Store) DropSamples(kind sample.Kind, before time.Time, most int) (dropped int, err error) {
	err = s.update(func() error {
		for dropped < most && s.evictNext(func(e *entry) bool { return s.ownSample(e, kind) && int64(e.used) < before.Unix() }) {
			dropped++
		}
		return nil
	})
	return dropped, err
}

func draftFolder(slot int) string { return fmt.Sprintf("drafts-%02x", slot) }

func (s *Store) draftPath(key Key) string {
	return fmt.Sprintf("%s/%s/%016x%016x", s.root, draftFolder(s.slot), key.Low, key.High)
}

// OpenDrafts makes the folder in which this engine's job writes samples, and returns its number.
func (s *Store) OpenDrafts() (int, error) {
	return s.slot, s.update(func() error {
		s.clearDrafts(s.slot)
		return s.makeFolder(draftFolder(s.slot))
	})
}

// makeFolder makes only the last folder. If the root is gone, so is the index that would account for what is written.
func (s *Store) makeFolder(name string) error {
	folder := s.path(name)
	if err := s.sys.do("mkdir", folder, func() error { return unix.Mkdir(folder, 0o700) }); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// clearDrafts removes a slot's folder of drafts. What it cannot remove is tried again by CollectOrphans.
func (s *Store) clearDrafts(slot int) {
	folder := s.path(draftFolder(slot))
	names, _ := os.ReadDir(folder) // most slots have none
	for _, name := range names {
		if draftName.MatchString(name.Name()) && s.sys.unlink(folder+"/"+name.Name()) != nil {
			s.index.leftOrphan()
		}
	}
	if unix.Rmdir(folder) == unix.ENOTEMPTY { //nolint:errorlint // a bare error number
		s.index.leftOrphan()
	}
}

// Reserve charges this engine for up to so many bytes of drafts, and returns how many it got.
// It never evicts samples that are within their share.
func (s *Store) Reserve(bytes int64, need Need) (granted int64, err error) {
	err = s.update(func() error {
		for n := 0; n < 1024 && !s.fits(bytes, 1) && s.evictShort(need); {
			n++
		}
		if budget, _ := s.limits(); s.fits(0, 1) {
			granted = min(bytes, budget-s.index.bytes-s.index.reserved())
		}
		s.index.slots[s.slot].reserved += granted
		return nil
	})
	return granted, err
}

// Unreserve gives back room that will not be written. If that is because the disk is full, the budget is lowered.
func (s *Store) Unreserve(bytes int64, full bool) error {
	return s.update(func() error {
		if s.unreserve(bytes); full {
			s.shrink()
		}
		return nil
	})
}

func (s *Store) unreserve(bytes int64) {
	mine := &s.index.slots[s.slot]
	mine.reserved = max(mine.reserved-bytes, 0)
}

// WriteDraft does for an engine what a job does for itself. The room must have been reserved.
func (s *Store) WriteDraft(key Key, data []byte) error {
	path := s.draftPath(key)
	fd, err := s.sys.open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, copyMode)
	if err != nil {
		return err
	}
	if err := errors.Join(s.sys.write(fd, path, data, 0), s.sys.close(fd, path)); err != nil {
		return errors.Join(err, s.sys.unlink(path))
	}
	return nil
}

// Adopt publishes a finished draft in place of any sample with its key, and returns the reserved
// room that the draft had taken, which is no longer reserved even if it fails.
func (s *Store) Adopt(key Key, row Dataset) (charge int64, err error) {
	draft := s.draftPath(key)
	var info unix.Stat_t
	if err := unix.Lstat(draft, &info); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: draft, Err: err}
	}
	err = s.update(func() error {
		charge = Charge(info.Size)
		s.unreserve(charge)
		if s.index.find(key) != nil {
			s.drop(key)
		}
		if err := s.growTable(); err != nil {
			return err
		}
		serial := key.Low | sampleBit
		s.index.insert(entry{key: key, serial: serial, size: info.Size, state: ready, dataset: uint8(row), used: uint32(time.Now().Unix())})
		s.usesSamples = true
		err := s.sys.rename(draft, s.Path(serial))
		if errors.Is(err, fs.ErrNotExist) && s.makeFolder(folderName(serial)) == nil {
			err = s.sys.rename(draft, s.Path(serial))
		}
		if err != nil {
			s.index.remove(key)
		}
		return err
	})
	if err != nil {
		err = errors.Join(err, s.sys.unlink(draft))
	}
	return charge, err
}

// UseSamples records that the job has read some samples, which counts as using their rows.
func (s *Store) UseSamples(keys []Key) error {
	return s.update(func() error {
		now := uint32(time.Now().Unix())
		for _, key := range keys {
			if e := s.index.find(key); e != nil {
				e.used, s.usesSamples = now, true
				s.index.datasets[e.dataset].slots |= s.bit()
			}
		}
		return nil
	})
}

// DiscardSample removes a sample that a job could not use.
func (s *Store) DiscardSample(key Key) error { return s.Discard(Lease{key, key.Low | sampleBit}) }

// ReadSample returns a sample's entry, checked.
func (s *Store) ReadSample(key Key) ([]byte, sample.Header, error) {
	file, err := os.OpenFile(s.SamplePath(key), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, sample.Header{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, sample.Header{}, err
	}
	data := make([]byte, min(info.Size(), sample.Limit+1))
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, sample.Header{}, err
	}
	header, err := sample.Check(data)
	if err == nil && SampleKey(header.Key) != key {
		err = sample.ErrDamaged
	}
	return data, header, err
}
