package samples

import (
	"testing"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/sample"
	"gofetch/internal/diagnose/advise"
	"gofetch/internal/protocol"
)

// storingJob runs epochs in one worker, which stores from the second on while it can afford to.
// It returns its time as a share of a plain run's, and the share of its samples that it had stored in the second.
func storingJob(epochs int64, known bool, store time.Duration) (took, storedAtOnce float64) {
	const samples, size, decode, hit, augment = 1000, 500_000, 2 * time.Millisecond, time.Millisecond / 2, time.Millisecond
	costs := advise.Costs{Decode: decode.Seconds(), Hit: hit.Seconds(), DecodedBytes: size, Workers: 1, Cores: 8}
	var a payback
	var epochsLeft int64
	for epoch := range epochs {
		if known {
			epochsLeft = epochs - 1 - epoch
		}
		for i := range int64(samples) {
			var lost time.Duration
			if i < a.stored/size {
				lost = hit - decode
			} else if epoch > 0 && i == a.stored/size && a.affordsMore(costs, epochsLeft) {
				lost, a.stored = store, a.stored+size
			}
			a.lost, a.elapsed = a.lost+lost, a.elapsed+decode+augment+lost
		}
		if epoch == 1 {
			storedAtOnce = float64(a.stored) / size / samples
		}
	}
	return float64(a.elapsed) / float64(time.Duration(epochs)*samples*(decode+augment)), storedAtOnce
}

func TestStoringNeverSlowsAJobByATenth(t *testing.T) {
	for _, store := range []time.Duration{time.Millisecond / 2, 3 * time.Millisecond, 10 * time.Millisecond} {
		for epochs := range int64(12) {
			for _, known := range []bool{false, true} {
				if took, _ := storingJob(epochs+1, known, store); took > 1.1 {
					t.Errorf("%d epochs (known: %v) with a store of %v took %.2f times as long", epochs+1, known, store, took)
				}
			}
		}
	}
}

func TestAJobThatWillRepayStoringStoresAllAtOnceAndAnyLongOneGains(t *testing.T) {
	if _, stored := storingJob(4, true, 3*time.Millisecond); stored < 1 {
		t.Errorf("a job that is known to repay it stored %.2f of its samples in its second epoch", stored)
	}
	if took, _ := storingJob(30, false, 3*time.Millisecond); took > 0.65 {
		t.Errorf("30 epochs that were not known of took %.2f of a plain run's time", took)
	}
}

func TestADaemonsNextJobInheritsNoAllowance(t *testing.T) {
	var account payback
	account.count(&[quantities]int64{}, 1)
	account.count(&[quantities]int64{sumElapsed: int64(time.Hour)}, 1)
	account.count(&[quantities]int64{sumElapsed: int64(time.Hour)}, 2)
	account.count(&[quantities]int64{sumElapsed: int64(time.Hour + 10*time.Second), sumStoreTime: int64(2 * time.Second)}, 2)
	if account.affordsMore(advise.Costs{}, 0) {
		t.Error("a job of 10 s that has spent 2 s on storing may store more")
	}
}

func TestAJobThatHasOverspentStoresNoMoreButReadsWhatItHas(t *testing.T) {
	k := keeperWith(t, nil)
	c, now := k.counters, protocol.Now()
	c.Length.Store(1000)
	c.Repeating.Store(1)
	k.board.Counters.Workers.Store(1)
	batches := func(store time.Duration) (stores, looks bool) {
		for range 5 {
			k.board.Counters.Batches.Add(1)
			k.board.Counters.Samples.Add(100)
			k.board.Counters.SampleCPU.Add(int64(time.Second + store))
			k.board.Counters.SampleTime.Add(int64(time.Second + store))
			k.board.Counters.LoopWait.Add(int64(time.Second + store))
			c.Decodes.Add(100)
			c.DecodeTime.Add(int64(time.Second))
			c.PixelBytes.Add(100 * 100)
			c.StoreTime.Add(int64(store))
			now += int64(divideEvery)
			k.divide(now)
			k.grant(sample.Decoded)
		}
		return k.credit(sample.Decoded).Load() > 0, c.Looking.Load() == protocol.LookAlways
	}
	if stores, looks := batches(0); !stores || !looks {
		t.Fatalf("at first: stores %v, looks %v", stores, looks)
	}
	c.Misses.Add(lookTries)
	c.MissTime.Add(lookTries * int64(100*time.Microsecond))
	if stores, looks := batches(time.Minute); stores || looks {
		t.Fatalf("after a great loss, with nothing stored: stores %v, looks %v", stores, looks)
	}
	key := disk.Key{Low: 1}
	if err := k.store.WriteDraft(key, make([]byte, 1000*100)); err != nil {
		t.Fatal(err)
	}
	k.owed[sample.Decoded] = 1 // as for a draft that was begun before the pause
	if !k.adopt(sample.Decoded, key) {
		t.Fatal("the draft was not adopted")
	}
	if stores, looks := batches(0); stores || !looks {
		t.Fatalf("with all stored: stores %v, looks %v", stores, looks)
	}
	c.EpochsLeft.Store(100)
	if stores, looks := batches(0); !stores || !looks {
		t.Fatalf("with many epochs to come: stores %v, looks %v", stores, looks)
	}
}
