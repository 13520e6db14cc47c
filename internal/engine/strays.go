package engine

import (
	"path"
	"slices"
	"strings"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

const (
	// filesPerStray bounds the waste where the job needs only a few of a folder's files.
	filesPerStray = 64
	familyLimit   = 1 << 14
)

// family is the files of one folder and suffix, some of which the job has read cold with no plan.
type family struct {
	strays  int
	credit  int
	listing bool
	listed  bool
	names   []string // not yet swept
}

// strayed is the fallback for reads that nothing foretold: their neighbours are fetched as room allows.
func (e *Engine) strayed(name string) {
	key := e.board.FamilyOf(name)
	f := e.strays[key]
	if f == nil {
		if len(e.strays) >= familyLimit {
			clear(e.strays)
		}
		f = &family{}
		e.strays[key] = f
	}
	f.credit += filesPerStray
	if f.strays++; f.strays < 2 || f.listing || e.board.Sweep.Load() == protocol.SweepFull {
		return
	}
	if f.listed {
		e.sweepFamily(f, name)
		return
	}
	f.listing = true
	go func() {
		var names []string
		_ = e.limits.Request(e.ctx, func() error { names = e.neighbours(name); return nil }) // only the end of the run stops it
		e.mu.Lock()
		defer e.mu.Unlock()
		f.names, f.listing, f.listed = names, false, true
		e.sweepFamily(f, name)
		e.dispatch()
	}()
}

func (e *Engine) sweepFamily(f *family, stray string) {
	count := min(f.credit, len(f.names))
	if count == 0 {
		return
	}
	m := protocol.Message{Loader: "neighbours", Plan: -1, Kind: protocol.Sweep}
	folder, _ := path.Split(stray)
	for _, name := range f.names[:count] {
		m.Entries = append(m.Entries, protocol.Entry{Path: folder + name})
	}
	f.credit, f.names = f.credit-count, f.names[count:]
	e.board.Note("some reads could not be foretold, so their neighbours were fetched as room allowed")
	e.extend(e.planFor(&m), m.Entries)
}

// neighbours lists a file's family in name order, starting with it and wrapping round.
func (e *Engine) neighbours(name string) []string {
	folder, base := path.Split(name)
	names := slices.DeleteFunc(source.List(folder), func(other string) bool {
		return strings.HasSuffix(other, "/") || path.Ext(other) != path.Ext(base) || e.ignored(folder+other)
	})
	slices.Sort(names)
	after, _ := slices.BinarySearch(names, base)
	return slices.Concat(names[after:], names[:after])
}
