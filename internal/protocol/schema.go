package protocol

// This file and counters.go define all that the job and the engine must agree on. `go generate` turns each
// constant, table and struct in them into C and Python. The doc comment of ./gen explains the directives and tags.

import (
	"sync/atomic"
	"unsafe"
)

//go:generate go run ./gen ../..

const (
	// BoardVariable names the board in a job's environment.
	BoardVariable = "GOFETCH_BOARD"
	// LogVariable turns the log on.
	LogVariable = "GOFETCH_LOG"
	// CopyFolders is the number of folders over which a cache spreads its copies.
	CopyFolders = 32
	// CopyMode is the st_mode by which a copy is known.
	CopyMode = 0o101400
	// ListingsSize is that of the memory in which an engine keeps listings for the job.
	ListingsSize = 256 << 20
	// ChunkLevel is the lowest level of a chunk, which can be mapped. Ranges have lower ones.
	ChunkLevel = 23
	// ObjectRoot begins the names of the objects that the job reads with its own clients. No file can have such a path.
	ObjectRoot = "/dev/null/s3/"
	// PartSuffix ends the name of a range of such an object, after "@" and the range.
	PartSuffix = ".byte-range"
	// HeaderLimit is the longest header of such an object.
	HeaderLimit = 8 << 10

	handoutPrefix   = "@gofetch-board/"  // with the token's low 32 bits in hex, the socket that hands out the board
	boardMagic      = 0x3630647261426647 // "GfBard06", whose end is the protocol's version
	slots           = 1 << 16
	ways            = 8
	modifiedWords   = 1 << 18
	cells           = 1 << 15
	cellText        = 56
	headerBytes     = 8 << 20
	wakeWords       = 1024
	processes       = 4096
	accounts        = 4093
	inheritedCopies = 251
	smallFileLimit  = 512 << 10 // the use of a file up to this size is not reported
	extents         = 1 << 17   // half for ranges, and half for chunks and for the files' own entries
	extentWays      = 16
	forecasts       = 16
	forecastSize    = 512 << 10
	sourceWords     = 32749 // a prime, so that inode numbers with any stride spread
	oneRemover      = 1 << 16
	nameLimit       = 3800          // longer paths are left alone
	heartbeatLimit  = 1_000_000_000 // nanoseconds of silence after which the engine counts as gone
)

// State is what the job should do with a path.
type State uint32

// The states, as in docs/job-engine.md.
//
//abi:enum state
const (
	None State = iota
	Pending
	Copy
	Source
	Local
	Data
	Ignore
	Uncached
	Listed
)

// Flags qualify a slot's state.
type Flags uint32

// The flags.
//
//abi:enum slot_flag
const (
	ThroughLink Flags = 1 << iota // the path's last part is a symbolic link
	Warm                          // the source's pages are in memory
	Late                          // the data came from the source while the job waited
	Bulk                          // a listed folder holds a dataset, or installed packages; a pending one is still being listed, and will be given
	Code                          // the file is no data, and its opens are not counted
)

// EventKind says what an event reports.
type EventKind uint16

// The kinds, and what A, B and the text hold.
//
//abi:enum event_kind
const (
	Ask      EventKind = iota + 1 // A: Unknown, if only an existing copy is wanted, or Entire; B: when the job began to wait
	Damaged                       // A: the copy's serial; B: as for Ask
	Opened                        // A: how; B: the descriptor
	Progress                      // A: the plan; B: batches received
	Drop                          // A: the plan
	Note                          // the text: a sentence for the summary
	Decoded                       // the decoded cache's own
	Read                          // A: the low half of the path's key; B: the offset; the text: the length, in 8 bytes
	Epoch                         // A: how many epochs the loader has begun before
	Used                          // one open of a large data file is over. A: bytes used; B: separate runs; the text: the path
	Ended                         // A: a plan whose reader has stopped
	Log                           // A: the level, as log/slog numbers them; the text: a message for the log
	Removing                      // A: the device; B: the inode. The job waits until the engine has closed that file
	Holding                       // the job reads a large file at its source. A: its version; B: the descriptor, and the holding flags; the text: the path
	Using                         // the job has used more of such a file. A: bytes; B: separate runs; the text: the path
	Listing                       // the job begins to read a folder that may be remote. A: the device; B: 1 if it waits for the listing; the text: its path, without links
	Looked                        // the job waited for a stat. A: Missed, if there was no such file; the text: the path
	Checked                       // for the summary, a stat. A: Missed if there was no such file, and FromCopy if the source was not asked; B: how long it took; the text: the path
	Consumed                      // for the summary, more use of a large file. A: bytes; B: separate runs; the text: a Consumption and the path
	Reached                       // reads of a file that it holds have gone on in order, and left the descriptor's offset alone. A: their end; B: the descriptor; the text: the path
)

// The flags of a Holding event.
//
//abi:enum holding_flag
const (
	ForSamples = 1 << 24 // a DataLoader's dataset opened it
	Immovable  = 1 << 25 // it has a private, writable mapping, which chunks that come later cannot replace
)

// ServingFlags say how the job is to treat a large file that it has open at its source.
type ServingFlags uint32

// The flags.
//
//abi:enum serving_flag
const (
	Never      ServingFlags = 1 << iota // it will get no extents
	AskServer                           // a plain open would see new bytes under old attributes, so those are asked for
	Scattered                           // it is read at random and exceeds memory, so a page fault is to load one page
	FitsMemory                          // so that the readahead round a page fault is not in vain
	MeasureUse                          // the engine cannot see which pages the job uses
)

// The levels of a Log event.
const (
	LevelDebug   = -4
	LevelInfo    = 0
	LevelWarning = 4
)

// How a file was opened.
//
//abi:enum opened_how
const (
	FromCopy = 1 << iota
	Waited
	Missed
	Unknown    // the engine has said nothing about the file or its family
	InSample   // by a DataLoader's dataset
	Entire     // in an Ask: the job is about to read all of the file
	Overlapped // by a thread that has several requests under way
)

// The values of BackgroundState, which tells the hooks whether to name more of a dataset whose order cannot be known.
const (
	BackgroundWanted = iota
	BackgroundBusy
	BackgroundFull
)

// The engine's answers to a Client.
const (
	ClientTaken   = iota + 1
	RootTaken     // by another owner, or not yet by this one if the Client only asks
	ClientRefused // the job is to read for itself
)

// PlanKind says how a plan's entries are ordered and retired.
type PlanKind string

// The kinds, as in docs/job-engine.md.
//
//abi:prefix PLAN_
const (
	Ordered    PlanKind = "ordered"
	Stream     PlanKind = "stream"
	Background PlanKind = "background"
	OpenFiles  PlanKind = "open-files"
)

// planEntry precedes each path in a plan's message.
//
//abi:packed
type planEntry struct {
	Batch, Offset, Length int64
	PathLength            uint16
}

// What NotData and OfTheSystem look for: a path's end, its beginning, and any part of it.
var (
	notDataSuffixes = []string{".py", ".pyc", ".pyi", ".pyx", ".so", ".sh", ".lock", ".db-wal", ".db-shm", ".db-journal"}
	notDataFolders  = []string{"/proc/", "/sys/", "/dev/", "/etc/"}
	dataFolders     = []string{"/dev/shm/", "/dev/null/s3/"} // exceptions to those folders
	notDataParts    = []string{"/site-packages/", "/dist-packages/", "/__pycache__/", "/lib/python3", ".so.", "/.aws/"}

	systemSuffixes = []string{
		".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".cuh", ".o", ".a", ".jar", ".class", ".js", ".lua", ".pl", ".pm", ".rb", ".jl", ".R",
		"/pyvenv.cfg", "/pybuilddir.txt", "._pth",
	}
	systemFolders = []string{
		"/bin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/lib/", "/usr/lib64/", "/usr/include/", "/var/lib/dpkg/",
		"/usr/share/fonts/", "/usr/share/locale/", "/usr/share/terminfo/", "/usr/share/zoneinfo/",
	}
	systemParts = []string{"/.git/"}
)

// Key stands for a path or a family on the board.
//
//abi:struct
type Key struct{ Low, High uint64 }

// slot is a Slot as the board holds it. Its sequence is odd while it is being written.
//
//abi:struct
type slot struct {
	sequence                            atomic.Uint32
	state                               State
	flags                               Flags
	generation                          uint32
	key                                 Key
	checked                             int64
	serial, device, inode               uint64
	size, blocks                        int64
	accessed, modified, changed         int64
	mode, user, group, links, blockSize uint32
	trust                               uint32 // milliseconds
}

// extent names the copy of a part of one version of a file. It starts in a cell of 1<<level bytes, and is no longer than one.
// With level 0 it is the file's own entry: offset has a bit for each level in use, length is the trust in nanoseconds, and
// serial rises with each new chunk. Its sequence is odd while it is being written.
//
//abi:struct
type extent struct {
	sequence       atomic.Uint32
	level          uint16
	flags          uint16
	version        uint64
	offset, length int64
	serial         uint64
	listed         int64
}

// ListingHead begins a listing. So many bytes of entries follow, and then a table of so many hashes.
//
//abi:struct
type ListingHead struct{ Count, Bytes, Hashes int64 }

// Consumption begins the text of a Consumed event. Took is the time in read calls, and Served the bytes that the cache gave.
// Samples is how many a dataset has made meanwhile from a mapping.
//
//abi:struct
type Consumption struct{ Size, Took, Served, Samples, Flags int64 }

// The flags of a Consumption.
//
//abi:enum consumption_flag
const (
	OfMapping   = 1 << iota
	NoReadahead // the job has turned the mapping's readahead off
)

// Account says where one process's time has gone, in nanoseconds. A pair is for its main thread and for all its others.
//
//abi:struct
type Account struct {
	PID    atomic.Int32 `abi:"pid"`
	Parent atomic.Int32
	Flags  atomic.Int32
	// Of the other threads: how many wait for storage now, how many have at once, and how often.
	Stalled, MostStalled, Stalls atomic.Int32
	Began                        atomic.Int64
	Exiting                      atomic.Int64 // when its Python began to shut down, or 0
	// The main thread waits for another thread or process, or sleeps. The first of each is 0 unless it does now.
	IdleSince, Idle        atomic.Int64
	SleepingSince, Slept   atomic.Int64
	EngineWait, SourceWait [2]atomic.Int64
	Listing, Making        atomic.Int64
	Samples                atomic.Int64
	// Awaited are the Calls to storage that were made while the parent, or for other threads the main one, was idle.
	Calls, Awaited [2]atomic.Int64
	Unused         [4]int64 // so that no two share a cache line
}

// The flags of an Account.
//
//abi:enum account_flag
const (
	Forked       = 1 << iota // and has not called exec since
	LoaderWorker             // of a DataLoader
	HasLoop                  // it receives a DataLoader's batches
	Foreign                  // it is in a namespace that hides the supervisor, and so may have another number outside
)

// inheritedCopy tells a new program what a descriptor that it has inherited on a copy stands for.
//
//abi:struct
type inheritedCopy struct {
	checksum   uint64 // of the rest, up to the path's end
	source     slot
	unfollowed uint32 // the board's, at the last check of the source
	pathLength uint32
	path       [nameLimit]byte
}

// forecast holds a loader's coming batches, which its scout leaves for its workers'.
//
//abi:struct
type forecast struct {
	key, claimed int64
	bytes        [forecastSize]byte
}

// event begins each record of the ring.
//
//abi:struct
type event struct {
	kind                         EventKind
	length                       uint16 // of the text that follows
	pid                          int32
	time, a, b                   int64
	thread, rank, worker, unused int32
}

// An event and its text fill the text of consecutive cells. Only the first cell's sequence is set.
//
//abi:struct
type cell struct {
	sequence atomic.Uint64
	text     [cellText]byte
}

// Board is the mapping that job, engine and supervisor share.
//
//abi:struct
type Board struct {
	header
	_        [4096 - unsafe.Sizeof(header{})%4096]byte
	slots    [slots]slot
	modified [modifiedWords]atomic.Uint64 // a Bloom filter of the files that the job has changed
	ring     [cells]cell
	extents  [extents]extent
	// One bit for each 64 words of modified, set before any of them is. It saves most opens their cache misses there.
	modifiedInUse [modifiedWords / 64 / 64]uint64
	// By a hash of device and inode: the engine's uses of source files, plus oneRemover for each removal under way.
	sourceUsers    [sourceWords]atomic.Uint32
	sourceReleases [sourceWords]atomic.Uint32 // rises with each answer to a Removing event
	sourceClosedAt atomic.Int64               // when the engine last closed a source file
	// A ring of objects' headers. An object's slot has the place of its own for an inode, and the length for blocks.
	headersEnd atomic.Uint64
	headers    [headerBytes]byte
	accounts   [accounts]Account // by pid
	// The engine does not use these.
	processes       [processes]atomic.Uint64       // by pid: pid<<32 | parent<<1 | whether the interposer sees its changes
	inheritedCopies [inheritedCopies]inheritedCopy // by serial
	forecasts       [forecasts]forecast
}

// header keeps words with different writers on different cache lines.
type header struct {
	// Each open reads these, and they seldom change.
	magic       uint64
	token       Key
	revalidate  int64
	Generation  atomic.Uint32
	Incarnation atomic.Uint32
	Resting     atomic.Uint32
	published   atomic.Uint32
	NoCopies    atomic.Uint32 // the cache was empty, so that an open of an unknown file need not ask
	Replans     atomic.Uint32 // rises when the engine wants the job to send its plans again
	changes     uint32        // rises with each new entry of modified, and with renames and unfollowed
	unfollowed  uint32        // children that have ended after running without the interposer

	Heartbeat       atomic.Int64
	quietUntil      int64 // until when the job will not wait
	MemoryBudget    atomic.Int64
	BackgroundState atomic.Uint32
	Attached        atomic.Uint32 // processes of the job that have mapped the board
	AttachedPythons atomic.Uint32
	Unplanned       atomic.Uint32 // rises when a dataset has waited for a file that no plan named
	renames         uint32        // by the job; it rises once a file's new name is on the board
	_               [4]byte
	silenceNoticed  int64 // when the job first found the heartbeat overdue
	_               [8]byte

	engineWake atomic.Uint32
	_          [60]byte
	head       atomic.Uint64
	_          [56]byte
	tail       atomic.Uint64
	_          [56]byte

	counterBlock `abi:"counters"`
	wakeWords    [wakeWords]atomic.Uint32
	socket       [112]byte
	copies       [1024]byte
	listings     [64]byte // the path of the engine's listings, once it has begun to make any

	statusFields `abi:"-"`
}

// statusFields are the part of the header that the job does not look at.
type statusFields struct {
	EnginePID atomic.Int32
	JobPID    atomic.Int32
	Stopping  atomic.Uint32 // 0, StopAsked or StopFinished
	notesUsed atomic.Uint32
	started   int64
	cacheDir  [1024]byte
	command   [1024]byte
	notes     [64][512]byte
	// The engine's account of the job's data, as JSON. The sequence is odd while it is being written.
	reportSequence atomic.Uint64
	report         [1 << 15]byte
}
