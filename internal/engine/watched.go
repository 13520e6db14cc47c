package engine

import (
	"math"
	"path"
	"strings"

	"gofetch/internal/host"
	"gofetch/internal/protocol"
)

// A job that opens dataAfter files with one suffix, in a folder or in neighbouring ones, is reading a dataset.
const dataAfter = 16

// watched finds the data of a job that names none. Engine.mu guards it.
type watched struct {
	clans     map[string]map[string]struct{} // the first files, by their folder's parent and their suffix
	families  map[protocol.Key]*watchedFamily
	appetites map[string]*appetite // by suffix
}

type watchedFamily struct {
	opens  int64 // not yet counted as misses
	looked bool
	state  protocol.State
}

// appetite is how much the job has lately read of each file, where its reads show.
type appetite struct {
	last         string
	bytes, files float64
}

func (w *watched) read(name string, bytes int64) {
	if w.appetites == nil || len(w.appetites) >= familyLimit {
		w.appetites = map[string]*appetite{}
	}
	a := w.appetites[path.Ext(name)]
	if a == nil {
		a = &appetite{}
		w.appetites[path.Ext(name)] = a
	}
	if name != a.last {
		a.last, a.bytes, a.files = name, a.bytes*0.9, a.files*0.9+1
	}
	a.bytes += float64(bytes)
}

// worthFetching is the size up to which a file is worth having whole. A job that reads only the
// headers of large files would wait longer for copies than it does for the source.
func (e *Engine) worthFetching(f *file) int64 {
	if a := e.watched.appetites[path.Ext(f.path)]; a != nil && !f.inPlan {
		return max(heldSize, int64(8*a.bytes/a.files))
	}
	return math.MaxInt64
}

// watch takes an open of a file that nothing has named as data.
func (e *Engine) watch(name string) {
	w := &e.watched
	if e.board.Guesses.Watched.Add(1); !e.learner.On() {
		return
	}
	if w.families == nil || len(w.families) >= familyLimit {
		w.clans, w.families = map[string]map[string]struct{}{}, map[protocol.Key]*watchedFamily{}
	}
	key, clan := e.board.FamilyOf(name), path.Dir(path.Dir(name))+"/"+path.Ext(name)
	f := w.families[key]
	if f == nil {
		f = &watchedFamily{}
		w.families[key] = f
	}
	if f.opens++; f.state != protocol.None {
		e.publishFamily(name, f.state) // the open crossed the verdict, or its slot has been taken
		return
	}
	if w.clans[clan] == nil {
		w.clans[clan] = map[string]struct{}{}
	}
	if len(w.clans[clan]) < dataAfter {
		w.clans[clan][name] = struct{}{}
	} else if !f.looked {
		f.looked = true
		go e.judgeFamily(f, name)
	}
}

func (e *Engine) judgeFamily(f *watchedFamily, name string) {
	seen, err := e.look(e.ctx, name, nil)
	file := err == nil && seen.Regular() && seen.Mount.Kind() != host.Virtual
	remote := file && e.mounts.remote(&seen)
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case !file:
		f.looked = false // another of the family may say more
	case remote:
		e.wake(protocol.Now())
		e.publishFamily(name, protocol.Data)
	case !seen.ThroughLink:
		e.publishFamily(name, protocol.Local)
	}
}

func (e *Engine) publishFamily(name string, state protocol.State) {
	key := e.board.FamilyOf(name)
	e.board.Publish(key, protocol.Slot{State: state, Checked: protocol.Now()})
	if f := e.watched.families[key]; f != nil {
		if f.state = state; state == protocol.Data {
			e.counters.Misses.Add(f.opens)
			f.opens = 0
		}
	}
}

// ofTheSystem knows what programs and compilers read beside their data.
func ofTheSystem(name string) bool {
	switch path.Ext(name) {
	case ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".cuh", ".o", ".a", ".jar", ".class", ".js", ".lua", ".pl", ".pm", ".rb", ".jl", ".R":
		return true
	}
	for _, folder := range []string{
		"/bin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/lib/", "/usr/lib64/", "/usr/include/", "/var/lib/dpkg/",
		"/usr/share/fonts/", "/usr/share/locale/", "/usr/share/terminfo/", "/usr/share/zoneinfo/",
	} {
		if strings.HasPrefix(name, folder) {
			return true
		}
	}
	return strings.HasSuffix(name, "/pyvenv.cfg") || strings.Contains(name, "/.git/") || strings.Contains(name, ".so.")
}
