package s3

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

const jobRoot = protocol.ObjectRoot + "store/bucket"

func (s *store) jobClient() *protocol.Client {
	endpoint := string(s.settings.S3Endpoint)
	return &protocol.Client{
		Root: jobRoot, Owner: "first", URL: endpoint + "/bucket/", Endpoint: endpoint, Region: firstRegion,
		Keys: protocol.Keys{ID: testKey, Secret: testSecret},
	}
}

func (s *store) lent(t *testing.T) *JobClients {
	j := NewJobClients(8, Retries{Attempts: 2, Silence: time.Minute})
	_, err := j.Register(s.jobClient())
	must(t, err)
	return j
}

// record returns a function that gives the method and range of each request since its last call.
func (s *store) record() func() []string {
	var mu sync.Mutex
	var seen []string
	s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		mu.Lock()
		seen = append(seen, strings.TrimSpace(r.Method+" "+r.Header.Get("Range")))
		mu.Unlock()
		server.ServeHTTP(w, r)
	})
	return func() (since []string) {
		mu.Lock()
		defer mu.Unlock()
		since, seen = seen, nil
		return since
	}
}

func TestAJobsClientKeepsTheContract(t *testing.T) {
	s := newStore(t)
	sourcetest.Run(t, sourcetest.Showing(s.lent(t), jobRoot, s.folder))
}

func TestAnObjectHasOneNameAndVersionWhoeverReadsIt(t *testing.T) {
	s := newStore(t)
	sourcetest.Write(t, s.folder+"/a/b", 10)
	file, err := s.lent(t).Stat(t.Context(), jobRoot+"/a/b", nil)
	if own := s.stat(t, "a/b"); err != nil || file.Name != own.Name || file.ObjectVersion != own.ObjectVersion {
		t.Errorf("%+v, %v", file, err)
	}
}

func TestARangeIsAFileOfItsOwn(t *testing.T) {
	s := newStore(t)
	j, data := s.lent(t), sourcetest.Write(t, s.folder+"/key", 100)
	for text, want := range map[string][]byte{"10-19": data[10:20], "90-": data[90:], "-5": data[95:], "95-999": data[95:], "100-": nil, "-0": nil, "x-": nil} {
		for _, eager := range []bool{false, true} {
			ctx, got := t.Context(), []byte(nil)
			if eager {
				ctx = BeforeReading(ctx)
			}
			file, err := j.Stat(ctx, jobRoot+"/key@"+text+protocol.PartSuffix, nil)
			if err == nil {
				got, err = sourcetest.ReadAll(ctx, j, &file)
			}
			if !bytes.Equal(got, want) || (err == nil) != (want != nil) || err == nil && !strings.HasPrefix(file.Header, "Content-Length: 100\n") {
				t.Errorf("%s, eager %v: %d bytes, %v", text, eager, len(got), err)
			}
		}
	}
}

func TestACheckBeforeAReadBringsItsBytes(t *testing.T) {
	s := newStore(t)
	j, want, requests := s.lent(t), sourcetest.Write(t, s.folder+"/key", 100), s.record()
	file, err := j.Stat(BeforeReading(t.Context()), jobRoot+"/key", nil)
	must(t, err)
	for _, expected := range [][]string{{"GET"}, {"GET bytes=0-99"}} {
		got, err := sourcetest.ReadAll(t.Context(), j, &file)
		if made := requests(); err != nil || !bytes.Equal(got, want) || !slices.Equal(made, expected) {
			t.Errorf("%q, %v", made, err)
		}
	}
	_, err = j.Stat(BeforeReading(t.Context()), jobRoot+"/key", func(source.Place) bool { return true })
	if made := slices.Sorted(slices.Values(requests())); err != nil || !slices.Equal(made, []string{"GET bytes=0-0", "HEAD"}) {
		t.Errorf("with a copy in the cache: %q, %v", made, err)
	}
}

func TestWhatAStoreIgnoresIsNotTakenOnTrust(t *testing.T) {
	s := newStore(t)
	j := s.lent(t)
	sourcetest.Write(t, s.folder+"/key", 100)
	file, err := j.Stat(t.Context(), jobRoot+"/key", nil)
	must(t, err)
	for field, value := range map[string]string{"ETag": `"other"`, "Content-Range": "bytes 0-9/100"} {
		s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			relay(w, r, server, func(answer *httptest.ResponseRecorder) { answer.Header().Set(field, value) })
		})
		reader, err := j.Open(t.Context(), &file)
		must(t, err)
		if err := cmp.Or(reader.Piece(t.Context(), make([]byte, 10), 20), reader.Finish()); err == nil {
			t.Errorf("another %s went unnoticed", field)
		}
	}
}

func TestExpiredKeysAreNoFaultOfTheStores(t *testing.T) {
	s := newStore(t)
	s.set(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
	})
	if _, err := s.lent(t).Stat(BeforeReading(t.Context()), jobRoot+"/key", nil); !errors.Is(err, fs.ErrPermission) {
		t.Error(err)
	}
}

func TestARootKeepsItsOwnerAndTheRegionThatTheStoreNamed(t *testing.T) {
	s := newStore(t)
	j := NewJobClients(8, Retries{Attempts: 1, Silence: time.Minute})
	sourcetest.Write(t, s.folder+"/key", 1)
	taken, stale := Registration{Answer: protocol.ClientTaken}, Registration{Answer: protocol.ClientTaken, Stale: true}
	for i, step := range []struct {
		change   func(*protocol.Client)
		want     Registration
		readable bool
	}{
		{func(c *protocol.Client) { c.URL = "" }, Registration{Answer: protocol.RootTaken}, false},
		{func(c *protocol.Client) { c.Unusable = true }, Registration{Answer: protocol.ClientRefused}, false},
		{func(c *protocol.Client) { c.URL += "wrong/" }, Registration{protocol.ClientTaken, true, true}, false},
		{func(c *protocol.Client) { c.Redirected = true }, stale, true},
		{func(c *protocol.Client) { c.URL += "wrong/" }, taken, true},
		{func(c *protocol.Client) { c.URL = "" }, taken, true},
		{func(c *protocol.Client) { c.Owner, c.Keys.Secret = "second", "wrong" }, Registration{Answer: protocol.RootTaken}, true},
		{func(c *protocol.Client) { c.Recheck = true }, taken, true},
		{func(c *protocol.Client) { c.Recheck, c.Keys.Secret = true, "wrong" }, stale, false},
	} {
		c := s.jobClient()
		step.change(c)
		got, err := j.Register(c)
		must(t, err)
		if i > 0 {
			j.Await(t.Context(), jobRoot+"/key")
		}
		_, err = j.Stat(t.Context(), jobRoot+"/key", nil)
		if got != step.want || (err == nil) != step.readable || err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("step %d: %+v, %v", i, got, err)
		}
	}
}

func FuzzResolve(f *testing.F) {
	f.Add("5-9", int64(7))
	f.Add("-4611686018427387903", int64(1))
	f.Fuzz(func(t *testing.T, text string, size int64) {
		if s, ok := resolve(text, size); ok && size >= 0 && (s.offset < 0 || s.length < 0 || s.offset+s.length > size) {
			t.Errorf("%q of %d bytes: %+v", text, size, s)
		}
	})
}
