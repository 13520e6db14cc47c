package shared

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"gofetch/internal/config"
	"gofetch/internal/protocol"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
	"gofetch/internal/stats"
)

// serve starts a program on a free loopback port, and waits for the line that says that it is ready.
func serve(t *testing.T, ready string, command func(port string) *exec.Cmd) (address string) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address = free.Addr().String()
	_ = free.Close()
	server := command(address[len("127.0.0.1:"):])
	output, _ := server.StdoutPipe()
	server.Stderr, server.Dir = server.Stdout, t.TempDir()
	if err := server.Start(); err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), ready) {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return address
		}
	}
	t.Fatal(server, "did not start")
	return ""
}

func withValkey(t *testing.T) config.Settings {
	program := "valkey-server"
	if _, err := exec.LookPath(program); err != nil {
		program = "redis-server"
	}
	settings := config.Defaults()
	settings.Sharing.Store.Servers = []string{serve(t, "Ready to accept", func(port string) *exec.Cmd {
		return exec.Command(program, "--bind", "127.0.0.1", "--port", port, "--save", "")
	})}
	return settings
}

func withBucket(t *testing.T) config.Settings {
	sourcetest.NeedS3Server(t)
	root, settings := t.TempDir(), config.Defaults()
	sourcetest.Write(t, filepath.Join(root, "bucket", "other"), 1)
	settings.Sharing.Store.Bucket = config.S3URL{Bucket: "bucket", Key: "cache/"}
	settings.S3Endpoint = config.Endpoint("http://" + serve(t, "127.0.0.1:", func(port string) *exec.Cmd {
		return exec.Command("rclone", "serve", "s3", "--config", "", "--addr", "127.0.0.1:"+port, "--auth-key", "test-key,test-secret", root)
	}))
	return settings
}

func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		_ = os.Setenv(name, value)
	}
	m.Run()
}

func onEachStore(t *testing.T, test func(*testing.T, config.Settings)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) config.Settings{"valkey": withValkey, "bucket": withBucket} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

// node starts a Tier, which stop ends once its writes are done.
func node(t *testing.T, settings config.Settings) (tier *Tier, stop func()) {
	settings.Sharing.Datasets = config.DatasetIDs{{Name: "test"}}
	tier = New(settings, &protocol.SharedCounters{}, func(note string) { t.Error(note) })
	tier.timeout = time.Minute // a busy machine is no outage
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { tier.Run(ctx, time.Minute) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return tier, stop
}

// origin is a file whose reads are counted, and can be tampered with.
type origin struct {
	sourcetest.Memory
	file   *source.File
	data   []byte
	denied error
	before func(context.Context) error
}

func newOrigin(size int64) *origin {
	o := &origin{data: sourcetest.Random(size)}
	o.file = o.Put("s3://memory/file", o.data)
	o.Before = func(ctx context.Context, operation string) error {
		if operation == "read" && o.before != nil {
			return o.before(ctx)
		}
		return o.denied
	}
	return o
}

func (o *origin) fetch(t *testing.T, tier *Tier) error {
	got, err := sourcetest.ReadAll(t.Context(), tier.Wrap(o), o.file)
	if err == nil && !bytes.Equal(got, o.data) {
		t.Error("the copy differs from the source")
	}
	return err
}

func (o *origin) key() key {
	return chunkKey(new(names).of(o.file), o.file.Stat.Size, 0, o.file.Stat.Size)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func TestContract(t *testing.T) {
	onEachStore(t, func(t *testing.T, settings config.Settings) {
		tier, _ := node(t, settings)
		folder := t.TempDir()
		sourcetest.Run(t, sourcetest.Showing(tier.Wrap(new(source.Mounts)), folder, folder))
	})
}

func TestNodesReadASlowFileOnceBetweenThem(t *testing.T) {
	t.Parallel()
	settings, file := withValkey(t), newOrigin(3*valkeyChunk+1)
	file.before = func(ctx context.Context) error { pause(ctx, leaseTime+leaseTime/6); return nil }
	var nodes sync.WaitGroup
	for range 4 {
		tier, _ := node(t, settings)
		nodes.Go(func() { must(t, file.fetch(t, tier)) })
	}
	if nodes.Wait(); file.Bytes.Load() != int64(len(file.data)) {
		t.Errorf("%d bytes were read of %d", file.Bytes.Load(), len(file.data))
	}
}

func TestWhateverLiesAtAKeyIsReplacedByTheEntry(t *testing.T) {
	onEachStore(t, func(t *testing.T, settings config.Settings) {
		file := newOrigin(100)
		entry := func(k key, data []byte) []byte { return append(header(k, data), data...) }
		flipped := entry(file.key(), file.data)
		flipped[50] ^= 1
		values := map[string][]byte{
			"a flipped bit": flipped, "nothing": {}, "another key's entry": entry(keyOf("other"), make([]byte, 100)),
			"too short": entry(file.key(), file.data[1:]), "a lease that is never given up": []byte(lease),
		}
		for name, value := range values {
			first, stop := node(t, settings)
			must(t, first.current(t.Context()).put(t.Context(), file.key(), value))
			file.Bytes.Store(0)
			must(t, file.fetch(t, first))
			stop()
			second, _ := node(t, settings)
			must(t, file.fetch(t, second))
			if file.Bytes.Load() != 100 || second.counters.Hits.Load() != 1 || first.counters.Corrupt.Load()+first.counters.Waits.Load() != 1 {
				t.Errorf("%s: %d bytes read; %+v", name, file.Bytes.Load(), stats.ReadShared(first.counters))
			}
		}
	})
}

func TestAFailedReadLeavesNeitherEntryNorLease(t *testing.T) {
	onEachStore(t, func(t *testing.T, settings config.Settings) {
		file := newOrigin(100)
		file.before = func(context.Context) error { return source.ErrChanging }
		first, stop := node(t, settings)
		if err := file.fetch(t, first); !errors.Is(err, source.ErrChanging) {
			t.Error(err)
		}
		stop()
		second, _ := node(t, settings)
		if value, err := second.current(t.Context()).get(t.Context(), file.key()); value != nil || err != nil {
			t.Errorf("%q, %v", value, err)
		}
	})
}

func TestAnEntryIsOnlyForWhoCanOpenItsSource(t *testing.T) {
	t.Parallel()
	settings, file := withValkey(t), newOrigin(100)
	first, stop := node(t, settings)
	must(t, file.fetch(t, first))
	stop()
	second, _ := node(t, settings)
	if file.denied = fs.ErrPermission; !errors.Is(file.fetch(t, second), fs.ErrPermission) || second.counters.Hits.Load() != 0 {
		t.Error("the entry was served")
	}
}

func TestSamples(t *testing.T) {
	onEachStore(t, func(t *testing.T, settings config.Settings) {
		tier, _ := node(t, settings)
		must(t, tier.PutSample(t.Context(), [16]byte{1}, []byte("pixels")))
		there, _ := tier.GetSample(t.Context(), [16]byte{1})
		absent, err := tier.GetSample(t.Context(), [16]byte{2})
		if string(there) != "pixels" || absent != nil || err != nil {
			t.Errorf("%q, %q, %v", there, absent, err)
		}
	})
}

func TestARequestIsGivenUpOnceTheLinkIsSilent(t *testing.T) {
	for busyFor, want := range map[time.Duration]time.Duration{0: 2 * time.Second, time.Second: 3 * time.Second, time.Minute: 6 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			l, began := &link{ctx: t.Context()}, time.Now()
			ctx, done := l.untilSilent(2 * time.Second)
			defer done()
			for ctx.Err() == nil && time.Since(began) < busyFor {
				pause(ctx, time.Second/8)
				l.heard.Store(new(time.Now()))
			}
			if <-ctx.Done(); time.Since(began) != want {
				t.Errorf("busy for %s: given up after %s", busyFor, time.Since(began))
			}
		})
	}
}

func TestTheFormatIsFixed(t *testing.T) {
	k := chunkKey("name", 3, 0, 3)
	if got := fmt.Sprintf("%s %x", valkeyKey(k), header(k, []byte("abc"))); got != "gofetch-1:794f6d59e3806d6d4fa987db3d78eabd8309e3b4 474665318d2924d7aba87c9209697f855cb2f99c" {
		t.Errorf("a new format needs a new version: %s", got)
	}
}

func FuzzUnseal(f *testing.F) {
	f.Add([]byte("payload"), 3, byte(1))
	f.Fuzz(func(t *testing.T, payload []byte, at int, change byte) {
		k := keyOf("name")
		_, _ = unseal(k, payload)
		entry := append(header(k, payload), payload...)
		entry[uint(at)%uint(len(entry))] ^= change
		if got, sound := unseal(k, entry); sound != (change == 0) || sound && !bytes.Equal(got, payload) {
			t.Errorf("sound is %v", sound)
		}
	})
}

func TestClientsTogetherStayBelowTheLimitOfAServerThatEvicts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit, clients := rapid.Int64Range(1<<20, 1<<40).Draw(t, "limit"), rapid.Int64Range(1, 4096).Draw(t, "clients")
		used := rapid.Int64Range(0, limit).Draw(t, "used")
		report := fmt.Sprintf("# Memory\r\nused_memory:%d\r\nmaxmemory:%d\r\nconnected_clients:%d\r\nmaxmemory_policy:", used, limit, clients)
		each := allowance([]string{report + "allkeys-lru\r\n", ""})
		if used+each*clients > limit || used < limit/2 && each == 0 || allowance([]string{report + "noeviction\r\n"}) < limit {
			t.Fatalf("each may write %d", each)
		}
	})
}
