package scheduler

import (
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

// Input is one of the types in this file.
type Input interface{ input() }

// Tick lets time pass, and says how things stand outside the scheduler.
type Tick struct {
	// WallOffset is the time of day minus the board's clock, in nanoseconds.
	WallOffset   int64
	MemoryBudget int64
	// CacheBudget is the bytes that copies may take, or 0 if there is no cache.
	CacheBudget int64
	// Batches, LocalHits and LocalMisses are the job's own totals, which it keeps even while it sends no events.
	Batches, LocalHits, LocalMisses int64
	// Quiet says that this is a daemon whose jobs have ended or paused.
	Quiet bool
}

// Planned is a piece of a plan. Owner is 0 if the caller cannot tell when that process ends.
type Planned struct{ protocol.Message }

// Received says that the loop has had so many batches of a plan.
type Received struct{ Plan, Batches int64 }

// PlanEnded says that a plan's reader has stopped, or with Wrong, that the plan no longer matches its sampler.
type PlanEnded struct {
	Plan  int64
	Wrong bool
}

// OwnerGone says that a process has ended.
type OwnerGone struct{ PID int32 }

// Asked says that the job has been waiting for a file's slot since Began.
type Asked struct {
	Path  string
	Began int64
	// Lookup says that only an existing copy is wanted.
	Lookup bool
	// Entire says that the job is about to read all of the file.
	Entire bool
	// Damaged is the serial of a copy that the job could not use, or 0.
	Damaged uint64
}

// Opened says that the job has opened a file. How holds protocol.FromCopy and the other flags.
type Opened struct {
	Path    string
	How     int64
	PID, FD int32
}

// Used says how much of a large file the job used in one open, and in how many separate runs.
type Used struct {
	Path        string
	Bytes, Runs int64
}

// ReadPart is a run of reads, outside any sample.
type ReadPart struct {
	Path           string
	Offset, Length int64
}

// Guessed is a read that a predictor expects. Its Entry's Batch is not used.
type Guessed struct {
	ID         uint32
	Entry      protocol.Entry
	Confidence float32
	Predictor  uint8
}

// Judged says whether a guess came true.
type Judged struct {
	ID    uint32
	Right bool
}

// Progress says that a task has read so many further bytes of a remote source; 0 when it begins to.
type Progress struct {
	Task  *Task
	Bytes int64
}

// Fetched ends a task of Actions.Start. For a range, only Outcome, SourceBytes and Lease count.
type Fetched struct {
	Task   *Task
	Result fetch.Result
}

// Renewed ends tasks of Actions.Renew. Leased says for each whether it has its lease again.
type Renewed struct {
	Tasks  []*Task
	Leased []bool
}

// Listed answers Actions.List with the sorted names in the folder of that path.
type Listed struct {
	Path  string
	Names []string
}

func (Tick) input()      {}
func (Planned) input()   {}
func (Received) input()  {}
func (PlanEnded) input() {}
func (OwnerGone) input() {}
func (Asked) input()     {}
func (Opened) input()    {}
func (Used) input()      {}
func (ReadPart) input()  {}
func (Guessed) input()   {}
func (Judged) input()    {}
func (Progress) input()  {}
func (Fetched) input()   {}
func (Renewed) input()   {}
func (Listed) input()    {}
