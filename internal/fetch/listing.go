package fetch

import (
	"sync"
	"time"

	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// listedMounts are those whose files have extents on the board. The job knows a file by its device and inode,
// which the next mount may use again.
type listedMounts struct {
	mu       sync.Mutex
	changes  uint64
	byDevice map[uint64]source.Place // of one file each
}

func (f *Fetcher) stillMounted(place *source.Place) bool {
	now, err := f.posix.Locate(place.Real)
	return err == nil && now.Mount == place.Mount && now.Origin == place.Origin
}

// CheckMounts withdraws all extents if a mount that had any is gone. Those in use are soon listed again.
func (f *Fetcher) CheckMounts() {
	m := &f.listed
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.byDevice) == 0 || m.changes == host.MountChanges() {
		return
	}
	m.changes = host.MountChanges()
	for _, place := range m.byDevice {
		if !f.stillMounted(&place) {
			f.extents.Clear()
			clear(m.byDevice)
		}
	}
}

// list tells the job of a file's extents. Only an old file's attributes are trusted.
func (t *task) list(file *source.File, all ...protocol.Extent) {
	if t.extents == nil || file.IsObject() {
		return
	}
	trust, flags := time.Duration(0), protocol.ServingFlags(0)
	if time.Since(time.Unix(0, file.Stat.Modified)) >= protocol.StillAfter {
		trust = protocol.EarnedTrust(time.Since(time.Unix(0, file.Stat.Changed)), time.Duration(t.settings.Revalidate))
	}
	if t.settings.Data.Covers(file.Path) {
		trust = time.Duration(t.settings.Revalidate)
	}
	if keeps := t.mounts.of(&file.Place).keeping.Load(); file.Mount.IsFUSE() && (keeps == nil || !*keeps) {
		flags = protocol.AskServer
	}
	t.CheckMounts()
	if !t.stillMounted(&file.Place) {
		return
	}
	t.listed.mu.Lock()
	defer t.listed.mu.Unlock()
	t.listed.byDevice[file.Stat.Device] = file.Place
	t.extents.List(t.board.VersionOf(&file.Stat), trust, protocol.AskServer, flags, all...)
}

// withdraw takes off the board the chunks at these offsets, and the whole copy, which the cache has lost.
func (t *task) withdraw(file *source.File, missing []int64) {
	size, step, version := file.Stat.Size, ChunkSize(file.Stat.Size), t.board.VersionOf(&file.Stat)
	if size > step {
		t.extents.Withdraw(version, protocol.Extent{Length: size, Cell: cellFor(size)})
	}
	for _, at := range missing {
		t.extents.Withdraw(version, protocol.Extent{Offset: at, Length: min(step, size-at), Cell: step})
	}
}
