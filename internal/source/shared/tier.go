package shared

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"gofetch/internal/config"
	"gofetch/internal/protocol"
)

const (
	// retryEvery is how soon, on average, a store that is down or full is tried again.
	retryEvery = time.Second
	// chunksInMemory bounds the memory of chunks on their way, in chunks of the largest size.
	chunksInMemory = 32
	sampleLimit    = 32 << 20
)

// Tier is one machine's use of the shared store. It is safe for concurrent use, and a nil Tier shares nothing.
//
// The first failure takes the store out of use, and only a probe in the background brings it back.
// Retrying each request would ride out more glitches, but a frozen store would then cost a wait for
// each file rather than one in all. The risk is a few needless reads of the source.
type Tier struct {
	url      string
	dial     func() (store, error)
	chunk    int64
	timeout  time.Duration
	names    *names
	counters *protocol.SharedCounters
	note     func(string)

	memory      *semaphore.Weighted
	tried       chan struct{} // closed once the first attempt to connect has ended
	failures    chan key      // at which the link failed
	link        atomic.Pointer[link]
	refusedAt   atomic.Int64
	notedDown   sync.Once
	notedRefuse sync.Once
}

// link is a connection for as long as it works.
type link struct {
	store
	ctx   context.Context
	drop  context.CancelFunc
	heard atomic.Pointer[time.Time] // when a request last succeeded
}

// untilSilent returns a context for one request. It ends once the link has been silent for the timeout, so a
// store that is only busy stays in use. A silent shard beside others that answer gets three times as long.
func (l *link) untilSilent(timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(l.ctx)
	limit := time.Now().Add(3 * timeout)
	var check func()
	check = func() {
		var left time.Duration
		if heard := l.heard.Load(); heard != nil {
			left = min(timeout-time.Since(*heard), time.Until(limit))
		}
		if left > 0 && ctx.Err() == nil {
			time.AfterFunc(left, check)
		} else {
			cancel(context.DeadlineExceeded)
		}
	}
	timer := time.AfterFunc(timeout, check)
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// Check finds what is wrong with the settings without asking the store.
func Check(settings config.Settings) (err error) {
	switch s := settings.Sharing; {
	case !s.Store.On():
		if s.Decoded {
			err = errors.New("--shared-decoded needs a store; name one with --shared")
		}
	case settings.CacheSize == 0:
		err = errors.New("--shared fills the cache directory, which --cache-size 0 turns off")
	case len(s.Store.Servers) > 0:
		_, err = valkeyOptions(s)
	}
	return err
}

// New returns nil if the settings name no store. Run must be called for the tier to work.
func New(settings config.Settings, counters *protocol.SharedCounters, note func(string)) *Tier {
	s := settings.Sharing
	if !s.Store.On() {
		return nil
	}
	t := &Tier{
		url: s.Store.String(), dial: func() (store, error) { return dialValkey(s) }, chunk: valkeyChunk, timeout: valkeyTimeout,
		names: newNames(s.Datasets, note), counters: counters, note: note,
		tried: make(chan struct{}), failures: make(chan key, 1),
	}
	if len(s.Store.Servers) == 0 {
		t.dial, t.chunk, t.timeout = func() (store, error) { return dialBucket(settings) }, bucketChunk, bucketTimeout
	}
	t.memory = semaphore.NewWeighted(chunksInMemory * t.chunk)
	return t
}

// Run keeps the store connected until the context ends. It then gives writes that are under way so long to finish.
func (t *Tier) Run(ctx context.Context, grace time.Duration) {
	if t == nil {
		return
	}
	tried := sync.OnceFunc(func() { close(t.tried) })
	stopped := make(chan struct{})
	defer close(stopped)
	// Connecting cannot be interrupted, and must not hold up the end of a job.
	go func() {
		for probe := (key{}); ctx.Err() == nil; {
			err := t.connect(probe)
			if err != nil && ctx.Err() == nil {
				t.down(err)
			}
			if tried(); err == nil {
				select {
				case probe = <-t.failures:
				case <-ctx.Done():
				}
			}
			pause(ctx, retryEvery/2+rand.N(retryEvery))
		}
		<-stopped
		if l := t.link.Swap(nil); l != nil {
			l.drop()
		}
	}()
	<-ctx.Done()
	tried()
	last, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if t.memory.Acquire(last, chunksInMemory*t.chunk) == nil {
		t.memory.Release(chunksInMemory * t.chunk)
	}
}

// connect asks for the key that failed, so that a cluster counts as back only when that shard is.
func (t *Tier) connect(probe key) error {
	s, err := t.dial()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), t.timeout)
	defer cancel()
	if _, err := s.get(ctx, probe); err != nil {
		go s.close()
		return err
	}
	l := &link{store: s}
	l.ctx, l.drop = context.WithCancel(context.Background())
	context.AfterFunc(l.ctx, s.close)
	t.counters.State.Store(int64(protocol.SharedUp))
	t.link.Store(l)
	return nil
}

func (t *Tier) down(cause error) {
	if t.counters.State.Swap(int64(protocol.SharedDown)) != int64(protocol.SharedDown) {
		t.counters.Outages.Add(1)
	}
	t.notedDown.Do(func() {
		t.note(fmt.Sprintf("the shared store %s failed, and the source was read while it did: %v", t.url, cause))
	})
}

// current returns nil while the store is down.
func (t *Tier) current(ctx context.Context) *link {
	select {
	case <-t.tried:
	case <-ctx.Done():
	}
	return t.link.Load()
}

// do makes one request, and reports whether it worked. A request is not bound to its caller, so that a lease is never left in doubt.
func (t *Tier) do(l *link, k key, request func(context.Context) error) bool {
	ctx, done := l.untilSilent(t.timeout)
	defer done()
	switch err := request(ctx); {
	case err == nil:
		l.heard.Store(new(time.Now()))
		return true
	case refused(err):
		t.refusedAt.Store(protocol.Now())
		t.counters.State.CompareAndSwap(int64(protocol.SharedUp), int64(protocol.SharedFull))
		t.notedRefuse.Do(func() { t.note(fmt.Sprintf("the shared store %s %v", t.url, err)) })
	case t.link.CompareAndSwap(l, nil):
		if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			err = fmt.Errorf("no answer within %s", t.timeout)
		}
		l.drop()
		t.down(err)
		t.failures <- k
	}
	return false
}

// mayWrite lets one writer a second find out whether a full store has room again.
func (t *Tier) mayWrite() bool {
	at, now := t.refusedAt.Load(), protocol.Now()
	if at == 0 || now-at > int64(retryEvery) && t.refusedAt.CompareAndSwap(at, now) {
		return true
	}
	t.counters.Refused.Add(1)
	return false
}

// put seals and stores an entry, and reports whether the store took it.
func (t *Tier) put(l *link, k key, entry []byte) bool {
	seal(k, entry)
	if !t.do(l, k, func(ctx context.Context) error { return l.put(ctx, k, entry) }) {
		t.counters.Refused.Add(1)
		return false
	}
	t.refusedAt.Store(0)
	t.counters.State.CompareAndSwap(int64(protocol.SharedFull), int64(protocol.SharedUp))
	t.counters.BytesWritten.Add(int64(len(entry) - headerSize))
	return true
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
