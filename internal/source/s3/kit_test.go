package s3

import (
	"bufio"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gofetch/internal/config"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

const testKey, testSecret = "test-key-id", "test-secret-value"

// TestMain sends any request that is not for the loopback interface to a closed port on it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"HTTPS_PROXY": "http://127.0.0.1:1", "HTTP_PROXY": "http://127.0.0.1:1", "NO_PROXY": "localhost"} {
		_ = os.Setenv(name, value)
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isolate hides the machine's own AWS settings, and keeps every client from its metadata service.
func isolate(t *testing.T) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("BOTO_CONFIG", os.DevNull)
	t.Setenv("REQUESTS_CA_BUNDLE", "")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ACCESS_KEY_ID", testKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", testSecret)
}

// fault stands between a client and the real server.
type fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

// store is rclone's S3 server behind a proxy, both on the loopback interface.
type store struct {
	folder   string // holds s3://bucket
	settings config.Settings
	backend  source.Backend
	fault    atomic.Pointer[fault]
}

func newStore(t *testing.T) *store {
	sourcetest.NeedS3Server(t)
	isolate(t)
	root := t.TempDir()
	s := &store{folder: root + "/bucket", settings: config.Defaults()}
	must(t, os.Mkdir(s.folder, 0o700))
	rclone := exec.Command("rclone", "serve", "s3", "--config", "", "--addr", "127.0.0.1:0", "--dir-cache-time", "0s", "--auth-key", testKey+","+testSecret, root)
	output, err := rclone.StderrPipe()
	must(t, err)
	must(t, rclone.Start())
	t.Cleanup(func() { _, _ = rclone.Process.Kill(), rclone.Wait() })
	address := ""
	for lines := bufio.NewScanner(output); address == "" && lines.Scan(); {
		address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(lines.Text())
	}
	if address == "" {
		t.Fatal("rclone did not start")
	}
	go func() { _, _ = io.Copy(io.Discard, output) }()

	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	server.ErrorLog = log.New(io.Discard, "", 0)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := s.fault.Load(); f != nil {
			(*f)(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	s.settings.S3Endpoint = config.Endpoint(proxy.URL)
	s.backend = NewBackend(s.settings, Retries{Attempts: 3, Silence: time.Minute})
	return s
}

func (s *store) set(f fault) { s.fault.Store(&f) }

func at(key string) string { return "s3://bucket/" + key }

func (s *store) stat(t *testing.T, key string) *source.File {
	t.Helper()
	file, err := s.backend.Stat(t.Context(), at(key), nil)
	must(t, err)
	return &file
}

// relay passes on the server's answer once change has seen it, and breaks off if the body is then short.
func relay(w http.ResponseWriter, r *http.Request, server http.Handler, change func(*httptest.ResponseRecorder)) {
	answer := httptest.NewRecorder()
	server.ServeHTTP(answer, r)
	change(answer)
	for name, values := range answer.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Bytes())
	w.(http.Flusher).Flush()
}
