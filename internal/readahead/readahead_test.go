package readahead

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/bench/slowfs"
	"gofetch/internal/protocol"
)

// allowTime gives the Reader time to do what it should not.
func allowTime() { time.Sleep(300 * time.Millisecond) }

func TestAPlannedFileIsReadOnceOnAMountThatForgetsPages(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib, slowfs.Options{Forget: true})
	fd := r.jobOpens()
	r.Hold(r.path, 0, 0)
	r.await("the whole file", func() bool { return r.warmed() == 16*mib })
	r.Hold(r.path, 0, 0) // the next epoch's plan
	r.jobReads(fd, 0, 16*mib)
	allowTime()
	r.atMost("bytes served", r.served(), 16*mib)
	if r.Bytes() != 16*mib || len(r.noted()) > 0 {
		t.Errorf("%d bytes of memory are taken, with notes %q", r.Bytes(), r.noted())
	}
}

func TestALargePlannedFileIsLoadedOnlyAsTheJobUsesIt(t *testing.T) {
	t.Parallel()
	const size = 64 * mib
	r := newRig(t, size, slowfs.Options{})
	fd := r.jobOpens()
	r.Hold(r.path, 0, 0)
	r.await("the allowance", func() bool { return r.warmed() > allowance-step })
	allowTime()
	r.atMost("bytes loaded for an idle job", r.warmed(), allowance)
	for offset := int64(0); offset < size; offset += step {
		r.jobReads(fd, offset, 64<<10)
	}
	r.await("the rest", func() bool { return r.served() >= size })
	allowTime()
	r.atMost("bytes served", r.served(), size)
}

func TestAFewRecordsDoNotCostTheFile(t *testing.T) {
	t.Parallel()
	r := newRig(t, 64*mib, slowfs.Options{})
	fd := r.jobOpens()
	r.Hold(r.path, os.Getpid(), fd)
	var used int64
	r.await("some loading", func() bool {
		if r.descriptors() > 1 && used < 2*mib {
			r.jobReads(fd, used*32, 16<<10)
			used += 16 << 10
			time.Sleep(shortestPause)
		}
		return r.warmed() > 0
	})
	allowTime()
	r.atMost("bytes loaded", r.warmed(), 2*unplannedFactor*used)
}

func TestAFileThatTheJobHasClosedIsNotOpened(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib, slowfs.Options{Forget: true})
	r.Hold(r.path, os.Getpid(), 0)
	r.await("the file to be forgotten", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.files) == 0
	})
	r.atMost("opens", r.mount.Stats().Total.Opens, 0)
}

func TestLoadingStopsWhenEachOpenDropsIt(t *testing.T) {
	t.Parallel()
	const size = 4 * mib
	r := newRig(t, size, slowfs.Options{Forget: true})
	for round := int64(1); round <= 2; round++ {
		r.Hold(r.path, 0, 0)
		r.await("a load", func() bool { return r.warmed() == round*size })
		r.jobOpens()
	}
	r.Hold(r.path, 0, 0)
	r.await("a note", func() bool { return len(r.noted()) > 0 })
	r.Hold(r.path, 0, 0)
	allowTime()
	r.atMost("bytes served", r.served(), 2*size)
	if notes := r.noted(); r.Bytes() != 0 || len(notes) != 1 || !strings.Contains(notes[0], "dropped before they are used") {
		t.Errorf("%d bytes of memory are taken, with notes %q", r.Bytes(), notes)
	}
}

func TestALossAfterAnEpochIsMadeGood(t *testing.T) {
	t.Parallel()
	const size = 4 * mib
	r := newRig(t, size, slowfs.Options{Forget: true})
	for epoch := int64(1); epoch <= 4; epoch++ {
		r.jobOpens()
		r.Hold(r.path, 0, 0)
		r.await("a load", func() bool { return r.warmed() == epoch*size })
		r.board.Counters.Samples.Add(1000)
	}
}

func TestEachLaneOfAStreamingMountIsOneStream(t *testing.T) {
	t.Parallel()
	const size, lanes, seeksTimed = 32 * mib, 2, 4
	r := newRig(t, size, slowfs.Options{
		Forget: true, Delays: slowfs.Delays{Read: 400 * time.Millisecond}, Streaming: &slowfs.Streaming{InFlight: restartCost},
	})
	r.streaming.Clear()
	r.Hold(r.path, 0, 0)
	r.await("the whole file", func() bool { return r.warmed() == size })
	total := r.mount.Stats().Total
	r.atMost("streams", total.Streams, lanes+seeksTimed)
	r.atMost("bytes served", total.Bytes, size+mib+(lanes+seeksTimed)*restartCost)
}

func TestAMountWithARequestForEachReadDoesNotStream(t *testing.T) {
	t.Parallel()
	r := newRig(t, 8*mib, slowfs.Options{Delays: slowfs.Delays{Read: 200 * time.Millisecond}})
	r.streaming.Clear()
	_, err := r.Range(t.Context(), r.path, 0, 1)
	must(t, err)
	r.atMost("handles", int64(r.descriptors()), 1)
}

func TestARangeLoadsOnlyWhatIsMissing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 8*mib, slowfs.Options{})
	_, err := r.Range(t.Context(), r.path, 0, 1)
	must(t, err)
	r.jobReads(r.jobOpens(), mib/2, 64<<10)
	r.mount.Reset()
	for _, want := range []int64{mib - 64<<10, 0} {
		if loaded, err := r.Range(t.Context(), r.path, mib/4, mib); loaded != want || err != nil {
			t.Errorf("loaded %d bytes, want %d: %v", loaded, want, err)
		}
	}
	r.atMost("bytes served", r.served(), mib-64<<10)
}

func TestRangesStopOnlyIfTheJobsOpensDropThem(t *testing.T) {
	t.Parallel()
	const count, length = 100, 64 << 10
	for forgets, want := range map[bool]int64{false: count * length, true: lostPartLimit * length} {
		r := newRig(t, 64*mib, slowfs.Options{Forget: forgets})
		for i := range int64(count) {
			_, err := r.Range(t.Context(), r.path, i*2*length, length)
			must(t, err)
			r.jobOpens()
		}
		if r.warmed() != want || (len(r.noted()) == 1) != forgets {
			t.Errorf("forgets %v: %d bytes loaded, want %d, with notes %q", forgets, r.warmed(), want, r.noted())
		}
	}
}

func TestARemovalClosesTheFile(t *testing.T) {
	t.Parallel()
	r := newRig(t, 64*mib, slowfs.Options{})
	r.Hold(r.path, 0, 0)
	r.await("some loading", func() bool { return r.warmed() > 0 })
	file, err := r.Stat(t.Context(), r.path)
	must(t, err)
	r.registry.Release(&protocol.Event{A: int64(file.Stat.Device), B: int64(file.Stat.Inode)})
	r.await("the file to be closed", func() bool { return r.descriptors() == 0 && r.Bytes() == 0 })
}

func TestASequentialReaderIsFollowed(t *testing.T) {
	t.Parallel()
	r := newRig(t, 64*mib, slowfs.Options{})
	r.board.MemoryBudget.Store(32 * mib)
	fd, read := r.jobOpens(), int64(0)
	r.Hold(r.path, os.Getpid(), fd)
	r.Reached(r.path, os.Getpid(), fd, 4096) // a header was read with pread
	r.await("some loading", func() bool {
		n, err := unix.Read(fd, make([]byte, 32<<10))
		must(t, err)
		read += int64(n)
		return r.warmed() > mib
	})
	allowTime()
	r.atMost("bytes served", r.served(), read+min(2*read, 4*mib)+4096)
}

func TestAStreamingMountIsReadAheadOnlyOnIdleCores(t *testing.T) {
	t.Parallel()
	r := newRig(t, 256*mib, slowfs.Options{Streaming: &slowfs.Streaming{}})
	r.streaming.Store(slowMount, &streamTest{known: true, streams: true})
	r.busy.Store(true)
	fd, at, buffer := r.jobOpens(), int64(0), make([]byte, 256<<10)
	r.Hold(r.path, os.Getpid(), fd)
	read := func() {
		n, err := unix.Pread(fd, buffer, at)
		must(t, err)
		at += int64(n)
		r.Reached(r.path, os.Getpid(), fd, at)
	}
	for ; at < 48*mib; time.Sleep(time.Millisecond) {
		read()
	}
	r.atMost("bytes loaded", r.warmed(), 0)
	r.busy.Store(false)
	r.await("some loading", func() bool { read(); return r.warmed() > 0 })
}

func TestWhatIsLoadedAheadOfAReader(t *testing.T) {
	const size = 200 * mib
	for name, c := range map[string]struct {
		stream         stream
		streaming      bool
		offset, length int64
	}{
		"a header":                  {stream: stream{at: 4096}},
		"twice what was read":       {stream{at: mib}, false, mib, 2 * mib},
		"counted from a seek":       {stream{start: 50 * mib, at: 51 * mib}, false, 51 * mib, 2 * mib},
		"up to the limit":           {stream{at: 100 * mib, loadedTo: 120 * mib}, false, 120 * mib, 44 * mib},
		"enough is loaded":          {stream: stream{at: 100 * mib, loadedTo: 160 * mib}},
		"the end":                   {stream{at: 190 * mib, loadedTo: 199 * mib}, false, 199 * mib, mib},
		"streaming, early":          {stream: stream{at: 8 * mib}, streaming: true},
		"streaming, beyond its run": {stream{at: 32 * mib}, true, 48 * mib, 48 * mib},
	} {
		if offset, length := c.stream.next(size, mostAhead, c.streaming); offset != c.offset || length != c.length {
			t.Errorf("%s: %d bytes at %d, want %d at %d", name, length, offset, c.length, c.offset)
		}
	}
}

func TestSeekingForwardIsNotStreaming(t *testing.T) {
	var s stream
	if !s.move(mib, mib, true) || s.move(8*mib, mib+4096, true) || s.start != 8*mib || s.move(mib, 9*mib, true) {
		t.Errorf("the stream is %+v", s)
	}
}
