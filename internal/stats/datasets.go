package stats

import (
	"encoding/json"
	"maps"
	"slices"

	"gofetch/internal/protocol"
	"gofetch/internal/source/cost"
)

// Why a read went to the source.
const (
	Unforeseen  = "unforeseen"
	InPart      = "read_in_part"
	NoRoom      = "no_room"
	Changing    = "changing"
	Uncacheable = "uncacheable"
	Failed      = "failed"
)

// Data describes what the job has read, and where from.
type Data struct {
	Datasets []Dataset `json:"datasets"`
	Sources  []Source  `json:"sources"`
}

// Source is a mount or a bucket, with the costs that the gain rests on.
type Source struct {
	Name string `json:"name"`
	cost.Costs
}

// Dataset is the files of one source that have one suffix, or all of its code.
type Dataset struct {
	Source string `json:"source"`
	// Folder holds them all, and File is their path if there is only one.
	Folder string `json:"folder"`
	Suffix string `json:"suffix"`
	File   string `json:"file"`
	Code   bool   `json:"code"`
	// Opens are of any size. Those of small files were Served, and Late among those, or else are Unserved for a reason.
	Opens    int64            `json:"opens"`
	Served   int64            `json:"served"`
	Late     int64            `json:"late"`
	Unserved map[string]int64 `json:"unserved"`
	// Of UsedBytes, LargeBytes lie in large files, and UnservedBytes is the part of those that was not local.
	UsedBytes     int64            `json:"used_bytes"`
	LargeBytes    int64            `json:"large_bytes"`
	UnservedBytes map[string]int64 `json:"unserved_bytes"`
	// The source gave FetchedBytes to the engine, and MissedBytes to the job.
	FetchedBytes int64 `json:"fetched_bytes"`
	MissedBytes  int64 `json:"missed_bytes"`
}

// Name is a pattern for the files.
func (d *Dataset) Name() string {
	switch {
	case d.File != "":
		return d.File
	case d.Code || d.Suffix == "":
		return d.Folder
	}
	return d.Folder + "**" + d.Suffix
}

// Same reports whether two readings are of one dataset, whose folder may have widened in between.
func (d *Dataset) Same(other Dataset) bool {
	return d.Source == other.Source && d.Suffix == other.Suffix && d.Code == other.Code
}

func data(b *protocol.Board) Data {
	var d Data
	_ = json.Unmarshal(b.Report(), &d) // there is none until the job has read something
	return Data{append([]Dataset{}, d.Datasets...), append([]Source{}, d.Sources...)}
}

// Merge adds other readings to those of some datasets, or with a sign of -1 takes them off. Datasets that are left with nothing go.
func Merge(datasets, others []Dataset, sign int64) []Dataset {
	all := append([]Dataset{}, datasets...)
	for _, other := range others {
		i := slices.IndexFunc(all, other.Same)
		if i < 0 {
			if sign > 0 {
				all = append(all, other)
			}
			continue
		}
		d := &all[i]
		d.Opens, d.Served, d.Late = d.Opens+sign*other.Opens, d.Served+sign*other.Served, d.Late+sign*other.Late
		d.UsedBytes, d.LargeBytes = d.UsedBytes+sign*other.UsedBytes, d.LargeBytes+sign*other.LargeBytes
		d.FetchedBytes, d.MissedBytes = d.FetchedBytes+sign*other.FetchedBytes, d.MissedBytes+sign*other.MissedBytes
		d.Unserved, d.UnservedBytes = mergeCounts(d.Unserved, other.Unserved, sign), mergeCounts(d.UnservedBytes, other.UnservedBytes, sign)
	}
	return slices.DeleteFunc(all, func(d Dataset) bool { return d.Opens+d.UsedBytes+d.FetchedBytes <= 0 })
}

func mergeCounts(counts, others map[string]int64, sign int64) map[string]int64 {
	all := map[string]int64{}
	maps.Copy(all, counts)
	for reason, n := range others {
		if all[reason] += sign * n; all[reason] <= 0 {
			delete(all, reason)
		}
	}
	return all
}
