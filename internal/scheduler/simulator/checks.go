package simulator

import (
	"errors"
	"fmt"
	"time"

	"gofetch/internal/fetch"
	"gofetch/internal/protocol"
)

const (
	// Promise 0: the job takes at most timeFactor times a plain run's time. The source sends at most bytesFactor
	// times a plain run's bytes and bytesAllowance, or datasetFactor times the datasets if they fit the cache.
	timeFactor                 = 1.1
	bytesFactor, datasetFactor = 2, 1.2
	bytesAllowance             = 64 * MB

	// stillAfter is the age from which a file has long been still.
	stillAfter = 24 * time.Hour
)

var errSlower = errors.New("the job was slower")

// fault records a broken rule, which ends the run.
func (w *world) fault(format string, values ...any) {
	if w.err == nil {
		w.err = fmt.Errorf("at %v: %s", w.clock.since(boot), fmt.Sprintf(format, values...))
	}
}

// checkStep runs after each of the scheduler's steps.
func (e *engine) checkStep() {
	if err := e.scheduler.Check(func(pid int32) bool { return e.alive[pid] }); err != nil {
		e.fault("%v", err)
	}
	ahead := 0
	for t := range e.fetches {
		if t.Request.Purpose == fetch.Prefetch {
			ahead++
		}
	}
	status := e.scheduler.Status()
	e.result.Depth, e.result.InFlight = max(e.result.Depth, status.Depth), max(e.result.InFlight, ahead)
	e.result.Window, e.result.Evictions = max(e.result.Window, Bytes(status.Window)), e.cache.evictions
	switch {
	case status.InFlight != len(e.fetches):
		e.fault("%d fetches are in flight, and the scheduler counts %d", len(e.fetches), status.InFlight)
	case ahead > e.Machine.MaxInflight:
		e.fault("%d fetches are in flight that nobody waits for, and the limit is %d", ahead, e.Machine.MaxInflight)
	case Bytes(status.Window) > e.windowBudget:
		e.fault("the window is %d bytes, and its budget %d", status.Window, e.windowBudget)
	case e.cache.used > e.cache.budget:
		e.fault("the cache holds %d bytes, and its budget is %d", e.cache.used, e.cache.budget)
	}
}

// mostWindow is half of the larger tier, and beyond that the few files that each reader may hold whatever their size.
func (w Workload) mostWindow() Bytes {
	const filesEach = 4
	var largest Bytes
	for _, d := range w.Datasets {
		largest = max(largest, d.Size)
	}
	readers := 1
	for _, l := range w.Loaders {
		readers += l.Workers
	}
	return max(w.Machine.Cache, w.Machine.Memory)/2 + Bytes(filesEach*readers)*largest
}

// checkLeases compares the scheduler's leases with the cache's. Each fetch in flight may have one more.
func (e *engine) checkLeases() {
	leases := e.scheduler.Leases()
	for _, lease := range leases {
		if copied := e.cache.bySerial[lease.Serial]; copied == nil || copied.leases == 0 {
			e.fault("the scheduler believes that it has a lease of copy %d", lease.Serial)
		}
	}
	if held := e.cache.leases(); held > len(leases)+len(e.fetches) {
		e.fault("the cache has given %d leases, and the scheduler knows of %d", held, len(leases))
	}
}

func (e *engine) checkEmpty() {
	if s := e.scheduler.Status(); s.Planned+s.Guesses+s.InFlight+e.cache.leases() > 0 || s.Window > 0 {
		e.fault("the job has ended, and %d leases are held: %+v", e.cache.leases(), s)
	}
}

// checkVersion is promise 3, for a copy that answers an open which began at that time.
//
// A file that had long been still may be stale for --revalidate. A younger one may be for an eighth of
// its age, or a second, and only if a plan or a predictor can have named it. Once a check has found
// a file changed, no copy of it is ever stale again.
func (e *engine) checkVersion(copied *entry, began int64) {
	o := copied.object
	if copied.version == o.version() || o.written[copied.version+1] >= began {
		return
	}
	replaced := o.written[copied.version+1]
	age, allowed := time.Duration(replaced-o.written[copied.version]), time.Duration(0)
	switch {
	case e.noticed[o]:
	case age >= stillAfter:
		allowed = revalidate
	case e.named(o.dataset):
		allowed = min(max(age/8, time.Second), revalidate)
	}
	if e.result.Stale++; time.Duration(began-replaced) > allowed {
		e.fault("the job read %s as it was %v ago, when it was %v old", o.path, time.Duration(began-replaced), age)
	}
}

// noticeChange takes in a fetch's check, and remembers the file if that differs from the one before.
func (e *engine) noticeChange(o *object, stat protocol.Stat) {
	if before, ok := e.checked[o]; ok && before != stat.Modified {
		e.noticed[o] = true
	}
	e.checked[o] = stat.Modified
}

func (w Workload) named(d *Dataset) bool {
	for _, l := range w.Loaders {
		if l.Dataset == d.Name && l.Kind != Program {
			return true
		}
	}
	return w.Machine.Guesses > 0
}

// Harm says how a run under GoFetch broke promise 0 or met other errors than the plain run, or is nil.
func (c Comparison) Harm() error {
	allowed := bytesFactor*c.Plain.Bytes + bytesAllowance
	if size := c.Workload.size(); size <= c.Workload.Machine.Cache {
		allowed = max(allowed, Bytes(datasetFactor*float64(size)))
	}
	switch {
	case c.Served.Errors != c.Plain.Errors:
		return fmt.Errorf("the job met %d errors, and %d alone", c.Served.Errors, c.Plain.Errors)
	case c.Served.Bytes > allowed:
		return fmt.Errorf("the source sent %d MB, and %d MB to the job alone", c.Served.Bytes/MB, c.Plain.Bytes/MB)
	case c.Served.Time.Seconds() > timeFactor*c.Plain.Time.Seconds():
		return fmt.Errorf("%w: it took %v, and %v alone", errSlower, c.Served.Time, c.Plain.Time)
	}
	return nil
}
