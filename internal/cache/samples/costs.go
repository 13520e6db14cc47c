package samples

import (
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/disk"
	"gofetch/internal/diagnose/advise"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
)

const (
	// costHalfLife is how long it takes, in time that the job is busy, for a measurement to count half.
	costHalfLife = 20 * time.Second
	// A longer time between two batches is a pause, such as for a checkpoint, and not a step.
	longestStep = 10 * time.Second
)

// The quantities that a costMeter sums. Times are nanoseconds.
const (
	sumElapsed = iota
	sumBatches
	sumLoopWait
	sumSamples
	sumSampleTime
	sumSampleClock // less waits for files
	sumProcessTime
	sumRemoteOpens
	sumEngineTime
	sumFetches
	sumDecodes
	sumDecodeTime
	sumHits
	sumHitTime
	sumSavedTime
	sumMisses
	sumMissTime
	sumStoreTime
	sumPixelBytes
	sumColdBytes
	sumColdTime
	sumPreparedMade
	sumPreparedHits
	sumPreparedRandom
	sumPreparedBytes
	sumPreparedTime
	sumTransferTime
	quantities
)

// costMeter turns the board's counters into the pipeline model's costs, with more weight on recent ones.
type costMeter struct {
	last    [quantities]int64
	sums    [quantities]float64
	updates int
	// The engine's processor time and its fetches, over the stretches in which it did little else.
	fetchTime, fetches float64
}

func readQuantities(b *protocol.Board) [quantities]int64 {
	c, d := &b.Counters, &b.Decoded
	var own unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &own) // cannot fail for this process
	return [...]int64{
		sumElapsed: protocol.Now(), sumBatches: c.Batches.Load(), sumLoopWait: c.LoopWait.Load(),
		sumSamples: c.Samples.Load(), sumSampleTime: c.SampleCPU.Load(), sumProcessTime: d.ProcessTime.Load(),
		sumEngineTime: own.Utime.Nano() + own.Stime.Nano(), sumFetches: c.FetchedFiles.Load(),
		sumSampleClock: c.SampleTime.Load() - c.OpenWait.Load() - d.ColdTime.Load(),
		sumRemoteOpens: c.Hits.Load() + c.Late.Load() + c.Misses.Load(),
		sumDecodes:     d.Decodes.Load(), sumDecodeTime: d.DecodeTime.Load(), sumHits: d.Hits.Load(), sumHitTime: d.HitTime.Load(), sumSavedTime: d.SavedTime.Load(),
		sumMisses: d.Misses.Load(), sumMissTime: d.MissTime.Load(), sumStoreTime: d.StoreTime.Load(), sumPixelBytes: d.PixelBytes.Load(),
		sumColdBytes: d.ColdBytes.Load(), sumColdTime: d.ColdTime.Load(),
		sumPreparedMade: d.PreparedMade.Load(), sumPreparedHits: d.PreparedHits.Load(), sumPreparedRandom: d.PreparedRandom.Load(),
		sumPreparedBytes: d.PreparedBytes.Load(), sumPreparedTime: d.PreparedTime.Load(), sumTransferTime: d.TransferTime.Load(),
	}
}

// add takes a reading if the loop has had a batch since the last, so that waits are counted whole.
func (m *costMeter) add(now [quantities]int64) {
	if now[sumBatches] == m.last[sumBatches] {
		return
	}
	if fetches := now[sumFetches] - m.last[sumFetches]; fetches > 0 && 2*fetches >= now[sumSamples]-m.last[sumSamples] && m.last[sumBatches] > 0 {
		m.fetches += float64(fetches)
		m.fetchTime += float64(now[sumEngineTime] - m.last[sumEngineTime])
	} else if m.last[sumBatches] == 0 && now[sumFetches] >= 64 {
		m.fetches, m.fetchTime = float64(now[sumFetches]), float64(now[sumEngineTime])
	}
	span := time.Duration(now[sumElapsed] - m.last[sumElapsed])
	if m.last[sumBatches] > 0 && span-time.Duration(now[sumLoopWait]-m.last[sumLoopWait]) < longestStep {
		fade := math.Exp2(-span.Seconds() / costHalfLife.Seconds())
		for i := range m.sums {
			m.sums[i] = m.sums[i]*fade + float64(now[i]-m.last[i])
		}
		m.updates++
	}
	m.last = now
}

func (m *costMeter) ready() bool { return m.updates >= 3 && m.sums[sumSamples] > 0 }

var cores = sync.OnceValue(host.Cores)

func per(a, b float64) float64 {
	if b <= 0 {
		return 0
	}
	return max(a, 0) / b
}

// fetchCost is the processor time of one fetch. The mount's own daemon or kernel threads cannot be
// measured from here, and are taken to need as much as the engine does.
func (m *costMeter) fetchCost() float64 {
	return 2 * per(m.fetchTime, m.fetches) / float64(time.Second)
}

// costs fills in what the job has measured. What it has not yet done is estimated from sizes.
func (m *costMeter) costs(workers, loops, uses int64) advise.Costs {
	const second = float64(time.Second)
	s := &m.sums
	made, images, preparable := s[sumSamples]-s[sumPreparedHits], s[sumDecodes]+s[sumHits], s[sumPreparedMade]+s[sumPreparedHits]
	imagesEach := per(images, made)
	c := advise.Costs{
		DecodedBytes:  per(s[sumPixelBytes], made),
		PreparedBytes: per(s[sumPreparedBytes], preparable),
		DiskPerByte:   2e-9,
		Decode:        per(s[sumDecodeTime]+s[sumSavedTime], made) / second,
		Augment:       per(s[sumSampleTime]-s[sumDecodeTime]-s[sumHitTime]-s[sumMissTime]-s[sumStoreTime]-s[sumPreparedTime], made) / second,
		Other:         per(s[sumProcessTime]-s[sumSampleTime]+max(s[sumEngineTime]-s[sumFetches]*per(m.fetchTime, m.fetches), 0), s[sumSamples]) / second,
		Transfer:      per(s[sumTransferTime], s[sumSamples]) / second,
		Step:          per(float64(max(loops, 1))*s[sumElapsed]-s[sumLoopWait], s[sumSamples]) / second,
		Crowding:      per(s[sumSampleClock], s[sumSampleTime]),
		Preparable:    min(per(preparable, s[sumSamples]), 1),
		Remade:        per(s[sumPreparedRandom], preparable*float64(uses)),
		Workers:       float64(workers), Loops: float64(loops), Cores: cores(),
	}
	c.Miss, c.Hit, c.Load = 20e-6*imagesEach+0.4e-9*c.DecodedBytes, 50e-6*imagesEach+0.7e-9*c.DecodedBytes, 60e-6+0.6e-9*c.PreparedBytes
	const enough = 16
	if s[sumMisses] >= enough {
		c.Miss = imagesEach * s[sumMissTime] / s[sumMisses] / second
	}
	if s[sumHits] >= enough {
		c.Hit = imagesEach * s[sumHitTime] / s[sumHits] / second
	}
	if s[sumPreparedHits] >= enough {
		c.Load = s[sumPreparedTime] / s[sumPreparedHits] / second
	}
	if s[sumColdBytes] >= 16<<20 {
		c.DiskPerByte = s[sumColdTime] / s[sumColdBytes] / second
	}
	return c
}

// sourceMeter finds what a remote source can deliver, from the stretches in which it was asked for something.
type sourceMeter struct {
	files, charged float64
	lastEnd        int64
	busy, bytes    int64
	count          int
	perByte        []float64 // of the last few stretches
}

func (m *sourceMeter) saw(size int64) {
	m.files, m.charged = m.files+1, m.charged+float64(disk.Charge(size))
}

func (m *sourceMeter) fetched(began, ended, size int64) {
	m.busy += ended - max(began, m.lastEnd)
	m.lastEnd, m.bytes, m.count = ended, m.bytes+disk.Charge(size), m.count+1
	if m.count >= 128 || m.count >= 8 && m.busy > int64(time.Second) {
		m.perByte = append(m.perByte[max(len(m.perByte)-15, 0):], time.Duration(m.busy).Seconds()/float64(m.bytes))
		m.busy, m.bytes, m.count = 0, 0, 0
	}
}

// cost returns the mean file's size and time. A stretch with few requests in flight understates the source, so the better ones count.
func (m *sourceMeter) cost() (bytes, seconds float64) {
	bytes = per(m.charged, m.files)
	if len(m.perByte) == 0 {
		return bytes, bytes * per(time.Duration(m.busy).Seconds(), float64(m.bytes))
	}
	return bytes, bytes * slices.Sorted(slices.Values(m.perByte))[len(m.perByte)/4]
}
