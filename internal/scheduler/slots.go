package scheduler

import (
	"time"

	"gofetch/internal/protocol"
)

// familyRefresh is how often a family's slot is written again while its files are in use, since any slot can be overwritten.
const familyRefresh = 100 * time.Millisecond

// publish tells the job what is known of a file.
func (s *Scheduler) publish(f *file, flags protocol.Flags) {
	k := &f.known
	slot := protocol.Slot{Flags: flags, Generation: s.at.Generation, Checked: s.at.Now, Trust: s.options.Revalidate}
	if k.check != nil {
		slot.Stat = k.check.Stat
		if k.check.ThroughLink {
			slot.Flags |= protocol.ThroughLink
		}
	}
	switch k.residence {
	case notData:
		slot.State = protocol.Ignore
	case onLocalDisk:
		slot.State = protocol.Local
	case inCache:
		slot.State, slot.Serial = protocol.Copy, k.lease.Serial
		if k.check != nil {
			slot.Header = k.check.Header
		}
		slot.Generation, slot.Checked, slot.Trust = k.generation, k.checkedAt, s.trust(f)
		if slot.Trust > 0 {
			f.family.trustedUntil = max(f.family.trustedUntil, slot.Checked+int64(slot.Trust))
		}
	case large:
		slot.State, slot.Trust = protocol.Source, asideTrust
	default:
		slot.State = protocol.Source
		if k.warm {
			slot.Flags |= protocol.Warm
		}
	}
	s.publishSlot(f, slot)
}

// sendToSource tells the job to read a file where it is, whatever is known of it. That is always right.
func (s *Scheduler) sendToSource(f *file) {
	slot := protocol.Slot{State: protocol.Source, Generation: s.at.Generation, Checked: s.at.Now, Trust: asideTrust}
	slot.Stat.Size = f.size()
	if f.known.check != nil {
		slot.Stat = f.known.check.Stat
	}
	s.publishSlot(f, slot)
}

// publishPending makes the job ask before it reads the file, so that its bytes are not read twice.
func (s *Scheduler) publishPending(f *file) {
	s.publishSlot(f, protocol.Slot{State: protocol.Pending, Checked: s.at.Now})
}

// publishSlot also ends the job's wait, if the slot answers it.
func (s *Scheduler) publishSlot(f *file, slot protocol.Slot) {
	f.state, f.trust = slot.State, slot.Trust
	answers := slot.State != protocol.Pending
	switch slot.State {
	case protocol.Copy:
		answers = slot.Generation == s.at.Generation && time.Duration(f.askedAt-slot.Checked) <= slot.Trust && slot.Serial != f.damaged
	case protocol.Uncached:
		answers = f.lookup
	}
	wake := f.askedAt != 0
	if answers {
		f.askedAt, f.entire = 0, false
	}
	// Of several who wait, some may have asked early enough for this slot.
	s.out.Publish = append(s.out.Publish, Publication{Key: f.key, Slot: slot, Wake: wake && slot.State != protocol.Pending})
}

// publishFamily says what the job is to do about the family's files that have no slot.
func (s *Scheduler) publishFamily(f *family, state protocol.State) {
	if state == f.state && s.since(f.publishedAt) < familyRefresh {
		return
	}
	f.state, f.publishedAt = state, s.at.Now
	s.out.Publish = append(s.out.Publish, Publication{Key: f.key, Slot: protocol.Slot{State: state, Checked: s.at.Now}})
	if state == protocol.Data {
		s.out.Counts.Misses += f.unnamedOpens
		f.unnamedOpens = 0
	}
}
