// Package fetch brings one file as near to the job as a request allows: it checks the file at its
// source, and copies it to the disk cache or loads it into memory. It takes a Request and returns
// a Result, and knows nothing of plans. The engine and `gofetch warm` both work through it.
package fetch

import (
	"gofetch/internal/cache/disk"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// Priority says what a copy may evict to make room.
type Priority uint8

const (
	// Background takes only room that no running job needs.
	Background Priority = iota
	// Ahead may also evict what this job has finished with.
	Ahead
	// Urgent may evict anything that is not in use or pinned.
	Urgent
	// Unshared may evict whatever no other engine reads. It suits a caller that keeps all its leases.
	Unshared
)

// Purpose says how much is to be done for a file.
type Purpose uint8

const (
	// Prefetch is for a read that is still to come. The file is also loaded into memory, whether it is remote or local.
	Prefetch Purpose = iota
	// Answer is for a read that the job is waiting to make. A local file, or an existing copy, is not loaded.
	Answer
	// Lookup leases a valid copy if there is one. The source is asked only if the cache has some version of the file.
	Lookup
	// Inspect only finds out what the file is and where it lives.
	Inspect
	// Survey prepares a Warm: it finds where the bytes would come from, and leases a valid copy. It reads and evicts nothing.
	Survey
	// Warm copies a remote file and loads MaxLoad bytes. Unlike Prefetch it never falls back on memory
	// where a copy cannot be made, and says why in Result.Err.
	Warm
)

func (p Purpose) String() string {
	return [...]string{Prefetch: "prefetch", Answer: "answer", Lookup: "lookup", Inspect: "inspect", Survey: "survey", Warm: "warm"}[p]
}

// Request asks for one file.
type Request struct {
	// Path is absolute, and spelled as the job spells it, or else an s3:// URL.
	Path string
	// Offset and Length, unless that is 0, ask a Prefetch for a copy of only that range. It leaves a local file alone.
	Offset, Length int64
	// ID is the caller's name for the file in the tiers' eviction orders.
	ID       uint64
	Purpose  Purpose
	Priority Priority
	// Dataset is the folder under which the cache lists the copy, or empty.
	Dataset string
	// Known is an earlier check to use in place of a new one, or nil.
	Known *Check
	// Fresh has a new check ask the server even if the cache has no version of the file.
	Fresh bool
	// ReadFollows says that the file is likely to be copied, so that a check may ask for its bytes too.
	ReadFollows bool
	// Pin keeps the copy until it is unpinned.
	Pin bool
	// Generation makes links and mounts be resolved anew when it differs from the last request's.
	Generation uint32
	// MaxSize is the size past which the source's bytes are not read. A larger file's existing copy is still used.
	MaxSize int64
	// MaxLoad is the most bytes of the file to load into memory.
	MaxLoad int64
	// Damaged is the serial of a copy that the job could not use, or 0.
	Damaged uint64
}

// Check is what a stat at the source found.
type Check = source.File

// Outcome is how a request ended.
type Outcome uint8

const (
	// Failed means that the source gave an error, which is Result.Err.
	Failed Outcome = iota
	// Missing means that the file does not exist or may not be read, as the job will find for itself.
	Missing
	// Canceled means that the request's context ended first.
	Canceled
	// Ignored means that the path is excluded, or is no regular file.
	Ignored
	// Copied means that the bytes were read just now, by this request or another engine's, and the copy is leased.
	Copied
	// Reused means that the cache had a valid copy, which is leased.
	Reused
	// Warmed means that the file stays where it is, and that its pages are in memory.
	Warmed
	// Checked means that nothing more was asked for: an Inspect, or an Answer or Survey for a file that gets no copy.
	Checked
	// Absent means that a Lookup or Survey found no valid copy.
	Absent
	// TooLarge means that the file is over MaxSize and has no copy. Nothing was read or evicted.
	TooLarge
	// NoRoom means that the tier has no room now at this priority. An Answer never ends so.
	NoRoom
	// Uncacheable means that the file can be neither copied nor usefully warmed. Nothing was evicted for it.
	Uncacheable
	// Chunked means that the cache has all that was asked for in chunks, which serve the job's reads at the source.
	Chunked
	// Changing means that the job has written the file, or that someone is writing it now.
	Changing
)

func (o Outcome) String() string {
	return [...]string{
		Failed: "failed", Missing: "missing", Canceled: "canceled", Ignored: "ignored", Copied: "copied", Reused: "reused", Warmed: "warmed",
		Checked: "checked", Absent: "absent", TooLarge: "too large", NoRoom: "no room", Uncacheable: "uncacheable", Chunked: "chunked", Changing: "changing",
	}[o]
}

// Result is what a request found and did.
type Result struct {
	Outcome Outcome
	// Check is nil if the source was not asked, or gave an error.
	Check *Check
	// Remote says that the file is on storage from which a copy is a gain. It holds if there is a Check, and for Absent.
	Remote bool
	// Lease holds the copy of a file that was Copied or Reused.
	Lease Lease
	// SourceBytes is how many bytes were read from the source, also by a request that then failed.
	SourceBytes int64
	// LoadedBytes is how many bytes of the file, or of its copy, had to be loaded into memory.
	LoadedBytes int64
	// PinnedBytes is the room of a pinned copy that a Survey found, also of another version.
	PinnedBytes int64
	Err         error
}

// Lease keeps a copy from eviction until it is released. The zero Lease holds nothing.
type Lease struct {
	disk.Lease
	// ID is the request's.
	ID uint64

	store *disk.Store
}

// Valid reports whether the lease names a copy.
func (l Lease) Valid() bool { return l.Serial != 0 }

// Stat returns the attributes that the check found, or zeros.
func (r *Result) Stat() protocol.Stat {
	if r.Check == nil {
		return protocol.Stat{}
	}
	return r.Check.Stat
}
