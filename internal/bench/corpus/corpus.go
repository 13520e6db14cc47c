// Package corpus gets the benchmark's datasets, and stores each as a file a sample, in a folder a class.
package corpus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Corpus is a dataset, with the job that suits it.
type Corpus struct {
	Name, About string
	// Samples is how many are used unless the user says otherwise.
	Samples, BatchSize int
	Step               time.Duration // the accelerator's time for a batch
	ImageSize          int           // what images are scaled to; 0 leaves them undecoded
	// StandIn names the made-up corpus that resembles this one.
	StandIn string

	source   string // the URL that its archives' names follow
	archives []archive
	unpack   func(archives []string, limit int, store storer) error
}

// storer keeps one sample.
type storer func(class, number int, suffix string, content []byte) error

// All lists the datasets. The first two are real.
func All() []Corpus {
	const fashionStep, flowersStep = 25 * time.Millisecond, 100 * time.Millisecond
	return []Corpus{
		{
			Name: "fashion", About: "FashionMNIST's training images, as PNG", Samples: 4096, BatchSize: 32, Step: fashionStep, ImageSize: 28, StandIn: "thumbnails",
			source: "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/", unpack: unpackFashion,
			archives: []archive{
				{name: "train-images-idx3-ubyte.gz", unpackedSHA256: "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
				{name: "train-labels-idx1-ubyte.gz", unpackedSHA256: "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
			},
		},
		{
			Name: "flowers", About: "Oxford Flowers-102", Samples: 1024, BatchSize: 32, Step: flowersStep, ImageSize: 112, StandIn: "photos",
			source: "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/", unpack: unpackFlowers,
			archives: []archive{
				{name: "imagelabels.mat", md5: "e0620be6f572b9609742df49c70aed4d"},
				{name: "102flowers.tgz", md5: "52808999861908f626f3c1f4e79d11fa"},
			},
		},
		{Name: "thumbnails", About: "made-up 28-pixel PNGs", Samples: 4096, BatchSize: 32, Step: fashionStep, ImageSize: 28, unpack: makeThumbnails},
		{Name: "photos", About: "made-up JPEGs of 42 kB", Samples: 1024, BatchSize: 32, Step: flowersStep, ImageSize: 112, unpack: makeJPEGs(667, 500, 42_000)},
		{
			Name: "retinanet", About: "made-up JPEGs of 323 kB, read and not decoded, as in MLPerf Storage's RetinaNet",
			Samples: 1440, BatchSize: 24, Step: 48 * time.Millisecond, unpack: makeJPEGs(1024, 768, 323_000),
		},
		{Name: "volumes", About: "made-up files of 4 MB, read and not decoded", Samples: 128, BatchSize: 2, Step: 60 * time.Millisecond, unpack: makeNoise(4_000_000)},
	}
}

// Options say where datasets come from and go.
type Options struct {
	// Work holds downloads and prepared samples. Data, if set, holds the archives, and is only read.
	Work, Data string
	// Mirror, if set, replaces every dataset's own site.
	Mirror string
	Say    func(format string, values ...any)
}

// Prepared is a dataset on the local disk.
type Prepared struct {
	Version int    `json:"version"`
	Root    string `json:"-"`
	Samples int    `json:"samples"`
	Bytes   int64  `json:"bytes"`
	// Unverified names a local archive whose checksum is not the published one.
	Unverified string `json:"unverified,omitempty"`
}

const preparedFile = "prepared.json"

// Prepare stores the first so many samples, unless an earlier call has.
func (c Corpus) Prepare(ctx context.Context, samples int, o Options) (Prepared, error) {
	archives, unverified, err := c.obtain(ctx, o)
	if err != nil {
		return Prepared{}, err
	}
	home := filepath.Join(o.Work, fmt.Sprintf("%s-%d", c.Name, samples))
	p := Prepared{Root: filepath.Join(home, "samples")}
	if text, err := os.ReadFile(filepath.Join(home, preparedFile)); err == nil && json.Unmarshal(text, &p) == nil &&
		p.Version == 1 && p.Unverified == "" && unverified == "" && p.intact() {
		return p, nil
	}
	o.Say("storing %s as a file a sample", c.Name)
	if err := os.RemoveAll(home); err != nil {
		return Prepared{}, err
	}
	p = Prepared{Version: 1, Root: p.Root, Unverified: unverified}
	// GoFetch leaves alone a file that has only just been written.
	yesterday := time.Now().Add(-24 * time.Hour)
	var stored error
	err = c.unpack(archives, samples, func(class, number int, suffix string, content []byte) error {
		path := filepath.Join(p.Root, fmt.Sprintf("%03d", class), fmt.Sprintf("%07d%s", number, suffix))
		p.Samples, p.Bytes = p.Samples+1, p.Bytes+int64(len(content))
		if stored = errors.Join(ctx.Err(), os.MkdirAll(filepath.Dir(path), 0o777)); stored == nil {
			if stored = os.WriteFile(path, content, 0o666); stored == nil {
				stored = os.Chtimes(path, yesterday, yesterday)
			}
		}
		return stored
	})
	if err == nil {
		text, _ := json.Marshal(p) // plain fields
		err = os.WriteFile(filepath.Join(home, preparedFile), text, 0o666)
	}
	if err != nil {
		_ = os.RemoveAll(home) // without its record it would not be used anyway
		if stored != nil {
			return Prepared{}, fmt.Errorf("cannot store %s: %w; make room, use fewer --samples, or choose another --work-dir", c.Name, err)
		}
		return Prepared{}, fmt.Errorf("cannot unpack %s: %w; replace that file with a whole copy", c.Name, err)
	}
	return p, nil
}

// intact notices samples that something has tidied away.
func (p Prepared) intact() bool {
	files, err := Files(p.Root)
	return err == nil && len(files) == p.Samples
}

// Files lists a dataset's samples, relative to its folder.
func Files(root string) (files []string, err error) {
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	})
	return files, err
}
