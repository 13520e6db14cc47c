package simulator

import (
	"math/rand/v2"
	"time"
)

const (
	ms = time.Millisecond
	// Promise 0 is a ratio, and so is about jobs that last. A random one takes at least shortest on its own.
	shortest = 6 * time.Second
	// A random job is made longer by reading more, until it makes about mostOpens opens or has read mostBytes.
	mostOpens = 250
	mostBytes = 400 * MB
)

// dice draws the parts of a workload.
type dice struct{ *rand.Rand }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// Random returns the workload of a seed.
func Random(seed int) Workload {
	d := dice{rand.New(rand.NewPCG(uint64(seed), 0))}
	w := Workload{Source: d.source()}
	w.add(d.reading(w.Source), "train")
	switch d.IntN(6) {
	case 0:
		w.add(d.reading(w.Source), "later")
	case 1:
		w.add(d.validation(), "validation")
	}
	w.Machine = Machine{Seed: seed, Cache: oneOf(d, w.size()/4, w.size()/2, 2*w.size(), 2*w.size()) + 8*MB, MaxInflight: oneOf(d, 16, 256, 256)}
	w.Machine.Memory = min(w.Machine.Cache, oneOf(d, 64*MB, 1000*MB))
	w.Machine.Guesses = oneOf(d, 0, 0, 2, 8)
	w.lengthen()
	return w
}

// part is a dataset with its loader.
type part struct {
	Dataset
	Loader
}

func (w *Workload) add(p part, name string) {
	p.Name, p.Loader.Dataset = name, name
	w.Datasets, w.Loaders = append(w.Datasets, p.Dataset), append(w.Loaders, p.Loader)
}

func (w *Workload) lengthen() {
	for first := &w.Loaders[0]; ; {
		plain, err := run(*w, false, nil)
		switch {
		case err != nil || plain.Time >= shortest:
			return
		case plain.Opens < mostOpens/2 && plain.Bytes < mostBytes/2:
			first.Passes *= 2
		default:
			first.Step = 2*first.Step + ms
		}
	}
}

func (d dice) source() Source {
	s := oneOf(d,
		Source{Lookup: 2 * ms, Open: 2 * ms, FirstByte: 4 * ms, Stream: 60 * MB, KeepsPages: true},
		Source{Lookup: 15 * ms, FirstByte: 30 * ms, Stream: 10 * MB},
		Source{Lookup: 30 * ms, FirstByte: 30 * ms, Stream: 50 * MB, InFlight: 2 * MB},
	)
	s.Link = oneOf(d, 30*MB, 110*MB, 1000*MB)
	switch d.IntN(10) {
	case 0:
		s.MostRequests = oneOf(d, 4, 16)
	case 1:
		s.OutageAt, s.Outage = oneOf(d, 0, time.Second), oneOf(d, 300*ms, 3*time.Second)
	}
	return s
}

func (d dice) loader(kind Kind) Loader {
	return Loader{Kind: kind, Workers: oneOf(d, 1, 2, 2, 4), Step: oneOf(d, 2*ms, 20*ms, 100*ms), Scout: oneOf(d, ms, 30*ms), Passes: oneOf(d, 1, 1, 2)}
}

// reading draws one of the ways in which jobs read.
func (d dice) reading(source Source) part {
	kind := oneOf(d, Planned, Planned, Planned, Planned, Mistaken, Unplanned, Program)
	p := part{Loader: d.loader(kind)}
	switch d.IntN(7) {
	case 0, 1: // small files
		p.Files, p.Size, p.Batch = oneOf(d, 48, 96, 160), oneOf(d, 4*KB, 100*KB, 400*KB), oneOf(d, 4, 16)
	case 2: // files of some megabytes
		p.Files, p.Size, p.Batch = oneOf(d, 24, 64), oneOf(d, MB, 4*MB), oneOf(d, 1, 2)
	case 3: // shards
		p.Kind, p.Files, p.Size, p.Record, p.Batch = Streamed, oneOf(d, 4, 8), oneOf(d, 8*MB, 24*MB, 64*MB), MB, 4
	case 4: // records of large files
		p.Files, p.Size, p.Record = oneOf(d, 4, 16, 64), oneOf(d, 4*MB, 32*MB, 200*MB), oneOf(d, 16*KB, 250*KB)
		if p.Samples, p.Batch = oneOf(d, 64, 160), 8; source.KeepsPages && d.oneIn(3) {
			p.Kind = Ranged
		}
	case 5: // a few batches of a large dataset, again and again
		p.Files, p.Size, p.Batch, p.Limit, p.Passes = 96, oneOf(d, 100*KB, 4*MB), 1, 2, 4
		p.Step, p.Anew, p.Dies = oneOf(d, 100*ms, 500*ms), d.oneIn(2), d.oneIn(3)
	default: // clips of a folder of frames
		p.Files, p.Size, p.Run, p.Batch, p.Limit = 160, oneOf(d, 30*KB, 400*KB), 4, 2, oneOf(d, 0, 6)
	}
	p.Foresees = p.Limit == 0 && d.oneIn(4)
	d.troubles(&p.Dataset)
	return p
}

func (d dice) validation() part {
	p := part{Dataset{Files: 48, Size: oneOf(d, 100*KB, 4*MB)}, d.loader(Planned)}
	p.Batch, p.Passes, p.Limit, p.Every, p.Anew = 2, 1, 2, oneOf(d, 5, 12), d.oneIn(2)
	d.troubles(&p.Dataset)
	return p
}

func (d dice) troubles(set *Dataset) {
	switch d.IntN(16) {
	case 0, 1:
		set.Cached = true
	case 2:
		set.Local = true
	case 3:
		set.Broken = 1 + set.Files/16
	case 4:
		set.Age = time.Minute
	case 5, 6:
		set.Age, set.Changes, set.Cached = oneOf(d, 0, 5*time.Second, time.Hour), oneOf(d, 100*ms, time.Second), d.oneIn(3)
	}
}
