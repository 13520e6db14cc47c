package scheduler

import (
	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

func (s *Scheduler) asked(in Asked) {
	if s.ignored(in.Path) {
		slot := protocol.Slot{State: protocol.Ignore, Checked: s.at.Now}
		s.out.Publish = append(s.out.Publish, Publication{Key: s.options.KeyOf(in.Path), Slot: slot, Wake: true})
		if protocol.NotData(in.Path) {
			s.out.Publish = append(s.out.Publish, Publication{Key: s.options.FamilyOf(in.Path), Slot: slot})
		}
		return
	}
	f := s.catalog.file(in.Path)
	f.lookup = in.Lookup && (f.askedAt == 0 || f.lookup)
	f.entire = f.entire || in.Entire
	f.askedAt = max(f.askedAt, in.Began, 1)
	if in.Damaged != 0 {
		f.damaged = in.Damaged
	}
	if !f.holders.ask {
		f.holders.ask = true
		s.beginGrace(f, false)
	}
	if f.family.state != protocol.None {
		s.publishFamily(f.family, f.family.state) // its slot may have been overwritten
	}
	s.answer(f)
}

// answer tells a waiting job what to do, or starts the fetch that will. That never waits for depth.
func (s *Scheduler) answer(f *file) {
	k := &f.known
	switch {
	case f.task != nil:
		if f.task.behind || f.task.canceled {
			s.sendToSource(f)
		}
	case s.leftAlone(f):
		s.sendToSource(f)
	case s.sizeIsKnownLarge(f) && (f.lookup || s.braking(f)):
		s.sendToSource(f)
	case s.sizeIsKnownLarge(f):
		s.copyIfItPays(f, cause{priority: fetch.Urgent})
	case k.leased && f.damaged == 0 && s.checkServes(f), k.residence == atSource && s.checkServes(f):
		s.publish(f, 0)
	case protocol.IsObject(f.path) && s.braking(f): // even a lookup is a request to the failing store
		s.sendToSource(f)
	default:
		s.start(f, cause{priority: fetch.Urgent})
	}
}
