package scheduler

import (
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

// Actions is what the caller is to do, each field's items in order. Invalidate, Publish and Tiers
// must be done before the next step. The rest only have to be started.
type Actions struct {
	Publish []Publication
	// Invalidate asks for the board's generation to be raised, which makes every check too old.
	Invalidate bool
	// Replan asks the job to send its plans again.
	Replan bool
	Tiers  []TierUpdate

	// Start holds fetches, each to be ended by one Fetched. Cancel asks for that to come soon, and holds only Large tasks.
	Start, Cancel []*Task
	// Renew holds tasks whose Lease is to be taken again, each to be ended by a Renewed.
	Renew []*Task
	// List holds paths whose folders are to be listed, each to be answered by a Listed.
	List []string
	// ReadAhead holds large files that the job has opened at their source. The PID is 0 for one that it had open before.
	ReadAhead []Opened

	// Notes are sentences for the summary.
	Notes  []string
	Scores []Score
	Counts Counts
	// Open describes the open of an Opened input.
	Open OpenReport
}

// Reset empties the actions and keeps their memory.
func (a *Actions) Reset() {
	clear(a.Start)
	clear(a.Renew)
	*a = Actions{Publish: a.Publish[:0], Tiers: a.Tiers[:0], Start: a.Start[:0], Renew: a.Renew[:0]}
}

// Publication is a slot for the board. Wake says that the job is waiting for it.
type Publication struct {
	Key  protocol.Key
	Slot protocol.Slot
	Wake bool
}

// TierUpdate tells the cache and the ledger of loaded pages what the job needs, by the Fetcher's method of that name.
type TierUpdate struct {
	Kind TierUpdateKind
	// Lease has only its ID set for Expect and Done.
	Lease fetch.Lease
	// NextUse orders the file's next read among all planned reads, or is eviction.Never.
	NextUse int64
}

// TierUpdateKind names a method of fetch.Fetcher.
type TierUpdateKind uint8

// The kinds.
const (
	Expect TierUpdateKind = iota
	Done
	Release
	Offer
	NewEpoch
	EpochDone
)

// Score is the fate of a guess that caused a fetch. Bytes were read from the source for it.
type Score struct {
	Predictor uint8
	Right     bool
	Bytes     int64
}

// Counts are to be added to the board's counters.
type Counts struct {
	// Planned uses were added to plans, and Unread ones were fetched and never opened.
	Planned, Unread int64
	// Watched opens were of files that nothing had named as data, and Misses of such files that then proved remote.
	Watched, Misses int64
	// Unplanned reads kept a dataset waiting, and no plan named them then or soon after.
	Unplanned uint32
}

// OpenReport says what an open was to the scheduler.
type OpenReport struct {
	// Trace says that it belongs in the trace, Data that it was of known data, and Predict that the predictors should see it.
	Trace, Data, Predict bool
	// Planned says that a plan expected it, and AtSource that its slot sent the job to a remote source.
	Planned, AtSource bool
}
