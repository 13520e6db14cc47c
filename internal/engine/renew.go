package engine

import (
	"gofetch/internal/cache/disk"
	"gofetch/internal/protocol"
)

// renewals are planned files that the engine has already checked, copied and loaded, as in every later
// epoch. All that they need is their lease again, so they share one goroutine and one turn at the index.
type renewals struct {
	waiting []renewal
	running bool
}

type renewal struct {
	file  *file
	plan  *plan
	order order
}

func (e *Engine) renewable(f *file, now int64) bool {
	return f.verdict.State == protocol.Copy && f.inDisk && f.damaged == 0 && f.askedAt == 0 && e.lasting(f, now) &&
		!e.board.Changed(f.key, &f.seen.Stat)
}

// renewLater is start for a file that is renewable.
func (e *Engine) renewLater(f *file, p *plan, o order) {
	f.busy, f.task, o.root = true, &renewing, p.root
	e.renewals.waiting = append(e.renewals.waiting, renewal{f, p, o})
	if !e.renewals.running {
		e.renewals.running = true
		go e.renew()
	}
}

// renewing is too short a task to hurry or call off.
var renewing = task{hurry: func() {}, cancel: func() {}}

// renewedAtOnce keeps both locks' turns short.
const renewedAtOnce = 256

func (e *Engine) renew() {
	var leases []disk.Lease
	e.mu.Lock()
	defer e.mu.Unlock()
	for r := &e.renewals; len(r.waiting) > 0; e.dispatch() {
		batch := r.waiting[:min(len(r.waiting), renewedAtOnce)]
		r.waiting, leases = r.waiting[len(batch):], leases[:0]
		for _, one := range batch {
			leases = append(leases, one.file.lease)
		}
		store := e.cache.current()
		e.mu.Unlock()
		held := make([]bool, len(batch))
		if store != nil {
			held = store.Renew(leases)
		}
		e.mu.Lock()
		for i := range batch {
			e.renewed(&batch[i], store, held[i])
		}
	}
	e.renewals = renewals{}
}

func (e *Engine) renewed(one *renewal, store *disk.Store, held bool) {
	f := one.file
	if held && e.memory.Hold(f.key.Low, store.Path(f.lease.Serial)) {
		e.finish(f, one.plan, &one.order, &outcome{verdict: f.verdict, family: protocol.Data, seen: f.seen, lease: f.lease, store: store})
		return
	}
	if held {
		store.Release(f.lease)
	}
	e.start(f, one.plan, one.order)
}
