// Package doctor examines a machine and a dataset before a run: the storage, the budgets, the hooks
// and the way to the GPUs. It only reads the dataset.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
	"gofetch/internal/host"
	"gofetch/internal/source"
)

// Findings are all that the doctor found. Its JSON is what `gofetch doctor --json` prints.
type Findings struct {
	Version   int       `json:"version"`
	Path      string    `json:"path"`
	Mount     Mount     `json:"mount"`
	Dataset   Dataset   `json:"dataset"`
	Storage   Storage   `json:"storage"`
	Budgets   Budgets   `json:"budgets"`
	Hooks     Hooks     `json:"hooks"`
	Strategy  Strategy  `json:"strategy"`
	GPUDirect GPUDirect `json:"gpudirect"`
}

// Mount is the one that holds the data.
type Mount struct {
	Point  string `json:"point"`
	Type   string `json:"type"`
	Source string `json:"source"`
	Kind   string `json:"kind"` // remote, disk, memory or layered
}

// Budgets are what an engine that started now would allow itself.
type Budgets struct {
	Cores       float64 `json:"cores"`
	MemoryBytes int64   `json:"memory_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
	CacheDir    string  `json:"cache_dir"`
	Problem     string  `json:"problem"` // why the cache directory is of no use, or empty
}

// Strategy is what the engine would do with this dataset.
type Strategy struct {
	Name   string   `json:"name"`
	Reason string   `json:"reason"`
	Advice []string `json:"advice"`
}

// Examine looks at a dataset's folder or file. The hooks are tried in the given interpreter.
func Examine(ctx context.Context, path, python string, settings config.Settings) (Findings, error) {
	resolved, err := filepath.Abs(path)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err != nil {
		return Findings{}, fmt.Errorf("cannot examine %s: %w", path, innermost(err))
	}
	if host.ReadMounts().Holding(resolved).Kind() == host.Virtual {
		return Findings{}, fmt.Errorf("%s holds the system's own files, not data", path)
	}
	f := Findings{Version: 1, Path: resolved, Budgets: budgets(settings)}
	if f.Dataset, err = survey(ctx, resolved); err != nil {
		return Findings{}, fmt.Errorf("cannot examine %s: %w", path, innermost(err))
	}
	// A folder may be only links to the data, or hold its mount.
	location := resolved
	if len(f.Dataset.files) > 0 {
		if target, err := filepath.EvalSymlinks(f.Dataset.files[0].Path); err == nil {
			location = target
		}
	}
	mount := host.ReadMounts().Holding(location)
	kinds := map[host.Kind]string{host.Remote: "remote", host.Disk: "disk", host.Memory: "memory", host.Unknown: "layered"}
	f.Mount = Mount{mount.Point, mount.Type, config.HideSecrets(mount.Source), kinds[mount.Kind()]}
	f.Storage = measure(ctx, f.Dataset)
	f.Strategy = f.strategy()
	f.GPUDirect = gpuDirect("/", map[string]string{"data": location, "cache": f.Budgets.CacheDir})
	f.Hooks = tryHooks(ctx, python) // last, so that its load is not in the timings
	return f, ctx.Err()
}

func innermost(err error) error {
	if failure := (*os.PathError)(nil); errors.As(err, &failure) {
		return failure.Err
	}
	return err
}

func budgets(settings config.Settings) Budgets {
	b := Budgets{Cores: host.Cores(), MemoryBytes: host.NewGauge().Spare(), CacheDir: settings.CacheDir}
	if settings.MemorySize != config.Auto {
		b.MemoryBytes = min(b.MemoryBytes, int64(settings.MemorySize))
	}
	if settings.CacheSize == 0 {
		return b
	}
	var err error
	if b.CacheDir == "" {
		b.CacheDir, err = host.DefaultCacheDir()
	}
	if err == nil {
		b.DiskBytes, err = diskBudget(b.CacheDir, int64(settings.CacheSize))
	}
	if err != nil {
		b.Problem = err.Error()
	}
	return b
}

// diskBudget opens the cache as an engine would. It asks for no limit of its own, since running
// jobs would be held to it.
func diskBudget(dir string, setting int64) (int64, error) {
	store, err := disk.Open(dir, disk.Options{Budget: 1 << 60})
	if err != nil {
		return 0, err
	}
	defer store.Close()
	space, err := host.FreeSpace(dir)
	if err != nil {
		return 0, err
	}
	usage := store.Usage()
	room := space.Bytes + usage.Bytes
	if setting >= 0 {
		return min(setting, room, usage.Budget), nil
	}
	if space.InMemory {
		room = min(room, (host.NewGauge().Spare()+usage.Bytes)/2)
	}
	return min(room/2, usage.Budget), nil
}

func size(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

func (f *Findings) strategy() Strategy {
	d, b := f.Dataset, f.Budgets
	remote := f.Mount.Kind == "remote" || f.Mount.Kind == "layered" && f.Storage.WarmSeconds > source.SlowReopen.Seconds()
	onDisk := d.Bytes + d.Files*4096
	var chunkRoom int64
	if remote {
		chunkRoom = b.DiskBytes / 8 * 7 // chunks leave an eighth of the cache to other files
	}
	s := Strategy{Advice: []string{}}
	advise := func(format string, values ...any) { s.Advice = append(s.Advice, fmt.Sprintf(format, values...)) }
	switch {
	case d.Files == 0:
		s.Name, s.Reason = "none", "there are no files here; name a dataset's folder, as in `gofetch doctor /data/train`"
	case f.Mount.Kind == "memory":
		s.Name, s.Reason = "none", "the data is in memory already, so prefetching has nothing to gain"
	case d.Layout == containers && d.Bytes <= chunkRoom:
		s.Name, s.Reason = "copy", "the job will keep these files open, and they fit in the cache, so they are copied there in chunks while it runs"
	case d.Layout == containers && d.Bytes <= b.MemoryBytes:
		s.Name, s.Reason = "warm", "the job will keep these files open, and they fit in memory, so they are loaded whole"
	case d.Layout == containers && chunkRoom > 0:
		s.Name, s.Reason = "ranges", fmt.Sprintf("the job will keep these files open, and they fit neither in the cache nor in memory, so %.0f%% of them is copied in chunks, and the coming samples' ranges are loaded", 100*float64(chunkRoom)/float64(d.Bytes))
		advise("a cache of %s would hold them all: see --cache-dir and --cache-size", size(d.Bytes+d.Bytes/5))
	case d.Layout == containers:
		s.Name, s.Reason = "ranges", "the job will keep these files open, and they do not fit in memory, so the coming samples' ranges are loaded"
	case !remote && d.Bytes <= b.MemoryBytes:
		s.Name, s.Reason = "warm", "the data is local and fits in memory, so it is loaded ahead of the first epoch, and later epochs need nothing"
	case !remote:
		s.Name, s.Reason = "warm", fmt.Sprintf("the data is local and is loaded ahead of the job; a fixed %.0f%% of it stays in memory", 100*float64(b.MemoryBytes)/float64(d.Bytes))
	case b.DiskBytes == 0 && (f.Storage.KeepsPages == nil || *f.Storage.KeepsPages):
		s.Name, s.Reason = "warm", "there is no disk cache, so files are loaded into memory where they are, and each open still asks the server"
		advise("give it a local disk with --cache-dir and --cache-size")
	case b.DiskBytes == 0:
		s.Name, s.Reason = "none", "there is no disk cache, and this mount forgets what is loaded into memory"
		advise("give it a local disk with --cache-dir and --cache-size")
	case onDisk <= b.DiskBytes:
		s.Name, s.Reason = "copy", "files are copied to the cache ahead of the job, and all of them fit, so the source is read once"
	default:
		s.Name, s.Reason = "copy", fmt.Sprintf("files are copied to the cache ahead of the job; %.0f%% of them stay for the next epoch", 100*float64(b.DiskBytes)/float64(onDisk))
		advise("a cache of %s would hold them all: see --cache-dir and --cache-size", size(onDisk+onDisk/10))
	}
	if remote && d.Files > 0 && f.Storage.Problem == "" {
		if f.Storage.ParallelRate < 2*f.Storage.SerialRate {
			advise("parallel reads are hardly faster than one, so the first epoch will gain little: fill the cache beforehand with `gofetch warm`")
		} else {
			advise("`gofetch run --observe -- python train.py` estimates what your job would gain")
		}
	}
	return s
}
