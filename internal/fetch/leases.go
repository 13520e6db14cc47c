package fetch

import "gofetch/internal/cache/disk"

// Renew takes released leases again, in one turn at the cache's index. It is true for a lease whose
// copy is still there and whose pages are still on the ledger. For the others nothing is leased.
func (f *Fetcher) Renew(leases []Lease) []bool {
	store := f.Store()
	if store == nil {
		return make([]bool, len(leases))
	}
	wanted := make([]disk.Lease, len(leases))
	for i, lease := range leases {
		if lease.store == store {
			wanted[i] = lease.Lease
		}
	}
	leased := store.Renew(wanted)
	for i, lease := range leases {
		if leased[i] && !f.memory.Hold(lease.ID, store.Path(lease.Serial)) {
			store.Release(lease.Lease)
			leased[i] = false
		}
	}
	return leased
}

// Release ends a lease, and ranks its copy for eviction. Like all below, it does no I/O.
func (f *Fetcher) Release(lease Lease, nextUse int64) {
	if lease.store != nil {
		lease.store.Release(lease.Lease)
		f.Offer(lease, nextUse)
	}
}

// Offer ranks the copy of a released lease again, since the job has just read it.
func (f *Fetcher) Offer(lease Lease, nextUse int64) {
	if lease.store != nil {
		lease.store.Offer(lease.ID, lease.Key, nextUse)
	}
}

// Expect tells both tiers when a file will next be needed.
func (f *Fetcher) Expect(id uint64, nextUse int64) {
	f.memory.Expect(id, nextUse)
	if store := f.Store(); store != nil {
		store.Expect(id, nextUse)
	}
}

// Done says that the job has finished reading a file, whose pages may now be dropped.
func (f *Fetcher) Done(id uint64, nextUse int64) { f.memory.Done(id, nextUse) }

// NewEpoch tells the cache that a loader has begun an epoch.
func (f *Fetcher) NewEpoch() {
	if store := f.Store(); store != nil {
		store.NewEpoch()
	}
}

// EpochDone tells the cache that a loader has read a whole epoch.
func (f *Fetcher) EpochDone() {
	if store := f.Store(); store != nil {
		store.EpochDone()
	}
}

// SetMemoryBudget changes the most bytes of loaded files to keep in the page cache.
func (f *Fetcher) SetMemoryBudget(bytes int64) { f.memory.SetBudget(bytes) }

// MemoryRoom returns how much more can be loaded without dropping anything.
func (f *Fetcher) MemoryRoom() int64 { return f.memory.Room() }
