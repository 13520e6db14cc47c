package doctor

import (
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"gofetch/internal/diagnose/probe"
	"gofetch/internal/host"
)

// The layouts.
const (
	samples    = "samples"    // a file for each sample
	shards     = "shards"     // large files that are read from start to end
	containers = "containers" // files that stay open and are read at random
)

const (
	surveyTime = 3 * time.Second
	// Of the files that are listed, sampleSize are looked at, and coldSize others are kept untouched for timing.
	sampleSize, coldSize = 1024, 32
	// Once linkLimit links have led to files, the others are taken for files too.
	linkLimit = 32
)

// Dataset is what a short walk found.
type Dataset struct {
	Files    int64  `json:"files"`
	Bytes    int64  `json:"bytes"` // estimated from a sample of the files
	MeanSize int64  `json:"mean_size"`
	Suffix   string `json:"suffix"` // of the most bytes
	Layout   string `json:"layout"`
	// Complete says that the walk got to the end. If not, Files and Bytes are lower bounds.
	Complete bool `json:"complete"`

	files []probe.File
	cold  []string
}

func survey(ctx context.Context, root string) (Dataset, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	w := walk{root: root, mounts: host.ReadMounts(), seen: map[string]bool{}}
	if facts, err := os.Stat(root); err != nil {
		return Dataset{}, err
	} else if !facts.IsDir() {
		w.found(root)
	} else if err := w.below(ctx, root); err != nil {
		return Dataset{}, err
	}
	d := Dataset{Complete: ctx.Err() == nil, Layout: samples}
	rand.Shuffle(len(w.sample), func(i, j int) { w.sample[i], w.sample[j] = w.sample[j], w.sample[i] })
	if len(w.sample) > 4*coldSize {
		d.cold, w.sample = w.sample[:coldSize], w.sample[coldSize:]
	}
	described := make([][]probe.File, len(w.sample))
	var looks errgroup.Group
	looks.SetLimit(64)
	for i := range w.sample {
		looks.Go(func() error { described[i] = probe.Describe(w.sample[i : i+1]); return nil })
	}
	_ = looks.Wait() // none fails
	if d.files = slices.Concat(described...); len(d.files) == 0 {
		return d, nil
	}
	d.Files, d.MeanSize = w.count*int64(len(d.files))/int64(len(w.sample)), probe.MeanSize(d.files)
	d.Bytes = d.Files * d.MeanSize
	bytes := map[string]int64{}
	for _, f := range d.files {
		suffix := strings.ToLower(filepath.Ext(f.Path))
		if bytes[suffix] += f.Size; bytes[suffix] >= bytes[d.Suffix] {
			d.Suffix = suffix
		}
	}
	const large = 16 << 20
	switch kept := slices.Contains([]string{".h5", ".hdf5", ".arrow", ".npy", ".bin", ".db", ".sqlite", ".beton"}, d.Suffix); {
	case d.Suffix == ".mdb" || kept && (d.MeanSize >= large || d.Files <= 8):
		d.Layout = containers
	case d.MeanSize >= large:
		d.Layout = shards
	}
	return d, nil
}

// walk lists names without looking at the files, which on a slow mount costs a round trip each.
type walk struct {
	root      string
	mounts    host.Mounts
	fileLinks atomic.Int64

	mu      sync.Mutex
	seen    map[string]bool // folders, by their paths without links
	count   int64
	sample  []string // drawn evenly from all that were found
	folders []string // of the next level
}

func (w *walk) found(path string) {
	if w.count++; len(w.sample) < sampleSize+coldSize {
		w.sample = append(w.sample, path)
	} else if i := rand.Int64N(w.count); i < int64(len(w.sample)) {
		w.sample[i] = path
	}
}

func (w *walk) below(ctx context.Context, root string) error {
	if err := w.list(ctx, root); err != nil {
		return err
	}
	for len(w.folders) > 0 && ctx.Err() == nil {
		var level errgroup.Group
		level.SetLimit(32)
		folders := w.folders
		w.folders = nil
		for i := 0; i < len(folders) && ctx.Err() == nil; i++ {
			level.Go(func() error { return w.list(ctx, folders[i]) })
		}
		_ = level.Wait() // a folder that cannot be read is not part of this user's dataset
	}
	return nil
}

func (w *walk) list(ctx context.Context, folder string) error {
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	for ctx.Err() == nil {
		entries, err := dir.ReadDir(1024)
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
		for _, entry := range entries {
			if path := filepath.Join(folder, entry.Name()); !strings.HasPrefix(entry.Name(), ".") && path != "/proc" && path != "/sys" && path != "/dev" {
				w.add(w.follow(path, entry.Type()))
			}
		}
	}
	return nil
}

// follow turns a link to a folder into that folder. One that leads back above the root, or to the system's own files, is left out.
func (w *walk) follow(path string, kind fs.FileMode) (string, fs.FileMode) {
	if kind != fs.ModeSymlink || w.fileLinks.Load() >= linkLimit {
		return path, kind
	}
	if facts, err := os.Stat(path); err != nil || !facts.IsDir() {
		w.fileLinks.Add(1)
		return path, kind
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil || host.Within(w.root, target) || w.mounts.Holding(target).Kind() == host.Virtual {
		return path, fs.ModeIrregular
	}
	return target, fs.ModeDir
}

func (w *walk) add(path string, kind fs.FileMode) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case kind.IsDir() && !w.seen[path]:
		w.seen[path], w.folders = true, append(w.folders, path)
	case kind&^fs.ModeSymlink == 0:
		w.found(path)
	}
}
