package engine

import (
	"context"
	"time"

	"gofetch/internal/host"
	"gofetch/internal/protocol"
)

// measures keeps the board's account of where the time goes. Its fields are guarded by the engine's lock.
type measures struct {
	engine   *Engine
	counters *protocol.MeasureCounters
	distinct distinct
	observed observed
}

func newMeasures(e *Engine) *measures {
	m := &measures{engine: e, counters: &e.board.Measures}
	m.counters.MilliCores.Store(int64(1000 * host.Cores()))
	m.counters.MaxInflight.Store(int64(e.settings.MaxInflight))
	m.counters.MaxBandwidth.Store(int64(e.settings.MaxBandwidth))
	if e.settings.Watching.Observe {
		m.counters.Observing.Store(1)
		e.board.Sweep.Store(protocol.SweepFull)
	}
	return m
}

// tend runs until the engine stops, which waits for it.
func (m *measures) tend(ctx context.Context) {
	e, watchingGPUs := m.engine, false
	for ticks := time.Tick(tickEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		e.mu.Lock()
		m.counters.Queued.Store(int64(e.planned))
		m.counters.WindowBytes.Store(e.window)
		m.considerProbing(ctx)
		e.mu.Unlock()
		if !watchingGPUs && e.counters.Batches.Load()+e.counters.Planned.Load()+m.counters.DistinctFiles.Load() > 0 {
			watchingGPUs = true
			go m.watchGPUs(ctx)
		}
	}
}

func (m *measures) watchGPUs(ctx context.Context) {
	m.counters.LinkRate.Store(host.Sysfs("/").SlowestGPULink())
	host.WatchGPUs(ctx, func(percent, memoryOfAll int64) {
		m.counters.GPUPercents.Add(percent)
		m.counters.GPUReadings.Add(1)
		m.counters.GPUMemory.Store(memoryOfAll)
	})
}

// fetched is called under the engine's lock as each fetch ends.
func (m *measures) fetched(o *order, r *outcome) {
	if r.bytes > 0 {
		m.counters.Fetched(time.Duration(protocol.Now()-o.task.began), r.bytes)
	}
}

// opened is called under the engine's lock for each open of a data file.
func (m *measures) opened(event *protocol.Event, planned bool) {
	if f := m.engine.files[event.Text]; f != nil && f.verdict.State == protocol.Source && event.A&(protocol.FromCopy|protocol.Waited|protocol.Missed) == 0 {
		m.counters.WarmHits.Add(1)
	}
	if planned {
		m.counters.PlanRight.Add(1)
	}
	fresh := m.distinct.add(m.engine.board.KeyOf(event.Text).Low)
	m.counters.DistinctFiles.Add(fresh)
	if fresh > 0 && event.A&protocol.Missed != 0 && m.engine.settings.Watching.Observe {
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
