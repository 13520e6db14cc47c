package folders

import (
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// installedAfter is the age from which a folder of installed packages is still. Python itself lists each only once.
	installedAfter = 10 * time.Minute
	// leastTrust is enough to list a folder just ahead of a walk.
	leastTrust = 2 * time.Second
)

// trust is 0 unless no name has come or gone for a day. One that was unpacked since then earns trust by that time, and at least leastTrust.
func (l *Lister) trust(name string, info *source.File) time.Duration {
	switch {
	case info.Stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		return 0
	case l.options.Declared(name):
		return l.board.Revalidate()
	case protocol.NotData(name+"/") && time.Since(time.Unix(0, info.Stat.Modified)) >= installedAfter:
	case time.Since(time.Unix(0, info.Stat.Modified)) < protocol.StillAfter:
		return 0
	}
	earned := protocol.EarnedTrust(time.Since(time.Unix(0, info.Stat.Changed)), l.board.Revalidate())
	return max(earned, min(leastTrust, l.board.Revalidate())).Truncate(time.Millisecond)
}

// timesAreMadeUp reports whether a folder's times say nothing of its changes, and nothing else vouches for it.
func (l *Lister) timesAreMadeUp(name string, info *source.File) bool {
	return info.Mount.MayShowBucket() && !l.options.Declared(name) && !protocol.NotData(name+"/")
}

// holdsOldData reports whether a folder has many entries, of which some that are spread through it have long been still.
func (l *Lister) holdsOldData(folder string, all entries) bool {
	const sampled = 4
	count, at := all.count(), 0
	for name := range all.all() {
		if at++; count < bulkEntries {
			break
		} else if (count-at)%(count/sampled) != 0 {
			continue
		}
		file, err := l.options.Source.Backend(folder).Stat(l.ctx, folder+"/"+string(name), nil)
		if err != nil || !file.Regular() || time.Since(time.Unix(0, file.Stat.Modified)) < protocol.StillAfter {
			return false
		}
	}
	return count >= bulkEntries
}
