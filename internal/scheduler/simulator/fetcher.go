package simulator

import (
	"cmp"
	"time"

	"gofetch/internal/cache/disk"
	"gofetch/internal/fetch"
	"gofetch/internal/scheduler"
	"gofetch/internal/source"
	"gofetch/internal/source/cost"
)

const (
	// A copy reports its progress for each stripe.
	stripe = 512 << 10
	// There are no more lanes than fill the link. Where abandoning a stream costs bytes, they are few and long.
	mostLanes, mostStreamLanes, leastStreamLane = 8, 4, 8 << 20
	// fetchCost is the engine's own time for one fetch.
	fetchCost = 100 * time.Microsecond
)

// fetching is one task, carried out as fetch.Fetcher would.
type fetching struct {
	*engine
	task     *scheduler.Task
	object   *object
	canceled bool
	result   fetch.Result
}

func (f *fetching) run(p *process) fetch.Outcome {
	r, o := &f.task.Request, f.object
	p.sleep(fetchCost)
	switch {
	case f.task.Length > 0:
		f.account.model.LookedUp(o.path, &f.account.source, o.size, 0)
		return f.warm(p, f.task.Offset, f.task.Length)
	case r.Purpose == fetch.Lookup && r.Known == nil && !o.dataset.Local && f.cache.current[o] == nil:
		f.result.Remote = true
		return fetch.Absent
	}
	if f.result.Check = r.Known; r.Known == nil {
		// The server answers when the request reaches it, which may be at once.
		stat, began := o.stat(), f.clock.now
		if f.result.Err = f.storage.lookUp(p, o, f.cache.current[o] != nil, false); f.result.Err != nil {
			return fetch.Failed
		}
		f.account.lookedUp(o, began)
		f.result.Check = &fetch.Check{Path: o.path, Stat: stat}
	}
	f.result.Remote = !o.dataset.Local
	switch {
	case r.Purpose == fetch.Inspect:
		return fetch.Checked
	case f.result.Remote:
		return f.fetchRemote(p)
	case r.Purpose == fetch.Lookup:
		return fetch.Absent
	case r.Purpose == fetch.Answer:
		return fetch.Checked
	case o.size > r.MaxSize:
		return fetch.TooLarge
	}
	return fetch.Warmed
}

func (f *fetching) fetchRemote(p *process) fetch.Outcome {
	r, o, written := &f.task.Request, f.object, f.result.Check.Stat.Modified-wallOffset
	version := o.version()
	for o.written[version] != written {
		version--
	}
	if f.clock.since(written) < source.StableAfter {
		return fetch.Changing
	}
	if e := f.cache.find(o, version); e != nil && e.serial != r.Damaged {
		f.cache.lease(e, r.ID)
		return f.leased(e, fetch.Reused)
	}
	switch {
	case r.Purpose == fetch.Lookup:
		return fetch.Absent
	case o.size > r.MaxSize:
		return fetch.TooLarge
	case o.size <= f.cache.budget:
		if e := f.cache.claim(o, version, r.Priority); e != nil {
			return f.copy(p, e)
		}
		if r.Purpose == fetch.Prefetch {
			return fetch.NoRoom
		}
	}
	if o.size > r.MaxLoad || !f.storage.KeepsPages {
		return fetch.Uncacheable
	}
	return f.warm(p, 0, o.size)
}

func (f *fetching) leased(e *entry, outcome fetch.Outcome) fetch.Outcome {
	f.result.Lease = fetch.Lease{Lease: disk.Lease{Serial: e.serial}, ID: f.task.Request.ID}
	return outcome
}

func (f *fetching) copy(p *process, e *entry) fetch.Outcome {
	f.read(p, 0, f.object.size, false)
	outcome := fetch.Changing
	switch {
	case f.result.Err != nil:
		outcome = fetch.Failed
	case f.canceled:
		outcome = fetch.Canceled
	case f.object.version() == e.version:
		return f.leased(e, fetch.Copied)
	}
	f.cache.remove(e)
	return outcome
}

func (f *fetching) warm(p *process, offset, length int64) fetch.Outcome {
	if !f.storage.KeepsPages {
		return fetch.Uncacheable
	}
	if f.read(p, offset, length, true); f.result.Err != nil {
		return fetch.Failed
	}
	return fetch.Warmed
}

// read reads a range in lanes, each in order through a handle of its own.
func (f *fetching) read(p *process, offset, length int64, keep bool) {
	lanes := min(length/stripe, mostLanes)
	if f.storage.InFlight > 0 {
		lanes = min(length/leastStreamLane, mostStreamLanes)
	}
	lanes = max(min(lanes, int64((f.storage.Link+f.storage.Stream-1)/f.storage.Stream)), 1)
	edge := func(lane int) int64 { return min((length*int64(lane)/lanes+block-1)/block*block, length) }
	f.progress(0)
	p.parallel(int(lanes), func(p *process, lane int) {
		meter := &f.account.meter
		request := meter.Begin(cost.Open, f.account.now())
		h, unreported := f.storage.open(p, f.object, false, keep), int64(0)
		meter.End(request, f.account.now(), 0, false)
		request = meter.Begin(cost.Read, f.account.now())
		run, began, left := cost.Run{}, f.account.now(), edge(lane+1)-edge(lane)
		err := h.read(p, offset+edge(lane), edge(lane+1)-edge(lane), func(bytes int64) bool {
			meter.End(request, f.account.now(), bytes, false)
			left -= bytes
			run.Read(meter, began, f.account.now(), bytes, left <= 0)
			request, began = meter.Begin(cost.ReadOn, f.account.now()), f.account.now()
			f.account.model.Brought(f.object.path, false, bytes, keep)
			f.result.SourceBytes += bytes
			if unreported += bytes; unreported >= stripe {
				f.progress(unreported)
				unreported = 0
			}
			return !f.canceled && f.result.Err == nil
		})
		meter.End(request, f.account.now(), 0, true)
		f.result.Err = cmp.Or(f.result.Err, err)
		h.abandon()
	})
}

func (f *fetching) progress(bytes int64) {
	if f.task.Reports {
		f.send(0, scheduler.Progress{Task: f.task, Bytes: bytes})
	}
}
