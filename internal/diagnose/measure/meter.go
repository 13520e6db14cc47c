// Package measure keeps the engine's part of the board's account of where a job's time goes: its
// fetches and opens, the GPUs' load, and under --observe the source's speed.
package measure

import (
	"context"
	"sync"
	"time"

	"gofetch/internal/host"
	"gofetch/internal/protocol"
)

const tickEvery = 100 * time.Millisecond

// Options are the settings that a diagnosis depends on.
type Options struct {
	MaxInflight  int
	MaxBandwidth int64
	// Observe says that the engine fetches nothing, and only measures.
	Observe bool
}

// Meter updates the board's measurements. Its methods are safe for concurrent use, and only Run waits.
type Meter struct {
	options  Options
	board    *protocol.Board
	counters *protocol.MeasureCounters

	mu       sync.Mutex // guards the rest
	distinct distinct
	observed observed
}

// New returns a Meter, and writes the settings to the board.
func New(board *protocol.Board, options Options) *Meter {
	m := &Meter{options: options, board: board, counters: &board.Measures}
	m.counters.MilliCores.Store(int64(1000 * host.Cores()))
	m.counters.MaxInflight.Store(int64(options.MaxInflight))
	m.counters.MaxBandwidth.Store(options.MaxBandwidth)
	if options.Observe {
		m.counters.Observing.Store(1)
	}
	return m
}

// Run probes the source when that is due, and watches the GPUs once a job is at work. It returns when the context ends.
func (m *Meter) Run(ctx context.Context) {
	job, watchingGPUs := &m.board.Counters, false
	for ticks := time.Tick(tickEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		m.probeIfDue(ctx)
		if !watchingGPUs && job.Batches.Load()+job.Planned.Load()+m.counters.DistinctFiles.Load() > 0 {
			watchingGPUs = true
			go m.watchGPUs(ctx)
		}
	}
}

func (m *Meter) watchGPUs(ctx context.Context) {
	m.counters.LinkRate.Store(host.Sysfs("/").SlowestGPULink())
	host.WatchGPUs(ctx, func(percent, memoryOfAll int64) {
		m.counters.GPUPercents.Add(percent)
		m.counters.GPUReadings.Add(1)
		m.counters.GPUMemory.Store(memoryOfAll)
	})
}

// Queue records how many planned reads are waiting, and the bytes that have been fetched ahead.
func (m *Meter) Queue(planned int, windowBytes int64) {
	m.counters.Queued.Store(int64(planned))
	m.counters.WindowBytes.Store(windowBytes)
}

// Fetched records a fetch that has just ended. It began at a time on the board's clock.
func (m *Meter) Fetched(began, sourceBytes int64) {
	if sourceBytes > 0 {
		m.counters.Fetched(time.Duration(protocol.Now()-began), sourceBytes)
	}
}

// Opened records an open of a data file. planned says that a plan expected it, and atSource that its slot's state is Source.
func (m *Meter) Opened(event *protocol.Event, planned, atSource bool) {
	if atSource && event.A&(protocol.FromCopy|protocol.Waited|protocol.Missed) == 0 {
		m.counters.WarmHits.Add(1)
	}
	if planned {
		m.counters.PlanRight.Add(1)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	fresh := m.distinct.add(m.board.KeyOf(event.Text).Low)
	m.counters.DistinctFiles.Add(fresh)
	if fresh > 0 && event.A&protocol.Missed != 0 && m.options.Observe {
		m.observed.add(event.Text)
	}
}

const distinctBits = 1 << 24

// distinct counts different keys in 2 MB, by linear counting.
type distinct struct {
	bits     []uint64
	set      int
	estimate float64
}

// add returns by how much the count has grown. A key that finds its bit clear also stands for those that collided.
func (d *distinct) add(key uint64) int64 {
	if d.bits == nil {
		d.bits = make([]uint64, distinctBits/64)
	}
	word, bit := &d.bits[key%distinctBits/64], uint64(1)<<(key%64)
	if *word&bit != 0 {
		return 0
	}
	before := int64(d.estimate)
	d.estimate += distinctBits / float64(distinctBits-d.set)
	*word |= bit
	d.set++
	return int64(d.estimate) - before
}
