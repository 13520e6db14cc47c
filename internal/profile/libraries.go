package profile

import (
	"context"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// The libraries of a process that keeps opening code are looked for this often.
	librariesEvery = 250 * time.Millisecond
	// A library is surveyed in pieces, and a range spans gaps of up to longestGap, which cost less than a request.
	piece, longestGap, longestLoad = 16 << 10, 32 << 10, 2 << 20
	// blindLoad is how much of a library is loaded if the kernel does not tell which of its pages were used.
	blindLoad = 64 << 20
	// surveyedAtOnce keeps the last survey short, since the end of the job waits for it.
	surveyedAtOnce = 32
)

// survey is the last look at a process, and the size of its libraries' code then.
type survey struct {
	at    time.Time
	bytes uint64
}

// findLibraries looks among a process's mappings, since the dynamic loader opens libraries unseen.
func (k *Keeper) findLibraries(ctx context.Context, s seen) {
	last := k.surveys[s.pid]
	if time.Since(last.at) < librariesEvery {
		return
	}
	process, _ := procfs.NewProc(int(s.pid))
	status, _ := process.NewStatus() // one that has ended has no libraries
	if k.surveys[s.pid] = (survey{time.Now(), status.VmLib}); status.VmLib == last.bytes {
		return
	}
	if !k.keepsPages(ctx, s.Path) { // the first answer for a mount takes some opens, which a module can spare
		return
	}
	maps, _ := process.ProcMaps() // as above
	// The kernel places each mapping below the last.
	for i := len(maps) - 1; i >= 0; i-- {
		library := Step{Kind: Load, Path: maps[i].Pathname}
		if maps[i].Perms.Execute && protocol.ValidPath(library.Path) && !k.has[library] && k.isRemote(library.Path) && k.keepsPages(ctx, library.Path) {
			k.add(library)
		}
	}
}

// keepsPages is false where a look at a library would drop the pages that the job is running.
func (k *Keeper) keepsPages(ctx context.Context, name string) bool {
	file, err := k.options.Fetcher.Stat(ctx, name)
	return err == nil && k.options.Fetcher.KeepsPages(ctx, &file)
}

// surveyInTime is withRanges, but gives up once it has gone on for surveyWithin after the context's end.
func surveyInTime(ctx context.Context, steps []Step) (all []Step, done bool) {
	result := make(chan []Step, 1)
	go func() { result <- withRanges(steps) }()
	select {
	case all = <-result:
		return all, true
	case <-ctx.Done():
	}
	select {
	case all = <-result:
		return all, true
	case <-time.After(surveyWithin):
		return nil, false
	}
}

// withRanges gives each library the ranges of it that are in memory.
func withRanges(steps []Step) (all []Step) {
	var surveys errgroup.Group
	surveys.SetLimit(surveyedAtOnce)
	ranges := make([][]Step, len(steps))
	for i, s := range steps {
		if ranges[i] = steps[i : i+1]; s.Kind == Load {
			surveys.Go(func() error { ranges[i] = usedRanges(s.Path); return nil })
		}
	}
	_ = surveys.Wait() // none fails
	for _, some := range ranges {
		all = append(all, some...)
	}
	return all
}

func usedRanges(library string) (ranges []Step) {
	fd, err := source.Open(library)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	size, _ := unix.Seek(fd, 0, unix.SEEK_END) // with no size there are no ranges
	view := pagecache.NewView(fd, size)
	if view == nil {
		for at := int64(0); at < min(size, blindLoad); at += longestLoad {
			ranges = append(ranges, Step{Kind: Load, Offset: at, Length: longestLoad, Path: library})
		}
		return ranges
	}
	defer view.Close()
	for at := range view.ResidentPieces(piece) {
		if last := len(ranges) - 1; last >= 0 && at-ranges[last].end() <= longestGap && at+piece-ranges[last].Offset <= longestLoad {
			ranges[last].Length = at + piece - ranges[last].Offset
		} else {
			ranges = append(ranges, Step{Kind: Load, Offset: at, Length: piece, Path: library})
		}
	}
	return ranges
}
