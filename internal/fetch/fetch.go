package fetch

import (
	"context"
	"errors"
	"fmt"

	"gofetch/internal/cache/disk"
	"gofetch/internal/host"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/openfiles"
	"gofetch/internal/source/s3"
)

// smallSize is the size up to which a file that cannot be prefetched gets a note. Larger ones are read ahead once the job has opened them.
const smallSize = 1 << 20

var needs = [...]disk.Need{Background: disk.Spare, Ahead: disk.Ahead, Urgent: disk.Urgent, Unshared: disk.Unshared}

var (
	// ErrDatabase means that the file is one that its readers lock and its writers change in place.
	ErrDatabase = errors.New("the file is a database")
	// ErrForgetsPages means that a job's own open would drop what is loaded.
	ErrForgetsPages = errors.New("the mount forgets a file's cached pages whenever it is opened")

	// errLMDB is an ErrDatabase that a job which takes no locks can read from chunks.
	errLMDB = fmt.Errorf("%w of LMDB's", ErrDatabase)

	errNoCache = errors.New("the cache directory is not open")
)

// task is one call of Fetch.
type task struct {
	*Fetcher
	Request
	store    *disk.Store // nil if there is none to use
	progress func(bytes int64)
	yield    *source.Yield // nil unless it reads below the job's own reads
	result   Result
}

// Fetch checks a file and brings it as near as the request allows. If ctx ends, no partial copy is left.
//
// Unless progress is nil, it is called with 0 when the reading of a remote source begins or another's is waited for, and
// with each number of bytes read, from several goroutines. A Warm also reports what it loads from this machine.
func (f *Fetcher) Fetch(ctx context.Context, r Request, progress func(bytes int64)) Result {
	if progress == nil {
		progress = func(int64) {}
	}
	f.forgetStalePlaces(r.Generation)
	t := task{Fetcher: f, Request: r, progress: progress}
	if f.cache.warming == nil {
		t.store = f.Await(ctx)
	}
	outcome := t.run(ctx)
	if t.result.Outcome = outcome; outcome == Failed && ctx.Err() != nil {
		t.result.Outcome = Canceled
	}
	return t.result
}

func (t *task) run(ctx context.Context) Outcome {
	if t.Purpose == Lookup && t.surelyAbsent() {
		t.result.Remote = true
		return Absent
	}
	file, err := t.check(ctx)
	if err != nil && OutcomeOf(err) == Missing {
		t.result.Err = err
		return Missing // not counted: the job will meet the same error
	} else if err != nil {
		return t.fail(err)
	}
	t.result.Check = file
	if !file.Regular() || file.Mount.Kind() == host.Virtual || t.settings.Exclude.Match(file.Real) {
		return Ignored
	}
	ctx, leave := t.open.Enter(ctx, &file.Stat)
	defer leave()
	outcome := Canceled
	if !openfiles.Removed(ctx) {
		outcome = t.bring(ctx, file)
	}
	if openfiles.Removed(ctx) && (outcome == Canceled || outcome == Failed) {
		return Changing
	}
	return outcome
}

// bring does all that needs a descriptor of the source file.
func (t *task) bring(ctx context.Context, file *source.File) Outcome {
	t.result.Remote = t.Remote(file)
	switch {
	case t.Purpose == Inspect:
		return Checked
	case t.Purpose == Survey:
		return t.survey(ctx, file)
	case t.Purpose == Warm:
		return t.warm(ctx, file)
	case t.result.Remote:
		return t.fetchRemote(ctx, file)
	case t.Purpose == Lookup:
		return Absent
	case t.Purpose == Answer, t.Length > 0:
		return Checked
	case file.Stat.Size > t.MaxSize:
		return TooLarge
	}
	return t.loadInPlace(ctx, file)
}

// surelyAbsent answers a Lookup on a remote mount with no request for the file itself.
func (t *task) surelyAbsent() bool {
	if t.Known != nil {
		return false
	}
	if o, ok := protocol.ParseObject(t.Path); ok {
		return !t.hasCopy(s3.PlaceOf(o))
	}
	place, err := t.posix.Locate(t.Path)
	return err == nil && t.mounts.surelyRemote(place) && !t.hasCopy(place)
}

// check returns a File of the task's own, since reading it records the object store's answer there.
func (t *task) check(ctx context.Context) (*source.File, error) {
	if t.Known != nil {
		return new(*t.Known), nil
	}
	fresh := t.hasCopy
	if t.Fresh {
		fresh = func(source.Place) bool { return true }
	}
	if protocol.IsObject(t.Path) {
		ctx = t.beforeObject(ctx)
	}
	file, err := t.Backend(t.Path).Stat(ctx, t.Path, fresh)
	return &file, err
}

func (t *task) fail(err error) Outcome {
	if t.cache.warming == nil {
		t.Failed(err)
	}
	t.result.Err = err
	return OutcomeOf(err)
}

func (t *task) fetchRemote(ctx context.Context, file *source.File) Outcome {
	if t.board != nil && t.board.Changed(t.board.KeyOf(t.Path), &file.Stat) || !file.Stable() {
		return Changing
	}
	if protocol.IsObject(t.Path) {
		if outcome, left := t.leftToClient(file); left {
			return outcome
		}
	}
	if t.Length > 0 {
		return t.fetchRange(ctx, file)
	}
	if t.Purpose == Lookup {
		return t.reuse(ctx, file, Absent)
	}
	if file.Stat.Size > t.MaxSize {
		return t.reuse(ctx, file, TooLarge)
	}
	crowded := false // the cache is full for now, which is not the mount's doing
	if t.store != nil {
		outcome, err := t.copy(ctx, file)
		switch {
		case err == nil:
			return outcome
		case errors.Is(err, disk.ErrFull) && t.Purpose == Prefetch:
			return NoRoom
		case errors.Is(err, disk.ErrFull):
			crowded = file.Stat.Size < t.store.Usage().Budget/2
		case errors.As(err, &diskError{}):
			t.cache.failed(t.store, err)
		case ofSource(err):
			return t.fail(err)
		}
	}
	// With no copy to be had, the source's own pages are the next best thing, if they last.
	if file.Stat.Size > t.MaxLoad || file.IsObject() {
		return Uncacheable
	}
	if t.KeepsPages(ctx, file) {
		return t.loadInPlace(ctx, file)
	}
	if file.Stat.Size <= smallSize && !crowded && !t.cache.noted.Load() {
		t.note(fmt.Sprintf("%q forgets a file's cached pages whenever it is opened, so files that cannot be copied to the cache are not prefetched", file.Mount.Point))
	}
	return Uncacheable
}

// survey and warm open the cache directory only for a file that gets a copy.
func (t *task) survey(ctx context.Context, file *source.File) Outcome {
	if !t.result.Remote || t.settings.CacheSize == 0 {
		return Checked
	}
	if t.store = t.Await(ctx); t.store == nil {
		return t.fail(errNoCache)
	}
	return t.find(ctx, file, Absent)
}

func (t *task) warm(ctx context.Context, file *source.File) Outcome {
	switch {
	case !t.result.Remote:
		return t.loadInPlace(ctx, file)
	case t.settings.CacheSize == 0 && t.KeepsPages(ctx, file):
		return t.loadInPlace(ctx, file)
	case t.settings.CacheSize == 0:
		t.result.Err = ErrForgetsPages
		return Uncacheable
	case !file.Stable():
		return t.fail(source.ErrChanging)
	}
	if t.store = t.Await(ctx); t.store == nil {
		return t.fail(errNoCache)
	}
	outcome, err := t.copy(ctx, file)
	if err == nil && t.MaxLoad > 0 && outcome == Chunked {
		err = t.loadChunks(ctx, file)
	} else if err == nil && t.MaxLoad > 0 {
		err = t.load(ctx, t.store.Path(t.result.Lease.Serial), min(file.Stat.Size, t.MaxLoad), nil, outcome == Reused)
	}
	switch t.result.Err = err; {
	case err == nil:
		return outcome
	case errors.Is(err, ErrDatabase):
		return Uncacheable
	case errors.Is(err, disk.ErrFull), errors.Is(err, disk.ErrTooLarge):
		return NoRoom
	case errors.As(err, &diskError{}):
		t.cache.failed(t.store, err)
	}
	return t.fail(err)
}
