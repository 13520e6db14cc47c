package protocol

import (
	"sync/atomic"
	"unsafe"
)

// counterBlock is one array of 256 words to the job. Each group begins a cache line.
type counterBlock struct {
	Counters Counters
	_        [32*8 - unsafe.Sizeof(Counters{})]byte
	Decoded  DecodedCounters
	_        [40*8 - unsafe.Sizeof(DecodedCounters{})]byte
	Shared   SharedCounters `abi:"-"`
	_        [16*8 - unsafe.Sizeof(SharedCounters{})]byte
	Guesses  GuessCounters
	_        [24*8 - unsafe.Sizeof(GuessCounters{})]byte
	Measures MeasureCounters
	_        [128*8 - unsafe.Sizeof(MeasureCounters{})]byte
	Folders  FolderCounters
	_        [8*8 - unsafe.Sizeof(FolderCounters{})]byte
	Extents  ExtentCounters
	_        [8*8 - unsafe.Sizeof(ExtentCounters{})]byte
}

// Counters live on the board, so they outlast an engine. The job writes those up to Dropped,
// and the engine adds to Misses the opens that came before their family was known to be data.
type Counters struct {
	// Each open writes to this cache line.
	Hits                   atomic.Int64 // opens of remote data, as the next two
	Late                   atomic.Int64 `abi:"lates"`
	Misses                 atomic.Int64
	LocalHits, LocalMisses atomic.Int64 // opens of local data
	CopyBytes, OpenWait    atomic.Int64
	_                      [8]byte

	LoopWait, Batches atomic.Int64
	// What datasets have made, and the time and processor time that it took, summed over workers.
	Samples, SampleTime, SampleCPU atomic.Int64
	Workers                        atomic.Int64 // of the loader that began an epoch last
	Dropped                        atomic.Int64
	CacheBudget                    atomic.Int64 // the engine's, by which a scout paces itself

	_                          [0]byte `abi:"end"`
	Planned, Unread            atomic.Int64
	FetchedFiles, FetchedBytes atomic.Int64
	ReusedFiles                atomic.Int64
	WarmedBytes                atomic.Int64
	Errors                     atomic.Int64
	InFlight, Depth, Distance  atomic.Int64
	CacheBytes                 atomic.Int64
}

// FolderCounters count the listings that the engine has made for the job, and the questions that those have answered.
type FolderCounters struct{ ListingsMade, ListingsServed, AbsencesServed atomic.Int64 }

// ExtentCounters count the job's reads within large remote files that it has open at their source.
type ExtentCounters struct {
	ServedReads, ServedBytes     atomic.Int64
	UnservedReads, UnservedBytes atomic.Int64
	// The touched pages of mappings, estimated as each ends, and the part of them that chunks covered.
	TouchedBytes, CoveredBytes atomic.Int64
}

// DecodedCounters belong to the cache of decoded and prepared samples.
// Times are processor time unless they say otherwise.
type DecodedCounters struct {
	// The engine's terms.
	Looking  atomic.Int64    // one of the Look values
	Credit   [2]atomic.Int64 // bytes that the job may still write, decoded and prepared; it takes from them
	Drafts   atomic.Int64    // the number of the folder for them
	Resident atomic.Int64    // how many in ResidentAll samples may stay in memory once read
	Sharing  atomic.Int64    // samples go to other machines, which need the files' digests

	// What the job knows of itself.
	Starts     atomic.Int64 // of programs with a loader: a daemon sees those of many jobs
	Repeating  atomic.Int64 // a loader has begun a second epoch
	EpochsLeft atomic.Int64 // after this one, or 0 if unknown
	Length     atomic.Int64 // samples in its datasets, or 0 if unknown
	Loops      atomic.Int64 // training loops on this machine
	Uses       atomic.Int64 // of a random prepared sample, or 0 if none are to be prepared

	// What it has measured.
	ProcessTime                 atomic.Int64 // of its loops and workers, all told
	Decodes, DecodeTime         atomic.Int64
	Hits                        atomic.Int64 `abi:"decoded_hits"`
	HitTime, SavedTime          atomic.Int64
	Misses                      atomic.Int64 `abi:"decoded_misses"`
	MissTime, StoreTime         atomic.Int64
	PixelBytes                  atomic.Int64 // of hits and decodes
	ColdBytes, ColdTime         atomic.Int64 // reads of samples that are not kept in memory, by the clock
	PreparedMade, PreparedHits  atomic.Int64
	PreparedRandom              atomic.Int64 // of both of those
	PreparedBytes, PreparedTime atomic.Int64 // bytes of both, time of the hits
	TransferBytes, TransferTime atomic.Int64 // to the device, by the clock

	// The engine's reports.
	_                   struct{}        `abi:"end"`
	Kept                [2]atomic.Int64 // bytes, decoded and prepared
	Damaged, FromShared atomic.Uint32
	Predicted, Uncached atomic.Uint32 // samples a second, with the chosen split and with only copies
}

// Whether the job looks for decoded samples. It also does while it stores them.
const (
	LookNever  = iota - 1 // nor does it measure
	LookNot               // it measures some decodes
	LookAlways            // the cache may have some
	LookEager             // and it stores them from the first epoch on
)

// ResidentAll is the value of Resident with which every sample stays in memory.
const ResidentAll = 1 << 16

// What a Decoded event's text says about the sample whose key is in A and B.
const (
	WroteDecoded  = "d"
	WrotePrepared = "p"
	SampleRead    = "r"
	SampleDamaged = "x"
	WriteFailed   = "f" // B: the error number
)

// SharedCounters count chunks of files, and decoded samples, on their way to and from the shared store.
type SharedCounters struct {
	State             atomic.Int64
	Hits, Misses      atomic.Int64
	Waits             atomic.Int64
	BytesRead         atomic.Int64
	BytesWritten      atomic.Int64
	Refused           atomic.Int64
	Corrupt           atomic.Int64
	Outages, Bypassed atomic.Int64
}

// The bits of GuessCounters.Mode, which tell the job what to report.
//
//abi:enum mode
const (
	Tracing = 1 << iota
	Guessing
	NoPlans
)

// GuessCounters count what the learned predictors and the trace have done.
type GuessCounters struct {
	// Mode is set before the job starts.
	Mode atomic.Int64 `abi:"mode_word"`
	_    [56]byte     `abi:"end"`
	// Ready is set once an engine will see its work through when it is told to stop.
	Ready atomic.Int64
	// Watched counts the opens of files that nothing had named as data.
	Watched                 atomic.Int64
	Markov, GRU             PredictorCounters
	WastedBytes             atomic.Int64
	Traced, TracesDiscarded atomic.Int64
}

// PredictorCounters count the files that were fetched on one predictor's word, once their fate is known.
type PredictorCounters struct{ Right, Wrong atomic.Int64 }

// BucketsPerDoubling bounds the error of a percentile of fetch times to a quarter of its value.
//
//abi:skip
const (
	BucketsPerDoubling = 3
	LatencyBuckets     = 20*BucketsPerDoubling + 1
)

// MeasureCounters say where the time goes. Times are in nanoseconds.
type MeasureCounters struct {
	// The job's Python writes these.
	Epochs, LoopClock, LoopWall, Step, Start, FirstWait, LoopCPU atomic.Int64
	WorkerTime, SampleQueued, Handover                           atomic.Int64
	PrefetchFactors, PersistentBatches                           atomic.Int64
	PinnedBytes, PageableBytes                                   atomic.Int64

	_                                     [16]byte `abi:"end"`
	WarmHits, PlanRight, DistinctFiles    atomic.Int64
	FetchTime, FetchBytes, FetchFloor     atomic.Int64
	GPUReadings, GPUPercents, GPUMemory   atomic.Int64
	Queued, WindowBytes                   atomic.Int64
	MilliCores, MaxInflight, MaxBandwidth atomic.Int64
	LinkRate, SourceRate, FileBytes       atomic.Int64
	Observing                             atomic.Int64
	// The gain model's totals, which it revises as it learns the sources' costs.
	JobTime, ReadingTime                     atomic.Int64
	ListingTime, WaitingTime, DecodingTime   atomic.Int64
	TimeSaved, TimeSavedInLoops, TimeUnknown atomic.Int64
	Latencies                                [LatencyBuckets]atomic.Int64
}
