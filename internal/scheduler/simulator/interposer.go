package simulator

import (
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
)

// A waiting job looks at the board each waitSlice, asks again after askAgain, and gives up after waitLimit.
const waitSlice, askAgain, waitLimit = 100 * time.Millisecond, time.Second, 10 * time.Second

// reader is one of the job's processes, with the interposer as preload/redirect has it.
type reader struct {
	*world
	*process
	pid      int32
	inSample bool
}

// descriptor is a file that the job has open, as a copy or else through the mount.
type descriptor struct {
	object *object
	copy   *entry
	handle *handle
	// reported says that the engine is told how it was used.
	reported          bool
	bytes, runs, next int64
}

// opening is one open on its way through the interposer.
type opening struct {
	object *object
	key    protocol.Key
	slot   protocol.Slot
	waited bool
}

func (r reader) open(o *object) *descriptor {
	d := &descriptor{object: o, next: -1}
	how, began := int64(0), r.world.clock.now
	if r.result.Opens++; r.engine != nil {
		how, d.reported = r.redirect(d)
	}
	r.account.waited(r.pid, began, true)
	if answered := r.world.clock.now; d.copy == nil {
		_ = r.storage.lookUp(r.process, o, false, true) // with retries it cannot fail
		d.handle = r.storage.open(r.process, o, true, true)
		r.result.AtSource++
		r.account.waited(r.pid, answered, false)
	} else {
		r.engine.checkVersion(d.copy, began)
	}
	if r.account.opened(r.pid, o, how); r.inSample && d.reported {
		how |= protocol.InSample
	}
	if r.engine != nil && (d.reported || how == protocol.Unknown) {
		r.engine.send(ringDelay, scheduler.Opened{Path: o.path, How: how, PID: r.pid})
	}
	return d
}

// redirect opens the file's copy if there is one to use. It returns the open's flags, and whether it was of known data.
func (r reader) redirect(d *descriptor) (how int64, data bool) {
	e, o := r.engine, &opening{object: d.object, key: keyOf(d.object.path)}
	state := r.decide(o)
	if state == protocol.Copy && e.cache.bySerial[o.slot.Serial] == nil {
		state = r.ask(o, scheduler.Asked{Damaged: o.slot.Serial})
	}
	if o.waited {
		how = protocol.Waited
	}
	switch state {
	case protocol.None, protocol.Uncached:
		return protocol.Unknown, false
	case protocol.Local:
		e.board.localHits++
		return how, !e.board.resting
	case protocol.Copy:
		if d.copy = e.cache.bySerial[o.slot.Serial]; d.copy != nil {
			d.copy.opens++
			return how | protocol.FromCopy, true
		}
	case protocol.Source:
		if o.slot.Flags&protocol.Warm != 0 {
			return how, true
		}
	default:
	}
	return how | protocol.Missed, true
}

func (r reader) decide(o *opening) protocol.State {
	b := &r.engine.board
	o.slot = b.slots[o.key]
	state, family, fresh := o.slot.State, b.slots[familyOf(o.object.path)].State, b.fresh(&o.slot, r.world.clock.now)
	switch {
	case b.resting && family == protocol.Local:
		return family
	case state == protocol.Local, fresh && (state == protocol.Copy || state == protocol.Source):
		return state
	case state != protocol.None && state != protocol.Uncached:
	case family == protocol.None && !r.inSample:
		if fresh || b.noCopies {
			return protocol.None
		}
		return r.ask(o, scheduler.Asked{Lookup: true})
	case family == protocol.Uncached && !r.inSample, family == protocol.Local:
		return family
	}
	return r.ask(o, scheduler.Asked{})
}

func (b *board) fresh(slot *protocol.Slot, at int64) bool {
	return slot.State != protocol.None && slot.Generation == b.generation && time.Duration(at-slot.Checked) <= slot.Trust
}

func (b *board) answers(slot *protocol.Slot, question *scheduler.Asked) bool {
	switch slot.State {
	case protocol.Local:
		return true
	case protocol.Source:
		return b.fresh(slot, question.Began)
	case protocol.Copy:
		return b.fresh(slot, question.Began) && slot.Serial != question.Damaged
	case protocol.Uncached:
		return b.fresh(slot, question.Began) && (question.Lookup || slot.Checked >= question.Began)
	default:
		return false
	}
}

// ask waits for a slot. The real job gets over a lost answer by asking again, but here that is a fault.
func (r reader) ask(o *opening, question scheduler.Asked) protocol.State {
	e, b, c := r.engine, &r.engine.board, r.world.clock
	question.Path, question.Began = o.object.path, c.now
	if r.account.asked(r.pid, o.object); b.wakes[o.key] == nil {
		b.wakes[o.key] = &signal{}
	}
	var askedAt int64
	for generation, woken := b.generation, true; c.since(question.Began) < waitLimit; woken = r.wait(b.wakes[o.key], waitSlice) {
		if o.slot = b.slots[o.key]; b.answers(&o.slot, &question) {
			if !woken {
				e.fault("the job was not woken for %s", question.Path)
			}
			o.waited = o.waited || !question.Lookup && o.slot.Flags&protocol.Late != 0
			r.result.LongestWait = max(r.result.LongestWait, c.since(question.Began))
			return o.slot.State
		}
		if generation != b.generation || c.since(askedAt) > askAgain {
			askedAt, generation = c.now, b.generation
			e.send(ringDelay, question)
		} else if !woken && e.busy[o.object] == 0 {
			e.fault("the job waits for %s, and nothing is under way to answer it", question.Path)
		}
	}
	e.fault("the job gave up waiting for %s", question.Path)
	return protocol.None
}

func (r reader) read(d *descriptor, offset, length int64) error {
	began, runs := r.world.clock.now, d.runs
	if offset != d.next {
		d.runs++
	}
	defer func() { r.account.used(r.pid, d, length, d.runs-runs, began) }()
	d.bytes, d.next = d.bytes+length, offset+length
	if d.copy == nil {
		defer r.account.waited(r.pid, began, false)
		return d.handle.read(r.process, offset, length, nil)
	}
	r.sleep(timeFor(length, localSpeed))
	return nil
}

func (r reader) close(d *descriptor) {
	if d.copy != nil {
		d.copy.opens--
	} else {
		d.handle.abandon()
	}
	if d.reported && d.object.size > scheduler.SmallSize {
		r.engine.send(ringDelay, scheduler.Used{Path: d.object.path, Bytes: d.bytes, Runs: d.runs})
	}
}
