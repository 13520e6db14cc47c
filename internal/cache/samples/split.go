package samples

import (
	"math"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/sample"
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
	payback   payback
	looksPay  bool
	dividedAt int64
	epoch     int64 // samples in an epoch, as counted for datasets that have no length

	// The job's counts, and the time, when it was last seen to begin or to be idle.
	samples, hits, misses int64
	began                 time.Time
	unusedDropped         bool // the samples that it never uses are gone
}

// divide measures, and now and then asks the model for new shares.
func (k *Keeper) divide(now int64) {
	s, board := &k.split, k.board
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
	k.measureRoom()
	s.payback.count(&reading, k.counters.Starts.Load())
	k.choose()
	k.decideOnLooking()
	k.dropUnused()
}

func (k *Keeper) measureRoom() {
	room, err := k.store.ShareOut(k.split.shares)
	if err != nil {
		return // the store's owner meets the same error, and deals with it
	}
	k.split.room = room
	k.counters.Kept[0].Store(room.Used[sample.Decoded])
	k.counters.Kept[1].Store(room.Used[sample.Prepared])

	// Samples get their part of the memory. A fixed subset stays there, since under a shuffle no other policy hits more.
	kept, all := room.Used[sample.Decoded]+room.Used[sample.Prepared], room.Used[0]+room.Used[sample.Decoded]+room.Used[sample.Prepared]
	resident := min(per(float64(k.board.MemoryBudget.Load()), float64(max(all, 1))), 1)
	k.resident.Store(int64(resident * float64(kept)))
	k.counters.Resident.Store(int64(resident * protocol.ResidentAll))
}

// epochLength also notices a job that repeats its data within one endless epoch.
func (k *Keeper) epochLength() float64 {
	s, length := &k.split, k.counters.Length.Load()
	made := k.board.Counters.Samples.Load() - s.samples
	if length > 0 {
		if made > length+length/4 {
			k.counters.Repeating.Store(1)
		}
		return float64(length)
	}
	if s.epoch == 0 || k.counters.Repeating.Load() == 0 {
		s.epoch = made
	}
	return float64(s.epoch)
}

func (k *Keeper) choose() {
	s, fixed, uses := &k.split, k.options.DecodedSize, k.counters.Uses.Load()
	costs := s.meter.costs(k.board.Counters.Workers.Load(), k.counters.Loops.Load(), uses)
	if costs.Samples = k.epochLength(); !s.meter.ready() || costs.Samples == 0 {
		// With nothing measured, only what the user asked for gets room.
		s.shares[sample.Decoded] = min(max(fixed, 0), s.room.Available/8*7)
		if uses > 0 {
			s.shares[sample.Prepared] = (s.room.Available - s.shares[sample.Decoded]) / 4
		}
		s.shares[sample.Decoded] = max(s.shares[sample.Decoded], min(s.room.Used[sample.Decoded], s.room.Available/8*7))
		return
	}
	s.payback.paused = fixed < 0 && !s.payback.affordsMore(costs, k.counters.EpochsLeft.Load())
	s.looksPay = looksPay(costs, s.room.Used[sample.Decoded])
	k.mu.Lock()
	bytes, seconds := k.source.cost()
	k.mu.Unlock()
	opens := per(s.meter.sums[sumRemoteOpens], s.meter.sums[sumSamples]-s.meter.sums[sumPreparedHits])
	costs.EncodedBytes, costs.Source, costs.Fetch = opens*bytes, opens*seconds, opens*s.meter.fetchCost()
	choice := advise.Choose(costs, advise.Budget{
		Disk: float64(s.room.Available), Memory: float64(k.board.MemoryBudget.Load()),
		Decoded: float64(fixed), Decoding: s.room.Used[sample.Decoded] > 0,
	})
	s.shares[sample.Decoded] = steady(s.shares[sample.Decoded], int64(choice.Decoded), s.room.Used[sample.Decoded])
	s.shares[sample.Prepared] = steady(s.shares[sample.Prepared], int64(choice.Prepared), s.room.Used[sample.Prepared])
	if uses > 0 && costs.Preparable == 0 { // the loader whose samples can be kept may not have run yet
		s.shares[sample.Prepared] = max(int64(choice.Encoded-costs.Whole().Encoded)/2, s.room.Used[sample.Prepared])
	}
	k.counters.Predicted.Store(uint32(min(choice.Rate, math.MaxUint32)))
	k.counters.Uncached.Store(uint32(min(choice.Uncached, math.MaxUint32)))
}

// steady keeps a full share through small changes, each of which would evict something that is needed again.
func steady(old, next, used int64) int64 {
	if used > old/8*7 && next > old-old/16 && next < old+old/16 {
		return old
	}
	return next
}

func (k *Keeper) decideOnLooking() {
	s, fixed := &k.split, k.options.DecodedSize
	hits, misses := k.counters.Hits.Load()-s.hits, k.counters.Misses.Load()-s.misses
	found := hits+misses < lookTries || float64(k.counters.SavedTime.Load()) > float64(k.counters.HitTime.Load()+k.counters.MissTime.Load())
	var looking int64 = protocol.LookNot
	switch {
	case fixed == 0:
		looking = protocol.LookNever
	case fixed > 0:
		looking = protocol.LookEager
	case s.shares[sample.Decoded] > 0 && k.storing() && (!s.payback.paused || s.looksPay) || s.room.Present[sample.Decoded] > 0 && found:
		looking = protocol.LookAlways
	}
	k.counters.Looking.Store(looking)
}

// dropUnused drops what fills the share but has gone unread for three epochs, such as another decoder version's samples.
func (k *Keeper) dropUnused() {
	s := &k.split
	full := s.shares[sample.Decoded] > 0 && s.room.Used[sample.Decoded] > s.shares[sample.Decoded]/16*15
	if length := k.epochLength(); full && !s.unusedDropped && length > 0 && float64(k.board.Counters.Samples.Load()-s.samples) > 3*length {
		dropped, err := k.store.DropSamples(sample.Decoded, s.began, 1024)
		s.unusedDropped = err == nil && dropped < 1024
	}
}
