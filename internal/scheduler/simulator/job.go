package simulator

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"gofetch/internal/diagnose/gain"
	"gofetch/internal/protocol"
	"gofetch/internal/scheduler"
)

// access is one read of the job's.
type access struct {
	object         *object
	offset, length int64
	// first says that it begins a sample, or in a stream, a file.
	first bool
}

// loading is a Loader as it runs.
type loading struct {
	*world
	Loader
	number int
	// validation runs in the middle of this one, or is nil.
	validation *loading
	// passes and steps count those made so far.
	passes, steps int
}

// runJob is the job's main process.
func (w *world) runJob(p *process) {
	var inOrder []*loading
	for i, loader := range w.Loaders {
		if l := (&loading{world: w, Loader: loader, number: i}); loader.Every > 0 && len(inOrder) > 0 {
			inOrder[len(inOrder)-1].validation = l
		} else {
			inOrder = append(inOrder, l)
		}
	}
	pid := w.fork()
	w.main = pid
	w.account.began(pid, 0, gain.Program)
	for _, l := range inOrder {
		l.run(p, pid)
	}
	w.exit(pid)
}

func (w *world) fork() int32 {
	if w.lastPID++; w.engine != nil {
		w.engine.alive[w.lastPID] = true
	}
	return w.lastPID
}

func (w *world) exit(pid int32) {
	if w.engine != nil {
		w.engine.exit(pid)
	}
}

func (l *loading) run(p *process, pid int32) {
	for range l.Passes {
		current := &pass{loading: l, owner: pid, name: fmt.Sprint(l.number), batches: l.epoch(l.passes)}
		if l.Anew || l.Dies {
			current.name = fmt.Sprint(l.number, ".", l.passes)
		}
		if l.Dies {
			current.owner = l.fork()
		}
		current.run(p)
		if l.passes++; l.Dies {
			l.exit(current.owner)
		}
	}
}

// epoch returns the batches of one pass, which are the same in a plain run and under GoFetch.
func (l *loading) epoch(number int) [][]access {
	objects := l.storage.datasets[l.Dataset]
	draw := rand.New(rand.NewPCG(uint64(l.Machine.Seed), uint64(l.number<<32+number)))
	if l.Kind == Streamed {
		return l.streams(objects, draw)
	}
	run, size := max(l.Run, 1), objects[0].size
	choices := max(len(objects)/run, 1)
	var reads []access
	for _, sample := range draw.Perm(max(l.Samples, choices)) {
		for i, o := range objects[sample%choices*run:][:min(run, len(objects))] {
			read := access{object: o, length: size, first: i == 0}
			if record := int64(l.Record); record > 0 && record < size {
				read.offset, read.length = draw.Int64N(size/record)*record, record
			}
			reads = append(reads, read)
		}
	}
	return slices.Collect(slices.Chunk(reads, l.Batch*run))
}

// streams deals the files out to the workers, and takes their batches in turn.
func (l *loading) streams(objects []*object, draw *rand.Rand) (batches [][]access) {
	shares := make([][]access, l.Workers)
	for i, index := range draw.Perm(len(objects)) {
		o, record := objects[index], int64(l.Record)
		if record == 0 {
			record = o.size
		}
		for offset := int64(0); offset < o.size; offset += record {
			shares[i%l.Workers] = append(shares[i%l.Workers], access{o, offset, min(record, o.size-offset), offset == 0})
		}
	}
	for len(shares[0]) > 0 {
		for i, share := range shares {
			count := min(l.Batch, len(share))
			batches, shares[i] = append(batches, share[:count]), share[count:]
		}
	}
	return batches
}

// pass is one iterator of a loader. Worker i makes batch i, and each Workers-th from there.
type pass struct {
	*loading
	name    string
	owner   int32
	batches [][]access
	// errors holds each batch's count of reads that failed.
	errors []int
	// made holds each worker's count of batches, and received is the loop's.
	made          []int
	received      int
	working       int
	stopped       bool
	changed       signal
	plan          int64
	replansAtPlan uint32
}

func (s *pass) run(p *process) {
	s.made, s.errors, s.working = make([]int, s.Workers), make([]int, len(s.batches)), s.Workers
	for i := range s.Workers {
		s.clock.spawn(func(p *process) { s.work(p, i) })
	}
	s.sendPlan()
	for s.received < len(s.batches) && (s.Limit == 0 || s.received < s.Limit) {
		s.await(p, s.main, func() bool { return s.made[s.received%s.Workers] > s.received/s.Workers })
		s.result.Errors += s.errors[s.received]
		s.received++
		s.clock.notify(&s.changed)
		s.reportBatch()
		p.sleep(s.Step)
		if s.steps++; s.validation != nil && s.steps%s.validation.Every == 0 {
			s.validation.run(p, s.owner)
		}
	}
	s.stopped = true
	s.clock.notify(&s.changed)
	if s.plan != 0 && !s.Dies {
		s.engine.send(ringDelay, scheduler.PlanEnded{Plan: s.plan})
	}
	s.await(p, s.main, func() bool { return s.working == 0 })
}

func (s *pass) await(p *process, pid int32, condition func() bool) {
	s.account.idle(pid, func() { p.until(&s.changed, condition) })
}

func (s *pass) work(p *process, worker int) {
	r := reader{world: s.world, process: p, pid: s.fork(), inSample: s.Kind != Program}
	role := gain.Worker
	if s.Kind == Program {
		role = gain.Helper
	}
	if s.account.began(r.pid, s.main, role); s.Kind == Streamed {
		s.sendStream(r.pid, worker)
	}
	var open *descriptor
	closeFile := func() {
		if open != nil {
			r.close(open)
			open = nil
		}
	}
	for batch := worker; batch < len(s.batches); batch += s.Workers {
		if s.await(p, r.pid, func() bool { return s.stopped || batch < s.received+2*s.Workers }); s.stopped {
			break
		}
		for _, a := range s.batches[batch] {
			if open == nil {
				open = r.open(a.object)
			}
			if r.read(open, a.offset, a.length) != nil {
				s.errors[batch]++
			}
			if s.Kind != Streamed || a.offset+a.length == a.object.size {
				closeFile()
			}
		}
		s.made[worker]++
		s.clock.notify(&s.changed)
	}
	closeFile()
	s.exit(r.pid)
	s.working--
	s.clock.notify(&s.changed)
	if s.account != nil { // a real worker is idle until its pass is over
		s.await(p, r.pid, func() bool { return s.stopped })
		s.account.processes[r.pid].Ended = true
	}
}

func (s *pass) reportBatch() {
	e := s.engine
	if e == nil || s.Kind == Program {
		return
	}
	e.board.batches++
	if s.replansAtPlan != e.board.replans {
		if s.plan != 0 {
			e.send(ringDelay, scheduler.PlanEnded{Plan: s.plan, Wrong: true})
		}
		s.sendPlan()
	}
	if s.plan != 0 {
		e.send(ringDelay, scheduler.Received{Plan: s.plan, Batches: int64(s.received)})
	}
}

// sendPlan names what is left of the epoch, if the loader is of a kind that can.
func (s *pass) sendPlan() {
	if s.engine == nil {
		return
	}
	s.plan, s.replansAtPlan = 0, s.engine.board.replans
	if s.engine.board.resting || s.Kind != Planned && s.Kind != Ranged && s.Kind != Mistaken {
		return
	}
	batches := s.batches
	if s.Kind == Mistaken {
		batches = s.epoch(s.passes + 1<<16)
	} else if s.Foresees {
		batches = slices.Concat(batches, s.epoch(s.passes+1))
	}
	m := protocol.Message{Loader: s.name, Kind: protocol.Ordered, Owner: s.owner, End: int64(len(s.batches))}
	for batch := s.received; batch < len(batches); batch++ {
		for _, a := range batches[batch] {
			entry := protocol.Entry{Batch: int64(batch), Path: a.object.path}
			if s.Kind == Ranged {
				entry.Offset, entry.Length = a.offset, a.length
			}
			if a.first {
				m.Entries = append(m.Entries, entry)
			}
		}
	}
	s.plan = s.post(m)
}

func (s *pass) sendStream(pid int32, worker int) {
	if s.engine == nil || s.engine.board.resting {
		return
	}
	m := protocol.Message{Loader: fmt.Sprint(s.name, "/", worker), Kind: protocol.Stream, Reader: pid, Owner: pid}
	for batch := worker; batch < len(s.batches); batch += s.Workers {
		for _, a := range s.batches[batch] {
			if a.first {
				m.Entries = append(m.Entries, protocol.Entry{Path: a.object.path})
			}
		}
	}
	s.post(m)
}

// post delivers a plan once its scout has made it, and returns its id. The engine drops one whose owner is gone by then.
func (s *pass) post(m protocol.Message) int64 {
	s.lastPlan++
	m.Plan = s.lastPlan
	s.clock.after(s.Scout, func() {
		if s.engine.alive[m.Owner] {
			s.engine.step(scheduler.Planned{Message: m})
		}
	})
	return m.Plan
}
