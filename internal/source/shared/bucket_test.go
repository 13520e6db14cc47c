package shared

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/protocol"
	"gofetch/internal/stats"
)

// service is an object store on loopback, with the limits of one provider. Its objects age only when told to.
type service struct {
	// limitsKeys answers a key's next write with 429, however late it comes, and so for a second more.
	limitsKeys bool
	// condition is the status for a conditional write: 0 honours the condition, and 200 ignores it.
	condition int

	mu         sync.Mutex
	throttling bool // answers every write with 429
	objects    map[string]*object
	age        time.Duration
	rejected   int
}

type object struct {
	data      []byte
	refusedAt time.Time
}

func onEachService(t *testing.T, test func(*testing.T, *service, config.Settings)) {
	t.Parallel()
	for name, s := range map[string]*service{
		"R2":         {limitsKeys: true},
		"GCS":        {limitsKeys: true, condition: http.StatusOK},
		"B2 and OSS": {condition: http.StatusNotImplemented},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s, s.start(t))
		})
	}
}

func (s *service) start(t *testing.T) config.Settings {
	s.objects = map[string]*object{}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	settings := config.Defaults()
	settings.S3Endpoint, settings.Sharing.Store.Bucket = config.Endpoint(server.URL), config.S3URL{Bucket: "bucket", Key: "cache/"}
	return settings
}

func (s *service) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	fail := func(status int, code string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
	}
	there, conditional := s.objects[r.URL.Path], r.Header.Get("If-None-Match") != ""
	switch {
	case r.Method == http.MethodGet && there == nil:
		fail(http.StatusNotFound, "NoSuchKey")
	case r.Method == http.MethodGet:
		written := time.Unix(1e9, 0)
		w.Header().Set("Date", written.Add(s.age).UTC().Format(http.TimeFormat))
		http.ServeContent(w, r, "", written, bytes.NewReader(there.data))
	case conditional && s.condition == http.StatusNotImplemented:
		s.rejected++
		fail(s.condition, "NotImplemented")
	case s.throttling || s.limitsKeys && there != nil && there.tooSoon():
		s.rejected++
		fail(http.StatusTooManyRequests, "SlowDown")
	case conditional && s.condition == 0 && there != nil:
		fail(http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodDelete:
		delete(s.objects, r.URL.Path)
		w.WriteHeader(http.StatusNoContent)
	default:
		s.objects[r.URL.Path] = &object{data: body}
	}
}

func (o *object) tooSoon() bool {
	if o.refusedAt.IsZero() {
		o.refusedAt = time.Now()
	}
	return time.Since(o.refusedAt) < time.Second
}

// acquainted returns a connection that has stored one entry, and so has met the store's limits.
func acquainted(t *testing.T, settings config.Settings, name string) store {
	b, err := dialBucket(settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.close)
	expectClaim(t, b, keyOf(name), true)
	must(t, b.put(t.Context(), keyOf(name), []byte("entry")))
	return b
}

func expectClaim(t *testing.T, b store, k key, want bool) {
	t.Helper()
	if won, err := b.claim(t.Context(), k); won != want || err != nil {
		t.Errorf("the claim gave %v, %v; want %v", won, err, want)
	}
}

func TestNodesShareThroughEachService(t *testing.T) {
	onEachService(t, func(t *testing.T, _ *service, settings config.Settings) {
		file := newOrigin(100)
		first, stop := node(t, settings)
		must(t, file.fetch(t, first))
		stop()
		second, _ := node(t, settings)
		must(t, file.fetch(t, second))
		if file.Bytes.Load() != 100 || first.counters.Outages.Load()+first.counters.Refused.Load() != 0 {
			t.Errorf("%d bytes read; %+v", file.Bytes.Load(), stats.ReadShared(first.counters))
		}
	})
}

func TestAServiceIsNotAskedAgainForWhatItRejects(t *testing.T) {
	onEachService(t, func(t *testing.T, s *service, settings config.Settings) {
		b, k := acquainted(t, settings, "first"), keyOf("second")
		s.locked(func() { s.rejected = 0 })
		expectClaim(t, b, k, true)
		must(t, b.put(t.Context(), k, []byte("entry")))
		s.locked(func() {
			entry := s.objects["/bucket/cache/gofetch-1/"+k.String()[:2]+"/"+k.String()[2:]]
			if s.rejected != 0 || entry == nil || string(entry.data) != "entry" {
				t.Errorf("%d writes were rejected, and the entry is %v", s.rejected, entry)
			}
		})
	})
}

func TestALeaseHoldsInEachServiceUntilItLapses(t *testing.T) {
	onEachService(t, func(t *testing.T, s *service, settings config.Settings) {
		one, other, k := acquainted(t, settings, "one"), acquainted(t, settings, "other"), keyOf("wanted")
		expectClaim(t, one, k, true)
		must(t, one.renew(t.Context(), k))
		expectClaim(t, other, k, false)
		s.locked(func() { s.age = 2 * leaseTime })
		expectClaim(t, other, k, true)
	})
}

func TestAKeyThatAnotherNodeHasJustWrittenIsLeftToIt(t *testing.T) {
	t.Parallel()
	settings := (&service{limitsKeys: true}).start(t)
	one, _ := node(t, settings)
	other, _ := node(t, settings)
	expectClaim(t, one.current(t.Context()), keyOf("wanted"), true)
	expectClaim(t, other.current(t.Context()), keyOf("wanted"), false)
	for _, tier := range []*Tier{one, other} {
		must(t, tier.PutSample(t.Context(), [16]byte{1}, []byte("pixels")))
		if tier.counters.Refused.Load() != 0 {
			t.Errorf("%+v", stats.ReadShared(tier.counters))
		}
	}
}

func TestAStoreThatThrottlesEveryWriteStillServesReads(t *testing.T) {
	t.Parallel()
	s := &service{}
	settings, file := s.start(t), newOrigin(100)
	tier, stop := node(t, settings)
	var note string
	tier.note = func(sentence string) { note = sentence }
	must(t, tier.PutSample(t.Context(), [16]byte{1}, []byte("pixels")))
	s.locked(func() { s.throttling = true })
	must(t, file.fetch(t, tier))
	sample, _ := tier.GetSample(t.Context(), [16]byte{1})
	stop()
	if string(sample) != "pixels" || tier.counters.Waits.Load() != 0 || tier.counters.State.Load() != int64(protocol.SharedFull) || !strings.Contains(note, "rate of writes") {
		t.Errorf("%q, %q, %+v", sample, note, stats.ReadShared(tier.counters))
	}
}
