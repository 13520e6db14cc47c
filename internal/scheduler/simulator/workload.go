package simulator

import "time"

// Bytes is a size, or a speed for each second.
type Bytes int64

// The units of Bytes.
const (
	KB Bytes = 1000
	MB       = 1000 * KB
)

// Workload is all that a run depends on.
type Workload struct {
	Source   Source
	Machine  Machine
	Datasets []Dataset
	// Loaders run one after another, but for those with Every.
	Loaders []Loader
}

// Source is remote storage behind a mount.
type Source struct {
	// Lookup is paid for a file's attributes, Open for each open, and FirstByte for each read that is out of sequence.
	Lookup, Open, FirstByte time.Duration
	// Stream is the speed of one handle, and Link that of all together.
	Stream, Link Bytes
	// InFlight is what is sent for nothing when a handle's stream is abandoned, as on a bucket mount.
	InFlight Bytes
	// KeepsPages says that what the job has read stays in memory, as far as there is room.
	KeepsPages bool
	// Requests beyond MostRequests at once are refused, as are all for Outage from OutageAt on.
	// The job's mount tries again until it succeeds, and the engine gets an error.
	MostRequests     int
	OutageAt, Outage time.Duration
}

// Machine is where the job runs, and GoFetch's settings there.
type Machine struct {
	// Seed decides the shuffles, and which files change.
	Seed          int
	Cache, Memory Bytes
	MaxInflight   int
	// Guesses is how many of the files that follow an unplanned one a predictor names, right or wrong.
	Guesses int
}

// Dataset is a folder of files of one size.
type Dataset struct {
	Name  string
	Files int
	Size  Bytes
	// Age is how long ago the files were written, or 0 for a year.
	Age time.Duration
	// Changes is the time between another machine's writes to one of the files, or 0.
	Changes time.Duration
	// Broken is how many of the files give an error to every read.
	Broken int
	// Cached says that an earlier job left copies, and Local that the files are on a local disk and in memory.
	Cached, Local bool
}

// Kind is how much GoFetch is told of a loader's reads.
type Kind string

// The kinds of loader.
const (
	// Planned is a shuffled DataLoader whose plan names the first file of each sample.
	Planned Kind = "planned"
	// Ranged is Planned, with the range of each record.
	Ranged Kind = "ranged"
	// Mistaken is Planned, with a plan for another shuffle.
	Mistaken Kind = "mistaken"
	// Streamed workers each go through their share of the files, a Record at a time, and send a plan each.
	Streamed Kind = "streamed"
	// Unplanned is a shuffled DataLoader with no plan.
	Unplanned Kind = "unplanned"
	// Program is a shuffled reader that is no DataLoader.
	Program Kind = "program"
)

// Loader reads a dataset in batches, with workers that stay up to two batches each ahead of the loop.
type Loader struct {
	Dataset        string
	Kind           Kind
	Workers, Batch int
	// Step is the loop's time for a batch, and Scout how long the plan takes to come.
	Step, Scout time.Duration
	// Passes is the number of epochs. Each is abandoned after Limit batches, unless that is 0.
	Passes, Limit int
	// Record is how much of a file one sample reads, or 0 for all. An epoch then has Samples, or else one for each file.
	Record  Bytes
	Samples int
	// Run is how many consecutive files make a sample, or 0 for one.
	Run int
	// Every makes this a validation loader, which runs after each so many batches of the one before it.
	Every int
	// Foresees says that a plan names the next epoch too, and Anew that each pass has a new loader.
	Foresees, Anew bool
	// Dies says that each pass is made by a process of its own, which ends without a word.
	Dies bool
}

// size is the bytes of all remote datasets.
func (w Workload) size() (total Bytes) {
	for _, d := range w.Datasets {
		if !d.Local {
			total += Bytes(d.Files) * d.Size
		}
	}
	return total
}
