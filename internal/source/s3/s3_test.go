package s3

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

func TestContract(t *testing.T) {
	s := newStore(t)
	sourcetest.Run(t, sourcetest.Showing(s.backend, "s3://bucket", s.folder))
}

func TestAListingIsPagedAndAgreesWithStat(t *testing.T) {
	const files = 1100
	s := newStore(t)
	for i := range files {
		sourcetest.Write(t, fmt.Sprintf("%s/set/%d/a b+%d", s.folder, i%3, i), 1)
	}
	sourcetest.Write(t, s.folder+"/set2/other", 1)
	var pages atomic.Int32
	s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if pages.Add(1) == 2 {
			http.Error(w, "slow down", http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(w, r)
	})
	listed := map[string]*source.File{}
	must(t, s.backend.List(t.Context(), at("set/"), "", func(e source.Entry) bool {
		listed[e.Name] = e.File
		return true
	}))
	if len(listed) != files || pages.Load() != 3 {
		t.Fatalf("%d objects in %d requests", len(listed), pages.Load())
	}
	if file := s.stat(t, "set/1/a b+1"); file.ObjectVersion != listed["1/a b+1"].ObjectVersion {
		t.Fatalf("listed as %+v, but is %+v", listed["1/a b+1"], file)
	}
}

func TestFaults(t *testing.T) {
	s := newStore(t)
	want := sourcetest.Write(t, s.folder+"/file", 1000)
	file := s.stat(t, "file")
	changing := func(change func(*httptest.ResponseRecorder)) fault {
		return func(w http.ResponseWriter, r *http.Request, server http.Handler) { relay(w, r, server, change) }
	}
	status := func(code int) fault {
		return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			w.WriteHeader(code)
			fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", testSecret, r.Header.Get("Authorization"))
		}
	}
	cut := func(n int) fault {
		return changing(func(a *httptest.ResponseRecorder) { a.Body.Truncate(min(n, a.Body.Len())) })
	}
	for name, c := range map[string]struct {
		fault    fault
		times    int32
		want     error
		requests int32
	}{
		"busy twice":         {status(503), 2, nil, 3},
		"always busy":        {status(503), 99, source.ErrUnavailable, 3},
		"denied":             {status(403), 99, fs.ErrPermission, 1},
		"breaks and goes on": {cut(150), 99, nil, 7},
		"breaks at once":     {cut(0), 99, source.ErrUnavailable, 3},
		"another version":    {changing(func(a *httptest.ResponseRecorder) { a.Header().Set("ETag", `"other"`) }), 99, source.ErrChanging, 1},
		"another range":      {changing(func(a *httptest.ResponseRecorder) { a.Header().Set("Content-Range", "bytes 1-1000/1001") }), 99, source.ErrUnavailable, 1},
	} {
		var requests atomic.Int32
		s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Header.Get("If-Match") != `"`+file.ETag+`"` {
				t.Errorf("%s: a read without a condition", name)
			}
			if requests.Add(1) <= c.times {
				c.fault(w, r, server)
			} else {
				server.ServeHTTP(w, r)
			}
		})
		got, err := sourcetest.ReadAll(t.Context(), NewBackend(s.settings, Retries{Attempts: 3, Silence: time.Minute}), file)
		if !errors.Is(err, c.want) || err == nil && !bytes.Equal(got, want) || requests.Load() != c.requests {
			t.Errorf("%s: %d bytes after %d requests, %v", name, len(got), requests.Load(), err)
		}
		if text := fmt.Sprint(err); strings.Contains(text, testSecret) || strings.Contains(text, "Signature") {
			t.Errorf("%s: a secret in %q", name, text)
		}
	}

	s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		cut(0)(w, r, server)
		<-r.Context().Done()
	})
	impatient := NewBackend(s.settings, Retries{Attempts: 1, Silence: 100 * time.Millisecond})
	if _, err := sourcetest.ReadAll(t.Context(), impatient, file); !errors.Is(err, source.ErrBusy) {
		t.Errorf("a silent store: %v", err)
	}
}

func TestRangesAreReadAtOnce(t *testing.T) {
	s := newStore(t)
	want := sourcetest.Write(t, s.folder+"/file", 2*stripe+1)
	file := s.stat(t, "file")
	var arrived atomic.Int32
	all := make(chan struct{})
	s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if arrived.Add(1) == 3 {
			close(all)
		}
		select {
		case <-all:
			server.ServeHTTP(w, r)
		case <-time.After(30 * time.Second):
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	if got, err := sourcetest.ReadAll(t.Context(), s.backend, file); !bytes.Equal(got, want) {
		t.Fatal(len(got), err)
	}
}

func TestABucketInAnotherRegionIsFollowed(t *testing.T) {
	s := newStore(t)
	sourcetest.Write(t, s.folder+"/file", 1)
	var wrong atomic.Int32
	s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/") {
			server.ServeHTTP(w, r)
			return
		}
		wrong.Add(1)
		w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
		w.WriteHeader(http.StatusMovedPermanently)
	})
	for range 2 {
		if _, err := s.backend.Stat(t.Context(), at("file"), nil); err != nil || wrong.Load() != 1 {
			t.Fatal(wrong.Load(), err)
		}
	}
}

func TestAStoreThatThrottlesOrIsSilentGetsFewerRequests(t *testing.T) {
	const callers, each = 16, 3
	for name, answer := range map[string]http.HandlerFunc{
		"429":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		"503":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"silence": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		isolate(t)
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			answer(w, r)
		}))
		settings := config.Defaults()
		settings.S3Endpoint = config.Endpoint(server.URL)
		b := NewBackend(settings, Retries{Attempts: 3, Silence: 100 * time.Millisecond})
		var all sync.WaitGroup
		for range callers {
			all.Go(func() {
				for range each {
					if _, err := b.Stat(t.Context(), at("file"), nil); !errors.Is(err, source.ErrBusy) {
						t.Errorf("%s: %v", name, err)
					}
				}
			})
		}
		all.Wait()
		if server.Close(); requests.Load() >= callers*each {
			t.Errorf("%s: %d calls made %d requests", name, callers*each, requests.Load())
		}
	}
}

// rclone cannot hold such keys, so the proxy answers.
func TestAKeyWithDotsIsReadAsItIsAndAFoldersMarkerIsLeftOut(t *testing.T) {
	const key = "../../escaped"
	s := newStore(t)
	s.set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		switch r.URL.Path {
		case "/bucket/":
			fmt.Fprintf(w, `<ListBucketResult><Contents><Key>%s</Key><Size>4</Size><ETag>"e"</ETag></Contents><Contents><Key>folder/</Key></Contents></ListBucketResult>`, key)
		case "/bucket/" + key:
			w.Header().Set("ETag", `"e"`)
			http.ServeContent(w, r, "", time.Now(), strings.NewReader("data"))
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	var listed []*source.File
	must(t, s.backend.List(t.Context(), at(""), "", func(e source.Entry) bool {
		listed = append(listed, e.File)
		return true
	}))
	if got, err := sourcetest.ReadAll(t.Context(), s.backend, listed[0]); len(listed) != 1 || string(got) != "data" {
		t.Fatal(listed, got, err)
	}
}
