package s3

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/config"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
	"gofetch/internal/stage"
)

func TestContract(t *testing.T) {
	s := newStore(t)
	sourcetest.Run(t, s.folder, func(name string) (source.Object, error) {
		info, err := s.client.Stat(t.Context(), at(name))
		return s.client.Object(info), err
	})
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
	listed := map[string]Info{}
	must(t, s.client.List(t.Context(), at("set/"), func(info Info) { listed[info.URL.Key] = info }))
	if len(listed) != files || pages.Load() != 3 {
		t.Fatalf("%d objects in %d requests", len(listed), pages.Load())
	}
	info, err := s.client.Stat(t.Context(), at("set/1/a b+1"))
	if must(t, err); s.client.Object(info).Version != s.client.Object(listed[info.URL.Key]).Version {
		t.Fatalf("listed as %+v, but is %+v", listed[info.URL.Key], info)
	}
}

func TestFaults(t *testing.T) {
	s := newStore(t)
	want := sourcetest.Write(t, s.folder+"/file", 1000)
	info, err := s.client.Stat(t.Context(), at("file"))
	must(t, err)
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
		"always busy":        {status(503), 99, ErrUnavailable, 3},
		"denied":             {status(403), 99, fs.ErrPermission, 1},
		"breaks and goes on": {cut(150), 99, nil, 7},
		"breaks at once":     {cut(0), 99, ErrUnavailable, 3},
		"another version":    {changing(func(a *httptest.ResponseRecorder) { a.Header().Set("ETag", `"other"`) }), 99, source.ErrChanging, 1},
		"another range":      {changing(func(a *httptest.ResponseRecorder) { a.Header().Set("Content-Range", "bytes 1-1000/1001") }), 99, ErrUnavailable, 1},
	} {
		var requests atomic.Int32
		s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Header.Get("If-Match") != `"`+info.ETag+`"` {
				t.Errorf("%s: a read without a condition", name)
			}
			if requests.Add(1) <= c.times {
				c.fault(w, r, server)
			} else {
				server.ServeHTTP(w, r)
			}
		})
		got, err := sourcetest.Fetch(t, s.client.Object(info))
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
	impatient, err := New(s.settings, Patience{Attempts: 1, Silence: 100 * time.Millisecond})
	must(t, err)
	if _, err := sourcetest.Fetch(t, impatient.Object(info)); !errors.Is(err, ErrUnavailable) {
		t.Errorf("a silent store: %v", err)
	}
}

func TestRangesAreReadAtOnce(t *testing.T) {
	s := newStore(t)
	want := sourcetest.Write(t, s.folder+"/file", 2*stripe+1)
	info, err := s.client.Stat(t.Context(), at("file"))
	must(t, err)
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
	if got, err := sourcetest.Fetch(t, s.client.Object(info)); !bytes.Equal(got, want) {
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
		if _, err := s.client.Stat(t.Context(), at("file")); err != nil || wrong.Load() != 1 {
			t.Fatal(wrong.Load(), err)
		}
	}
}

// rclone cannot hold such a key, so the proxy answers.
func TestAKeyWithDotsStaysInsideTheCache(t *testing.T) {
	s, outside := newStore(t), t.TempDir()
	key := strings.Repeat("../", 20) + outside[1:] + "/escaped"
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
	var listed []Info
	must(t, s.client.List(t.Context(), at(""), func(info Info) { listed = append(listed, info) }))
	cache := sourcetest.Cache(t)
	_, err := stage.ToDisk(t.Context(), cache, source.NewLimits(1, 0), s.client.Object(listed[0]), stage.Placement{})
	must(t, err)
	inside, _ := filepath.Glob(cache.Root() + "/??/*")
	if escaped, _ := os.ReadDir(outside); len(listed) != 1 || len(inside) != 1 || len(escaped) != 0 {
		t.Fatal(listed, inside, escaped)
	}
}

func TestFolders(t *testing.T) {
	s, mount := newStore(t), t.TempDir()
	link := t.TempDir() + "/link"
	must(t, os.Symlink(mount, link))
	s.settings.S3Mounts = config.S3Mounts{{Folder: link + "/in", URL: at("set/")}, {Folder: link + "/in/deep", URL: at("elsewhere/")}}
	// The two sides differ, which shows where the bytes came from.
	stored, mounted := map[string][]byte{}, map[string][]byte{}
	for name, key := range map[string]string{"in/same": "set/same", "in/deep/file": "elsewhere/file", "in/size": "set/size", "in/newer": "set/newer", "in/absent": "other", "inside": "set/side"} {
		stored[name], mounted[name] = sourcetest.Write(t, s.folder+"/"+key, 10), sourcetest.Write(t, mount+"/"+name, 10)
		must(t, os.Chtimes(mount+"/"+name, time.Unix(1, 0), time.Unix(1, 0)))
	}
	sourcetest.Write(t, s.folder+"/set/size", 11)
	must(t, os.Chtimes(mount+"/in/newer", time.Now(), time.Now()))

	var notes []string
	folders := NewFolders(s.settings, source.NewLimits(1, 0), func(note string) { notes = append(notes, note) })
	look := func(name string) *source.File {
		f, err := new(source.Places).Look(mount+"/"+name, func(source.Place) bool { return false })
		must(t, err)
		return &f
	}
	expect := func(name string, side map[string][]byte) {
		t.Helper()
		object, err := folders.Object(t.Context(), look(name))
		must(t, err)
		if got, err := sourcetest.Fetch(t, object); !bytes.Equal(got, side[name]) {
			t.Errorf("%s came from the wrong side: %v", name, err)
		}
	}
	expect("inside", mounted)
	expect("in/size", mounted)
	expect("in/newer", mounted)
	expect("in/absent", mounted)
	expect("in/same", stored)
	expect("in/deep/file", stored)

	unopenable := look("in/deep/file")
	must(t, os.Chmod(unopenable.Path, 0))
	runtime.LockOSThread()
	_ = unix.Setfsuid(65534) // root may read anything; for others this does nothing
	_, err := folders.Object(t.Context(), unopenable)
	_ = unix.Setfsuid(os.Geteuid())
	runtime.UnlockOSThread()
	if !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a file that the mount will not open: %v", err)
	}

	var requests atomic.Int32
	s.set(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if requests.Add(1); r.Method == http.MethodGet {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		server.ServeHTTP(w, r)
	})
	early, err := folders.Object(t.Context(), look("in/same"))
	must(t, err)
	expect("in/same", mounted)
	requests.Store(0)
	if got, err := sourcetest.Fetch(t, early); !bytes.Equal(got, mounted["in/same"]) {
		t.Errorf("a file that was looked up before the store failed: %v", err)
	}
	expect("in/same", mounted)
	if requests.Load() != 0 || len(notes) != 1 {
		t.Errorf("%d requests to a store that has just failed; notes: %q", requests.Load(), notes)
	}
}
