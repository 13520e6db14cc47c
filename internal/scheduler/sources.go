package scheduler

import "time"

// source is a mount or a bucket. Each has its own pace, so that a slow or failing one holds up no plan for another.
type source struct {
	pace  pace
	link  link
	brake brake
	// load is the weight of its fetches in flight, and large holds those of whole large files.
	load  int
	large []*Task
}

// sourceSet owns the sources that the job's paths have led to.
type sourceSet struct {
	byName map[string]*source
	// latest is the last to have given bytes, whose depth the status shows.
	latest *source
}

func (s *Scheduler) sourceAt(path string) *source {
	name := ""
	if s.options.SourceOf != nil {
		name = s.options.SourceOf(path)
	}
	from := s.sources.byName[name]
	if from == nil {
		from = &source{pace: newPace(s.options.MaxInflight)}
		s.sources.byName[name] = from
	}
	return from
}

// sourceOf goes by the family's path until a check has shown where that leads.
func (s *Scheduler) sourceOf(f *family) *source {
	if f.source == nil {
		f.source = s.sourceAt(f.folder + "-")
	}
	return f.source
}

// locate takes the path without links of one of a family's files.
func (s *Scheduler) locate(f *family, resolved string) {
	if !f.located {
		f.source, f.located = s.sourceAt(resolved), true
	}
}

func (s *Scheduler) depthLeft(f *family) bool {
	from := s.sourceOf(f)
	return from.load < from.brake.limit(s.at.Now, from.pace.Depth())
}

// mayStart is depthLeft for a fetch that is due, and tells the pace if that has to wait.
func (s *Scheduler) mayStart(f *family) bool {
	left := s.depthLeft(f)
	f.source.pace.interval.saturated = f.source.pace.interval.saturated || !left
	return left
}

func (s *Scheduler) braking(f *file) bool { return s.sourceOf(f.family).brake.engaged(s.at.Now) }

// stalledAt says that the job has had to wait for one of a family's files, which was expected.
func (s *Scheduler) stalledAt(f *family) {
	s.sourceOf(f).pace.interval.stalls++
	s.lead.stalled = true
}

func (s *Scheduler) tickSources(elapsed time.Duration, pressure bool) {
	deepest := 0
	for _, from := range s.sources.byName {
		deepest = max(deepest, from.pace.Depth())
		from.pace.tick(s.at.Now, elapsed)
		from.link.tick(elapsed)
	}
	s.lead.tick(elapsed, deepest, pressure)
}
