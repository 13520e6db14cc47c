package protocol

import (
	"encoding/binary"
	"math"
	"path"
	"time"
	"unsafe"

	"github.com/dchest/siphash"
)

// Stat is a file's stat, with times in nanoseconds.
type Stat struct {
	Device, Inode                       uint64
	Size, Blocks                        int64
	Accessed, Modified, Changed         int64
	Mode, User, Group, Links, BlockSize uint32
}

// Slot is the content of a slot. Generation and Checked are read before the check begins.
type Slot struct {
	State      State
	Flags      Flags
	Generation uint32
	Checked    int64
	// Trust is how long after Checked the slot may answer a call. With 0 it answers only calls that began before the check.
	Trust  time.Duration
	Serial uint64
	Stat   Stat
	// Header is that of an object which the job reads with its own client.
	Header string
}

// KeyOf hashes a path as the interposer does.
func (b *Board) KeyOf(name string) Key {
	low, high := siphash.Hash128(b.token.Low, b.token.High, unsafe.Slice(unsafe.StringData(name), len(name)))
	return Key{low, high}
}

// DeviceKey is the key of all folders on a device.
func (b *Board) DeviceKey(device uint64) Key {
	return b.KeyOf(string(binary.LittleEndian.AppendUint64(nil, device)))
}

// FamilyOf is the key of the files that share a path's folder and suffix.
func (b *Board) FamilyOf(name string) Key {
	folder, base := path.Split(name)
	one, other := b.KeyOf(folder), b.KeyOf(path.Ext(base))
	return Key{one.Low ^ other.Low, one.High ^ other.High}
}

// Publish gives the job a slot, in place of the key's earlier one or of its set's oldest.
// Only one goroutine may call it at a time.
func (b *Board) Publish(key Key, v Slot) {
	if v.Header != "" {
		v.Stat.Inode, v.Stat.Blocks = b.putHeader(v.Header), int64(len(v.Header))
	}
	set := b.slots[key.Low%(slots/ways)*ways:][:ways]
	s := &set[0]
	for i := range set {
		if set[i].key == key {
			s = &set[i]
			break
		}
		if set[i].worth() < s.worth() {
			s = &set[i]
		}
	}
	odd := s.sequence.Load() | 1 // it is odd already if an engine died here
	s.sequence.Store(odd)
	s.sequence.Load() // orders the store before the plain writes on every architecture
	s.state, s.flags, s.generation, s.key = v.State, v.Flags, v.Generation, key
	s.checked, s.serial, s.device, s.inode = v.Checked, v.Serial, v.Stat.Device, v.Stat.Inode
	s.size, s.blocks = v.Stat.Size, v.Stat.Blocks
	s.accessed, s.modified, s.changed = v.Stat.Accessed, v.Stat.Modified, v.Stat.Changed
	s.mode, s.user, s.group, s.links, s.blockSize = v.Stat.Mode, v.Stat.User, v.Stat.Group, v.Stat.Links, v.Stat.BlockSize
	s.trust = uint32(min(v.Trust.Milliseconds(), math.MaxUint32))
	s.sequence.Store(odd + 1)
	b.published.Store(1)
}

func (s *slot) worth() int64 {
	if s.state == None {
		return math.MinInt64
	}
	return s.checked
}

// Wake rouses the threads that wait for a slot on the key.
func (b *Board) Wake(key Key) {
	word := &b.wakeWords[key.High%wakeWords]
	word.Add(1)
	futex(word, futexWake, math.MaxInt32, nil)
}

// Fresh reports whether the slot may answer a call made at the given time.
func (b *Board) Fresh(v *Slot, at int64) bool {
	return v.State != None && v.Generation == b.Generation.Load() && at-v.Checked <= int64(v.Trust)
}

// Changed reports whether the job has written, renamed or deleted the file, by this path or another.
func (b *Board) Changed(key Key, stat *Stat) bool {
	var identity [16]byte
	binary.LittleEndian.PutUint64(identity[:], stat.Device)
	binary.LittleEndian.PutUint64(identity[8:], stat.Inode)
	return b.hasModified(key) || b.hasModified(b.KeyOf(string(identity[:])))
}

func (b *Board) hasModified(key Key) bool {
	bits := uint64(1)<<(key.High%64) | 1<<(key.High>>8%64) | 1<<(key.High>>16%64)
	return b.modified[key.Low%modifiedWords].Load()&bits == bits
}
