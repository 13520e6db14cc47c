package fetch_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/bench/slowfs"
	"gofetch/internal/cache/disk"
	"gofetch/internal/cache/pagecache"
	"gofetch/internal/config"
	"gofetch/internal/fetch"
	"gofetch/internal/source"
	"gofetch/internal/source/sourcetest"
)

const url = "s3://bucket/set/file"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func over(t *testing.T, store *sourcetest.Memory, cacheSize config.Size) *fetch.Fetcher {
	return startWith(t, cacheSize, func(o *fetch.Options) { o.Objects = store })
}

func object(name string) fetch.Request {
	r := request(name, fetch.Prefetch)
	r.Dataset = "s3://bucket/set"
	return r
}

func contents(f *fetch.Fetcher, result fetch.Result) []byte {
	data, _ := os.ReadFile(f.Store().Path(result.Lease.Serial))
	return data
}

func TestManyCallersShareOneFetchWhoseLanesHaveAHandleEach(t *testing.T) {
	const lanes = 5
	store, data := &sourcetest.Memory{}, sourcetest.Random(lanes*source.FileStripe-1)
	store.Put(url, data)
	f := over(t, store, 1<<30)
	var progress atomic.Int64
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			if result := f.Fetch(t.Context(), object(url), func(n int64) { progress.Add(n) }); !bytes.Equal(contents(f, result), data) {
				t.Errorf("the copy differs: %+v", result)
			}
		})
	}
	callers.Wait()
	if size := int64(len(data)); store.Bytes.Load() != size || progress.Load() != size || store.Opens.Load() != lanes || store.Seeks.Load()+store.Handles.Load() != 0 {
		t.Errorf("%+v, and %d bytes of progress", store, progress.Load())
	}
}

func TestAWaiterCanGiveUpAndAnotherTakesOver(t *testing.T) {
	store, failure := &sourcetest.Memory{}, errors.New("the source failed")
	store.Put(url, []byte("a"))
	f := over(t, store, 1<<20)
	store.Before = func(_ context.Context, operation string) error {
		if operation != "open" {
			return nil
		}
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		if result := f.Fetch(ctx, object(url), func(int64) { giveUp() }); result.Outcome != fetch.Canceled {
			t.Errorf("the waiter: %+v", result)
		}
		return failure
	}
	if result := want(t, f, object(url), fetch.Failed, 0); !errors.Is(result.Err, failure) {
		t.Error(result.Err)
	}
	store.Before = nil
	want(t, f, object(url), fetch.Copied, 1)
}

func TestAFileThatIsNeverCopiedEvictsNothing(t *testing.T) {
	const size = 600 << 10
	store := &sourcetest.Memory{}
	f := over(t, store, 1<<20)
	store.Put(url, sourcetest.Random(size))
	f.Release(want(t, f, object(url), fetch.Copied, size).Lease, 0)

	for i, start := range []string{"SQLite format 3\x00", "0123456789abcdef\xde\xc0\xef\xbe"} {
		database := object(fmt.Sprint(url, i))
		database.MaxLoad = 0
		store.Put(database.Path, append([]byte(start), make([]byte, size-len(start))...))
		want(t, f, database, fetch.Uncacheable, disk.BlockSize)
		want(t, f, database, fetch.Uncacheable, 0)
	}
	large := object(url + "-large")
	large.MaxLoad = 0
	store.Put(large.Path, make([]byte, 2<<20))
	want(t, f, large, fetch.Uncacheable, 0)
	fresh := t.TempDir() + "/fresh"
	soon := time.Now().Add(source.StableAfter * 9 / 10)
	must(t, errors.Join(os.WriteFile(fresh, make([]byte, size), 0o600), os.Chtimes(fresh, soon, soon)))
	want(t, f, request(fresh, fetch.Answer), fetch.Changing, 0)
	lease := want(t, f, object(url), fetch.Reused, 0).Lease

	// Another file of whole pages is not read while there is nothing to evict, and then it is read once.
	other, data := object(url+"-other"), sourcetest.Random(size)
	store.Put(other.Path, data)
	want(t, f, other, fetch.NoRoom, 0)
	f.Release(lease, 0)
	if result := want(t, f, other, fetch.Copied, size); !bytes.Equal(contents(f, result), data) || store.Seeks.Load()+store.Handles.Load() != 0 {
		t.Errorf("the copy differs, or %+v", store)
	}
}

func TestAKeyWithDotsStaysInsideTheCache(t *testing.T) {
	store, outside := &sourcetest.Memory{}, t.TempDir()
	name := "s3://bucket/" + strings.Repeat("../", 20) + outside[1:] + "/escaped"
	store.Put(name, []byte("data"))
	f := over(t, store, 1<<20)
	want(t, f, object(name), fetch.Copied, 4)
	inside, _ := filepath.Glob(f.Store().Root() + "/??/*")
	if escaped, _ := os.ReadDir(outside); len(inside) != 1 || len(escaped) != 0 {
		t.Fatal(inside, escaped)
	}
}

func TestAMountedBucketIsReadFromItsStoreUnlessThatFailsOrDisagrees(t *testing.T) {
	store, mount, link := &sourcetest.Memory{}, t.TempDir(), t.TempDir()+"/link"
	must(t, os.Symlink(mount, link))
	// The two sides differ, which shows where the bytes came from.
	stored, mounted := map[string][]byte{}, map[string][]byte{}
	for name, key := range map[string]string{
		"in/same": "set/same", "in/deep/file": "elsewhere/file", "in/size": "set/size", "in/newer": "set/newer", "in/absent": "other",
		"inside": "set/side", "in/closed": "set/closed", "in/failing": "set/failing", "in/early": "set/early", "in/late": "set/late",
	} {
		stored[name], mounted[name] = sourcetest.Random(10), sourcetest.Write(t, mount+"/"+name, 10)
		store.Put("s3://bucket/"+key, stored[name])
		if name != "in/newer" {
			must(t, os.Chtimes(mount+"/"+name, time.Unix(1, 0), time.Unix(1, 0)))
		}
	}
	store.Put("s3://bucket/set/size", make([]byte, 11))
	var notes []string
	f := startWith(t, 1<<20, func(o *fetch.Options) {
		o.Objects, o.Note = store, func(note string) { notes = append(notes, note) }
		o.Settings.S3Mounts = config.S3Mounts{
			{Folder: link + "/in", URL: config.S3URL{Bucket: "bucket", Key: "set/"}},
			{Folder: link + "/in/deep", URL: config.S3URL{Bucket: "bucket", Key: "elsewhere/"}},
		}
	})
	expect := func(name string, side map[string][]byte, known *fetch.Check) {
		t.Helper()
		r := request(mount+"/"+name, fetch.Prefetch)
		if r.Known = known; !bytes.Equal(contents(f, want(t, f, r, fetch.Copied, 10)), side[name]) {
			t.Errorf("%s came from the wrong side", name)
		}
	}
	for _, name := range []string{"inside", "in/size", "in/newer", "in/absent"} {
		expect(name, mounted, nil)
	}
	expect("in/same", stored, nil)
	expect("in/deep/file", stored, nil)

	closed := request(mount+"/in/closed", fetch.Survey)
	closed.Known = want(t, f, request(closed.Path, fetch.Inspect), fetch.Checked, 0).Check
	must(t, os.Chmod(closed.Path, 0))
	runtime.LockOSThread()
	_ = unix.Setfsuid(65534) // root may read anything; for others this does nothing
	result := f.Fetch(t.Context(), closed, nil)
	_ = unix.Setfsuid(os.Geteuid())
	runtime.UnlockOSThread()
	if !errors.Is(result.Err, fs.ErrPermission) {
		t.Errorf("a file that the mount will not open: %+v", result)
	}

	early := want(t, f, request(mount+"/in/early", fetch.Survey), fetch.Absent, 0).Check
	store.Before = func(_ context.Context, operation string) error {
		if operation == "read" {
			return source.ErrBusy
		}
		return nil
	}
	expect("in/failing", mounted, nil)
	store.Requests.Store(0)
	expect("in/early", mounted, early)
	expect("in/late", mounted, nil)
	if early.Direct == nil || store.Requests.Load() != 0 || len(notes) != 1 {
		t.Errorf("%d requests to a store that has just failed; notes: %q", store.Requests.Load(), notes)
	}
}

func TestFilesOnAStreamingMountCostTheirBytesOnce(t *testing.T) {
	const files, size = 12, 4 << 20
	folder := t.TempDir()
	for i := range files {
		sourcetest.Write(t, fmt.Sprint(folder, "/", i), size)
	}
	mount, point := mountSlowly(t, folder, slowfs.Options{
		Forget: true, Delays: slowfs.Delays{Read: 50 * time.Millisecond}, Streaming: &slowfs.Streaming{InFlight: slowfs.UsualInFlight},
	})
	f := start(t, 1<<30)
	for i := range files {
		r := request(fmt.Sprint(point, "/", i), fetch.Prefetch)
		r.Known = want(t, f, request(r.Path, fetch.Inspect), fetch.Checked, 0).Check
		r.Known.Mount.Type = "fuse.rclone"
		want(t, f, r, fetch.Copied, size)
	}
	if total := mount.Stats().Total; total.Bytes != files*size || total.Streams != files {
		t.Errorf("%d streams carried %d bytes", total.Streams, total.Bytes)
	}
}

func TestAWarmLoadsWhatIsMissing(t *testing.T) {
	const size = 24 << 20 // more than the kernel reads ahead
	f := startWith(t, 0, func(o *fetch.Options) { o.AllRemote = false })
	path := t.TempDir() + "/file"
	sourcetest.Write(t, path, size)
	fd, err := source.Open(path)
	must(t, err)
	defer unix.Close(fd)
	_ = unix.Fsync(fd)
	if pagecache.Drop(path); pagecache.Resident(fd, size/2) {
		t.Skip("this file system keeps its files in memory")
	}
	for _, wantLoaded := range []bool{true, false} {
		if result := f.Fetch(t.Context(), request(path, fetch.Warm), nil); result.Outcome != fetch.Warmed || (result.LoadedBytes > 0) != wantLoaded {
			t.Fatalf("%+v", result)
		}
	}
}

func TestACopyAndTheJobShareThePagesOfAFileThatIsInUse(t *testing.T) {
	const size = 20 << 20
	folder := t.TempDir()
	sourcetest.Write(t, folder+"/file", size)
	mount, point := mountSlowly(t, folder, slowfs.Options{Delays: slowfs.Delays{Read: 2 * time.Millisecond}})
	job, err := os.Open(point + "/file")
	must(t, err)
	defer job.Close()
	f := startWith(t, 1<<30, func(o *fetch.Options) { o.InUse = func(string) bool { return true } })
	_, err = io.CopyN(io.Discard, job, size/2)
	must(t, err)
	want(t, f, request(job.Name(), fetch.Prefetch), fetch.Copied, size)
	_, err = io.Copy(io.Discard, job)
	if must(t, err); mount.Stats().Total.Bytes > size {
		t.Errorf("the mount gave %d bytes of %d", mount.Stats().Total.Bytes, size)
	}
}

func mountSlowly(t *testing.T, folder string, options slowfs.Options) (mount *slowfs.FS, point string) {
	point, options.TTL = t.TempDir(), time.Hour
	mount, err := slowfs.Mount(folder, point, options)
	if errors.Is(err, slowfs.ErrUnavailable) {
		t.Skip(err)
	}
	must(t, err)
	t.Cleanup(func() { must(t, mount.Close()) })
	return mount, point
}

func TestFetchesIntoADeletedCacheDoNotCountAgainstItsSuccessor(t *testing.T) {
	const fetches = 32
	var begun, ended sync.WaitGroup
	store, replaced := &sourcetest.Memory{}, make(chan struct{})
	f := over(t, store, 1<<30)
	store.Before = func(_ context.Context, operation string) error {
		if operation == "read" {
			begun.Done()
			<-replaced
		}
		return nil
	}
	begun.Add(fetches)
	for i := range fetches {
		store.Put(fmt.Sprint(url, i), []byte("a"))
		ended.Go(func() { f.Fetch(t.Context(), object(fmt.Sprint(url, i)), nil) })
	}
	begun.Wait()
	old := f.Store()
	must(t, os.Rename(old.Root(), t.TempDir()+"/deleted"))
	for f.Store() == old || f.Store() == nil {
		time.Sleep(time.Millisecond)
	}
	close(replaced)
	ended.Wait()
	store.Before = nil
	store.Put(url, []byte("a"))
	want(t, f, object(url), fetch.Copied, 1)
}
