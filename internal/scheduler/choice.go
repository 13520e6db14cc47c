package scheduler

const (
	// SmallSize is the size up to which a file is always worth a copy, since a read of any part costs about as much.
	SmallSize = 512 << 10
	// requestCost is what one request is taken to cost, in bytes: its round trip, and the readahead that comes with it.
	requestCost = 128 << 10
	// A copy may cost payFactor times the reads that it replaces.
	payFactor = 2

	// Until the job has shown how it reads a dataset, a few files are copied on trial.
	trialAhead, trialFiles = 2, 6
	trialSize, trialBytes  = 8 << 20, 24 << 20
)

// Choice is what to do about a large remote file that has no copy.
type Choice uint8

const (
	// Copy fetches the file, and a job that comes for it meanwhile waits.
	Copy Choice = iota
	// Trial is Copy, charged to the dataset's allowance for trials.
	Trial
	// CopyBehind fetches the file for later reads, and sends the job to the source meanwhile.
	CopyBehind
	// Defer leaves the choice until the job asks, or has shown how it reads.
	Defer
	// StandAside leaves the file to the job.
	StandAside
)

// Usage is how the job has lately read a dataset's large files. The zero Usage is unknown.
type Usage struct {
	// These are sums in which older opens count for less.
	opens, shares, costs float64
}

// Add takes in one open of a file. again says that it was a further open for the same sample.
func (u *Usage) Add(size, bytes, runs int64, again bool) {
	const keep = 0.75
	if !again || u.opens == 0 {
		u.opens, u.shares, u.costs = u.opens*keep+1, u.shares*keep, u.costs*keep
	}
	cost := min(float64(bytes)+float64(max(runs, 1))*requestCost, float64(size))
	u.shares += cost / float64(max(size, 1))
	u.costs += cost
}

// Known reports whether any open has been seen.
func (u Usage) Known() bool { return u.opens > 0 }

// Whole reports whether the job reads so much of each file that one read pays for a copy.
func (u Usage) Whole() bool { return u.Known() && payFactor*u.shares >= u.opens }

// InPart reports whether the job is known to read only a little of each file.
func (u Usage) InPart() bool { return u.Known() && !u.Whole() }

// paid is the bytes of a copy that one open pays for.
func (u Usage) paid() float64 { return payFactor * u.costs / u.opens }

// Situation is all that a Choice depends on.
type Situation struct {
	Size  int64
	Usage Usage
	// Streamed says that the file is in a stream's plan, whose reader goes through whole files.
	Streamed bool
	// Entire says that the job has declared that it is about to read all of the file, and that the cache could hold it.
	Entire bool
	// Crowded says that the cache cannot hold two such files for each stream.
	Crowded bool
	// Reads is how often the job has read the file, and Coming how often plans say that it will.
	Reads, Coming int
	// Fits says that the whole dataset fits in the cache, so that a copy will still be there for later reads.
	Fits bool
	// Waiting says that the job is about to open the file, and OpenAtSource that it has it open there now.
	Waiting, OpenAtSource bool
	// Spoiled says that a file of the dataset has lately changed while it was being copied.
	Spoiled bool
	// Unnamed says that only the job's opens show this to be data, so that it may be a scan of headers.
	Unnamed bool
	// TrialFiles and TrialBytes have been copied on trial in this dataset.
	TrialFiles int
	TrialBytes int64
	// SlowSize is the smallest size whose copy has been too slow to wait for, or 0.
	SlowSize int64
}

// Choose compares the cost of a copy with that of the job's own reads.
func Choose(in Situation) Choice {
	switch {
	case in.Spoiled:
		return StandAside
	case in.Entire:
		return Copy
	case in.Usage.InPart():
		return chooseForPartialReads(in)
	case in.OpenAtSource && !in.Waiting:
		return Defer // the job is reading these bytes itself
	case in.Usage.Whole() || in.Streamed:
		return chooseForWholeReads(in)
	case in.Fits && in.Size <= payFactor*requestCost*int64(in.Coming):
		return chooseForWholeReads(in) // the coming reads pay for it, however small they are
	case in.mayBeTried():
		return Trial
	case in.Waiting:
		return StandAside
	}
	return Defer
}

// mayBeTried allows more for a file that the job is waiting for, which may be a container that it opens only once.
func (in Situation) mayBeTried() bool {
	files, size := trialAhead, int64(trialSize)
	if in.Waiting {
		files, size = trialFiles, trialBytes
	}
	return !in.Unnamed && in.TrialFiles < files && in.Size <= size && in.TrialBytes+in.Size <= trialBytes
}

func chooseForWholeReads(in Situation) Choice {
	switch {
	// A stream's reader works on a file while it arrives. With a copy it cannot, unless that is made while it works on the one before.
	case in.Streamed && !in.Fits && (in.Crowded || in.Waiting && in.Size > trialSize):
		return StandAside
	case !in.Waiting || in.SlowSize == 0 || in.Size < in.SlowSize:
		return Copy
	case in.Fits && in.Reads > 0:
		return CopyBehind
	}
	return StandAside
}

// chooseForPartialReads believes a plan only as far as the job has already followed it, since jobs stop early.
func chooseForPartialReads(in Situation) Choice {
	paid := in.Usage.paid()
	reads := in.Reads + min(in.Coming, in.Reads+1)
	switch {
	case float64(in.Size) <= paid:
		return Copy
	case in.Fits && float64(in.Size) <= paid*float64(reads):
		return CopyBehind
	}
	return StandAside
}
