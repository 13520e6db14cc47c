package engine

import (
	"math"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/sample"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/advise"
	"gofetch/internal/protocol"
)

const (
	divideEvery = 100 * time.Millisecond
	// A job that is storing nothing stops looking for earlier jobs' samples if so many tries found too few.
	lookTries = 256
)

// split is the state of the division of the cache between copies, decoded and prepared samples.
type split struct {
	meter     costMeter
	shares    [sample.Prepared + 1]int64
	room      disk.SampleRoom
	dividedAt int64
	epoch     int64 // samples in an epoch, as counted for datasets that have no length

	// The job's counts, and the time, when it was last seen to begin or to be idle.
	samples, hits, misses int64
	began                 time.Time
	tidied                bool // the samples that it never uses are gone
}

// divide measures, and now and then asks the model for new shares.
func (d *decoded) divide(now int64) {
	s, board := &d.split, d.engine.board
	reading := readQuantities(board)
	idle := now-s.meter.last[sumElapsed] > int64(10*time.Minute)
	if s.began.IsZero() || idle && reading[sumBatches] != s.meter.last[sumBatches] { // a daemon's next job is another pipeline
		*s = split{samples: reading[sumSamples], hits: reading[sumHits], misses: reading[sumMisses], began: time.Now()}
	}
	s.meter.add(reading)
	if now-s.dividedAt < int64(divideEvery) {
		return
	}
	s.dividedAt = now
	d.measureRoom()
	d.choose()
	d.decideOnLooking()
	d.tidy()
}

func (d *decoded) measureRoom() {
	room, err := d.store.ShareOut(d.split.shares)
	if err != nil {
		return // the cache's own tending deals with it
	}
	d.split.room = room
	d.counters.Kept[0].Store(room.Used[sample.Decoded])
	d.counters.Kept[1].Store(room.Used[sample.Prepared])

	// Samples get their part of the memory. A fixed subset stays there, since under a shuffle no other policy hits more.
	kept, all := room.Used[sample.Decoded]+room.Used[sample.Prepared], room.Used[0]+room.Used[sample.Decoded]+room.Used[sample.Prepared]
	resident := min(per(float64(d.engine.board.MemoryBudget.Load()), float64(max(all, 1))), 1)
	d.held.Store(int64(resident * float64(kept)))
	d.counters.Resident.Store(int64(resident * protocol.ResidentAll))
}

// epochLength also notices a job that repeats its data within one endless epoch.
func (d *decoded) epochLength() float64 {
	s, length := &d.split, d.counters.Length.Load()
	made := d.engine.counters.Samples.Load() - s.samples
	if length > 0 {
		if made > length+length/4 {
			d.counters.Repeating.Store(1)
		}
		return float64(length)
	}
	if s.epoch == 0 || d.counters.Repeating.Load() == 0 {
		s.epoch = made
	}
	return float64(s.epoch)
}

func (d *decoded) choose() {
	s, fixed, uses := &d.split, int64(d.engine.settings.Decoding.Size), d.counters.Uses.Load()
	costs := s.meter.costs(d.engine.counters.Workers.Load(), d.counters.Loops.Load(), uses)
	if costs.Samples = d.epochLength(); !s.meter.ready() || costs.Samples == 0 {
		// With nothing measured, only what the user asked for gets room.
		s.shares[sample.Decoded] = min(max(fixed, 0), s.room.Available/8*7)
		if uses > 0 {
			s.shares[sample.Prepared] = (s.room.Available - s.shares[sample.Decoded]) / 4
		}
		s.shares[sample.Decoded] = max(s.shares[sample.Decoded], min(s.room.Used[sample.Decoded], s.room.Available/8*7))
		return
	}
	d.mu.Lock()
	bytes, seconds := d.source.cost()
	d.mu.Unlock()
	opens := per(s.meter.sums[sumRemoteOpens], s.meter.sums[sumSamples]-s.meter.sums[sumPreparedHits])
	costs.EncodedBytes, costs.Source, costs.Fetch = opens*bytes, opens*seconds, opens*s.meter.fetchCost()
	choice := advise.Choose(costs, advise.Budget{
		Disk: float64(s.room.Available), Memory: float64(d.engine.board.MemoryBudget.Load()),
		Decoded: float64(fixed), Decoding: s.room.Used[sample.Decoded] > 0,
	})
	s.shares[sample.Decoded] = steady(s.shares[sample.Decoded], int64(choice.Decoded), s.room.Used[sample.Decoded])
	s.shares[sample.Prepared] = steady(s.shares[sample.Prepared], int64(choice.Prepared), s.room.Used[sample.Prepared])
	if uses > 0 && costs.Preparable == 0 { // the loader whose samples can be kept may not have run yet
		s.shares[sample.Prepared] = max(int64(choice.Encoded-costs.Whole().Encoded)/2, s.room.Used[sample.Prepared])
	}
	d.counters.Predicted.Store(uint32(min(choice.Rate, math.MaxUint32)))
	d.counters.Uncached.Store(uint32(min(choice.Uncached, math.MaxUint32)))
}

// steady keeps a full share through small changes, each of which would evict something that is needed again.
func steady(old, next, used int64) int64 {
	if used > old/8*7 && next > old-old/16 && next < old+old/16 {
		return old
	}
	return next
}

func (d *decoded) decideOnLooking() {
	s, fixed := &d.split, d.engine.settings.Decoding.Size
	hits, misses := d.counters.Hits.Load()-s.hits, d.counters.Misses.Load()-s.misses
	found := hits+misses < lookTries || float64(d.counters.SavedTime.Load()) > float64(d.counters.HitTime.Load()+d.counters.MissTime.Load())
	var looking int64 = protocol.LookNot
	switch {
	case fixed == 0:
		looking = protocol.LookNever
	case fixed != config.Auto:
		looking = protocol.LookEager
	case s.shares[sample.Decoded] > 0 && d.storing() || s.room.Present[sample.Decoded] > 0 && found:
		looking = protocol.LookAlways
	}
	d.counters.Looking.Store(looking)
}

// tidy drops what fills the share but has gone unread for three epochs, such as another decoder version's samples.
func (d *decoded) tidy() {
	s := &d.split
	full := s.shares[sample.Decoded] > 0 && s.room.Used[sample.Decoded] > s.shares[sample.Decoded]/16*15
	if length := d.epochLength(); full && !s.tidied && length > 0 && float64(d.engine.counters.Samples.Load()-s.samples) > 3*length {
		dropped, err := d.store.DropSamples(sample.Decoded, s.began, 1024)
		s.tidied = err == nil && dropped < 1024
	}
}
