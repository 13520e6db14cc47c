package table

import (
	"errors"
	"fmt"
	"math"
	"runtime"

	"golang.org/x/sys/unix"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
)

// Settings describe a cache: so many bytes on the device, and the tables that share them.
type Settings struct {
	Bytes int64 `json:"bytes"`
	// RowBytes has the size on the device of each class's rows. A class is the tables whose rows have one type
	// and width. It sees the cache as an array of its rows, in which a slot is an index.
	RowBytes []int64 `json:"row_bytes"`
	Tables   []Table `json:"tables"`
	// Capacity is how many rows the policy keeps, if there is one class. With 0 it keeps all but a sixteenth of
	// the slots. The others take prefetched rows, and those that a batch both needs and evicts.
	Capacity   int     `json:"capacity"`
	Policy     string  `json:"policy"`
	Confidence float32 `json:"confidence"`

	Model      *evict.KeepModel       `json:"-"`
	NewGuesser func() nextrow.Guesser `json:"-"` // optional
}

// Table describes one table.
type Table struct {
	Rows  int64 `json:"rows"`
	Class int   `json:"class"`
	// Source is the table whose loads this one's are joined to: itself, or an earlier one in a file that is stored alike.
	Source int `json:"source"`

	// For a table in a file. The client copies the rows of any other.
	Path        string `json:"path"` // for messages
	FD          int    `json:"fd"`
	Offset      int64  `json:"offset"` // of row 0
	StoredBytes int    `json:"stored_bytes"`
}

func (t *Table) inFile() bool { return t.StoredBytes > 0 }

// mostSlots leaves room in an int32 for the numbers of the rows that find no slot.
const mostSlots = math.MaxInt32 / 4

func (s *Settings) check() error {
	if len(s.Tables) == 0 || len(s.RowBytes) == 0 {
		return errors.New("a cache needs a table")
	}
	for _, size := range s.RowBytes {
		if size < 1 || s.Bytes/size > mostSlots {
			return fmt.Errorf("a table needs at least one column, and a cache may have %d rows at most", mostSlots)
		}
	}
	for number, t := range s.Tables {
		if t.Rows < 1 || t.Class < 0 || t.Class >= len(s.RowBytes) || t.Source < 0 || t.Source > number {
			return fmt.Errorf("table %d is not valid", number)
		}
	}
	return nil
}

// newPolicy returns an empty policy. One that runs a model does so in the background.
func (s *Settings) newPolicy() (evict.Online, error) {
	build := func(capacity int) (evict.Policy, error) {
		return evict.New(s.Policy, evict.Config{Capacity: capacity, Model: s.Model})
	}
	policy, err := build(1)
	if err != nil {
		return nil, err
	}
	if s.Model == nil {
		return policy.(evict.Online), nil
	}
	return evict.NewBackground(1, takeOnlyIdleCores, func(capacity int) evict.Online {
		policy, _ := build(capacity) // as above
		return policy.(evict.Online)
	}), nil
}

// takeOnlyIdleCores gives the calling goroutine a thread of the lowest priority, which ends with it.
// Sharing a core with PyTorch's threads, which wait for each other, would stall them all.
func takeOnlyIdleCores() {
	runtime.LockOSThread()
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_IDLE}, 0) // without it, lookups are only slower
}
