package fetch

import (
	"context"
	"encoding/json"
	"hash/maphash"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gofetch/internal/atomicfile"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/cost"
)

const (
	costsFile, costsVersion = "costs.json", 1
	// mostStoredCosts is how many sources' costs the cache directory keeps, and costsSize bounds their file.
	mostStoredCosts, costsSize = 64, 1 << 20
	lookedWords                = 1 << 14
)

// Witness is told what a Fetcher does at the sources. It must be safe for concurrent use, and quick.
type Witness interface {
	// LookedUp follows a look at a file's attributes, which took so many round trips with those for its folders.
	LookedUp(path string, from *Source, size int64, roundTrips int32)
	// Brought follows a read, which was for a copy or else loaded pages in place.
	Brought(path string, bytes int64, inPlace bool)
}

// Source is a mount or a bucket, with what its requests cost. It is safe for concurrent use.
type Source struct {
	// Name is the mount point, or the bucket's URL. Mount is zero for a bucket.
	Name  string
	Mount host.Mount
	Meter *cost.Meter

	fetcher   *Fetcher
	behavior  *behavior
	readahead func() int64
}

// storedCosts is the content of costsFile.
type storedCosts struct {
	Version int                    `json:"version"`
	Sources map[string]storedEntry `json:"sources"`
}

type storedEntry struct {
	Measured time.Time `json:"measured"`
	cost.Costs
}

// sources knows the costs of each source, and keeps them for runs that the cache serves wholly.
type sources struct {
	fetcher *Fetcher
	witness Witness // or nil
	known   sync.Map
	// looked has a bit for each path that has been looked at.
	looked *[lookedWords]atomic.Uint64
	seed   maphash.Seed
	stored func() storedCosts // call it only once the cache is open
}

// jobsFile is the context's key for the file as the job knows it, of which a request may read the object behind it.
type jobsFile struct{}

func (s *sources) init(f *Fetcher, witness Witness) {
	s.fetcher, s.witness, s.looked, s.seed = f, witness, new([lookedWords]atomic.Uint64), maphash.MakeSeed()
	s.stored = sync.OnceValue(s.read)
}

// SourceOf returns the Name of the Source that a path or URL is likely to lead to. It asks no source.
func (f *Fetcher) SourceOf(name string) string {
	if object, ok := protocol.ParseObject(name); ok {
		name = object.URL()
	}
	if !source.IsURL(name) {
		return f.posix.LikelyMount(name)
	}
	scheme, rest, _ := strings.Cut(name, "://")
	bucket, _, _ := strings.Cut(rest, "/")
	return scheme + "://" + bucket
}

// SourceAt returns the source of a place.
func (f *Fetcher) SourceAt(place *source.Place) *Source {
	name := place.Mount.Point
	if source.IsURL(place.Real) {
		name = f.SourceOf(place.Real)
	}
	key := mountKey{Mount: place.Mount}
	key.Point = name
	known, found := f.sources.known.Load(key)
	if !found {
		from := &Source{Name: name, Mount: place.Mount, fetcher: f, behavior: f.mounts.of(place), readahead: sync.OnceValue(place.Mount.Readahead)}
		if from.Meter = &from.behavior.meter; source.IsURL(name) {
			from.Meter = &cost.Meter{} // buckets have one behavior between them
		}
		known, _ = f.sources.known.LoadOrStore(key, from)
	}
	return known.(*Source)
}

// Streams reports whether the source is known to keep a download going for each handle.
func (s *Source) Streams() bool { return source.IsURL(s.Name) || source.Streams(s.Mount) }

func (s *Source) key() string { return s.Mount.Type + " " + s.Name }

// Costs returns what has been measured, and for the rest what an earlier run measured.
func (s *Source) Costs() cost.Costs {
	c := s.Meter.Costs(s.Streams())
	c.Readahead = float64(s.readahead())
	switch keeps := s.behavior.keeping.Load(); {
	case source.IsURL(s.Name):
		c.Forgets = new(true)
	case keeps != nil:
		c.Forgets = new(!*keeps)
	case !s.Mount.IsFUSE():
		c.Forgets = new(false)
	}
	if s.fetcher.Store() == nil {
		return c
	}
	return c.Or(s.fetcher.sources.stored().Sources[s.key()].Costs)
}

// Meter implements source.Timer.
func (s *sources) Meter(ctx context.Context, file *source.File) (*cost.Meter, string) {
	if mounted, ok := ctx.Value(jobsFile{}).(*source.File); ok {
		file = mounted
	}
	return s.fetcher.SourceAt(&file.Place).Meter, file.Path
}

// LookedUp implements source.Timer.
func (s *sources) LookedUp(ctx context.Context, file *source.File, took time.Duration) {
	if mounted, ok := ctx.Value(jobsFile{}).(*source.File); ok && mounted.Path != file.Path {
		return // the job would not have asked the store
	}
	from := s.fetcher.SourceAt(&file.Place)
	if protocol.IsObject(file.Path) {
		// The job's own request would be one that brings the bytes too, and so would the engine's if it has a body.
		if file.Body != nil {
			from.Meter.FirstByte(took)
		}
		if s.witness != nil {
			s.witness.LookedUp(file.Path, from, file.Stat.Size, 0)
		}
		return
	}
	// A further look at a file may be answered by the mount's own cache.
	if key := maphash.String(s.seed, file.Path); s.looked[key%lookedWords].Or(1<<(key>>58))&(1<<(key>>58)) == 0 {
		from.Meter.Saw(cost.Lookup, took/time.Duration(1+file.FolderTrips))
	}
	trips := file.FolderTrips
	if took >= cost.RoundTrip {
		trips++
	}
	if s.witness != nil {
		s.witness.LookedUp(file.Path, from, file.Stat.Size, trips)
	}
}

// Brought implements source.Timer.
func (s *sources) Brought(name string, bytes int64) {
	if s.witness != nil && bytes > 0 {
		s.witness.Brought(name, bytes, false)
	}
}

// Load measures a function that brings so many missing bytes of a file into memory in place.
// Follows says that it goes on where its descriptor's last load ended.
func (f *Fetcher) Load(file *source.File, missing int64, follows bool, load func() error) error {
	from, kind := f.SourceAt(&file.Place), cost.Read
	if follows && from.Streams() {
		kind = cost.ReadOn
	}
	request := from.Meter.Begin(kind, time.Duration(protocol.Now()))
	err := load()
	if from.Meter.End(request, time.Duration(protocol.Now()), missing, err != nil); err == nil && f.sources.witness != nil {
		f.sources.witness.Brought(file.Path, missing, true)
	}
	return err
}

func (s *sources) path() string { return filepath.Join(s.fetcher.Store().Root(), costsFile) }

// read takes a file that is damaged, or of another version, for an empty one.
func (s *sources) read() storedCosts {
	var all storedCosts
	if file, err := os.Open(s.path()); err == nil {
		defer file.Close()
		if json.NewDecoder(io.LimitReader(file, costsSize)).Decode(&all) != nil {
			all.Version = 0
		}
	}
	if all.Version != costsVersion || all.Sources == nil {
		return storedCosts{costsVersion, map[string]storedEntry{}}
	}
	maps.DeleteFunc(all.Sources, func(_ string, e storedEntry) bool { return !e.Valid() })
	return all
}

// save stores the costs of the sources that were read. Of two engines that do so at once, one's are lost.
func (s *sources) save() {
	measured := map[string]storedEntry{}
	for _, known := range s.known.Range {
		if from := known.(*Source); from.Mount.Kind() != host.Memory && len(from.Meter.Costs(false).Reads) > 0 {
			measured[from.key()] = storedEntry{time.Now().UTC(), from.Costs()}
		}
	}
	if len(measured) == 0 || s.fetcher.Store() == nil || s.fetcher.Store().Usage().Bytes == 0 {
		return
	}
	all := s.read()
	maps.Copy(all.Sources, measured)
	latestFirst := slices.SortedFunc(maps.Keys(all.Sources), func(a, b string) int { return all.Sources[b].Measured.Compare(all.Sources[a].Measured) })
	for _, key := range latestFirst[min(len(latestFirst), mostStoredCosts):] {
		delete(all.Sources, key)
	}
	if err := atomicfile.Write(s.path(), func(w io.Writer) error { return json.NewEncoder(w).Encode(all) }); err != nil {
		slog.Debug("the sources' costs were not stored", "error", err)
	}
}
