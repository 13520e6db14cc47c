package gain

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// mostDatasets bounds their number. Further suffixes share one.
const mostDatasets = 32

// Reason says why a read was left to the source.
type Reason uint8

// The reasons.
const (
	Unforeseen Reason = iota
	InPart
	NoRoom
	Changing
	Uncacheable
	Failed
	Reasons
)

type datasetKey struct {
	source *Source
	suffix string
	code   bool
}

// Dataset counts the files of one source that have one suffix, or all of its code.
type Dataset struct {
	Source *Source
	// Folder holds them all, and One is their path if there is only one.
	Folder, Suffix, One string
	Code                bool
	// Opens are of any size. Those of small files were Served, and Late among those, or else have a Reason.
	Opens, Served, Late float64
	Unserved            [Reasons]float64
	// FetchedBytes came from the source through the engine.
	UsedBytes, FetchedBytes float64
	// LargeBytes are those of UsedBytes that lie in large files, and UnservedBytes the part that was not local.
	LargeBytes    float64
	UnservedBytes [Reasons]float64
	// MissedBytes is what the job read at the source itself.
	MissedBytes float64

	// The sizes that are known stand for those that are not.
	sizedOpens, sizedBytes float64
}

func (s *files) dataset(c *Call) *Dataset {
	key := datasetKey{c.Source, path.Ext(c.Path), c.Code}
	if c.Code || len(key.suffix) > 16 || s.datasets[key] == nil && len(s.datasets) >= mostDatasets {
		key.suffix = ""
	}
	d := s.datasets[key]
	if d == nil {
		d = &Dataset{Source: c.Source, Folder: c.Path[:strings.LastIndexByte(c.Path, '/')+1], Suffix: key.suffix, One: c.Path, Code: c.Code}
		s.datasets[key] = d
	}
	if c.Path != d.One {
		d.One = ""
	}
	for !strings.HasPrefix(c.Path, d.Folder) {
		d.Folder = d.Folder[:strings.LastIndexByte(d.Folder[:len(d.Folder)-1], '/')+1]
	}
	return d
}

// opened takes a file that stands for weight files, or nil.
func (d *Dataset) opened(f *file, weight float64, answer Answer, late bool) {
	if d.Opens++; f != nil && f.size > SmallFile {
		return // its use is counted by the byte
	}
	size := ratio(d.sizedBytes, d.sizedOpens, 0)
	if f != nil && f.sized {
		size, d.sizedOpens, d.sizedBytes = f.size, d.sizedOpens+1, d.sizedBytes+f.size
	}
	switch d.UsedBytes += size; {
	case answer == Missed:
		if d.MissedBytes += size; f != nil {
			d.Unserved[f.reason] += weight
		}
	case late:
		d.Served, d.Late = d.Served+1, d.Late+1
	default:
		d.Served++
	}
}

func (d *Dataset) used(f *file, u Use) {
	// Pages that the engine has loaded in place cannot be told from the job's own, so they are taken to have come in time.
	missed := u.Bytes - min(max(u.Served, u.Bytes*ratio(f.inPlace, min(f.used, u.Size), 0)), u.Bytes)
	d.UsedBytes, d.LargeBytes, d.MissedBytes = d.UsedBytes+u.Bytes, d.LargeBytes+u.Bytes, d.MissedBytes+missed
	if f.reason == InPart && f.served+f.inPlace > 0 {
		d.UnservedBytes[Unforeseen] += missed // it gets chunks in place of a copy
	} else {
		d.UnservedBytes[f.reason] += missed
	}
}

// Datasets returns them, those with the most bytes first.
func (m *Model) Datasets() (all []Dataset) {
	for _, d := range m.datasets {
		all = append(all, *d)
	}
	slices.SortFunc(all, func(a, b Dataset) int {
		return cmp.Or(cmp.Compare(b.UsedBytes+b.FetchedBytes, a.UsedBytes+a.FetchedBytes), cmp.Compare(a.Folder+a.Suffix, b.Folder+b.Suffix))
	})
	return all
}
