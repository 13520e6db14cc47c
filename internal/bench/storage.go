package bench

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"gofetch/internal/bench/corpus"
	"gofetch/internal/bench/slowfs"
	"gofetch/internal/host"
	"gofetch/internal/source"
)

// MountCommand is the hidden command under which this program serves a slowed mount.
const MountCommand = "bench-mount"

// copiers is how many files copy-first copies at once: as many as an engine starts with.
const copiers = 64

const sampleFolderPrefix, sampleLink = "gofetch-bench-", "storage"

// Profile returns the slowed mount that has a name.
func Profile(name string) (slowfs.Options, bool) {
	const ms = time.Millisecond
	options, known := map[string]slowfs.Options{
		"nfs":    {Delays: slowfs.Delays{Lookup: 2 * ms, Open: 2 * ms, Read: 4 * ms}, TTL: time.Minute},
		"object": {Delays: slowfs.Delays{Lookup: 15 * ms, Read: 30 * ms}, TTL: time.Minute, Forget: true},
		"streaming": {
			Delays: slowfs.Delays{Lookup: 15 * ms, Read: 30 * ms}, TTL: time.Minute, Forget: true,
			Streaming: &slowfs.Streaming{MBps: 50, InFlight: slowfs.UsualInFlight},
		},
	}[name]
	return options, known
}

// ServeMount mounts a folder, says so, and unmounts when its input ends, as it does when the suite is killed.
func ServeMount(profile, folder, point string, input io.Reader, output io.Writer) error {
	options, known := Profile(profile)
	if !known {
		return fmt.Errorf("there is no mount named %q", profile)
	}
	mount, err := slowfs.Mount(folder, point, options)
	if err != nil {
		return err
	}
	fmt.Fprintln(output, "ready")
	_, _ = io.Copy(io.Discard, input)
	return mount.Close()
}

// storage is where the job reads one dataset.
type storage struct {
	root, about string
	// files is the folder whose pages the kernel keeps between runs.
	files string
	drop  bool
	mount func(context.Context) (unmount func(), err error)
	close func()
}

func (t *trials) openStorage(ctx context.Context) error {
	t.storage = storage{root: t.data.Root, files: t.data.Root, about: "the local disk", drop: t.DropCaches, close: func() {}}
	options, slowed := Profile(t.Storage)
	switch {
	case slowed:
		slow, d := t.storage, options.Delays
		slow.about = fmt.Sprintf("a slowed mount (%s: lookup %s, open %s, read %s)", t.Storage, d.Lookup, d.Open, d.Read)
		if s := options.Streaming; s != nil {
			slow.about = fmt.Sprintf("a slowed mount (%s: lookup %s, first byte %s, %g MB/s a stream)", t.Storage, d.Lookup, d.Read, s.MBps)
		}
		slow.root, slow.mount = filepath.Join(t.scratch, "mount"), t.mountSlowly
		unmount, err := t.mountSlowly(ctx)
		if err == nil {
			unmount()
			t.storage = slow
			return nil
		}
		if !t.LenientStorage || ctx.Err() != nil {
			return fmt.Errorf("%w; install fuse3, or measure real storage with --storage DIR", err)
		}
		t.note("the cold local disk was measured, where there is little to gain, since no slowed mount could be made (%v); name real storage with --storage DIR", err)
		t.storage.drop = true
	case t.Storage != "local":
		folder, err := makeSampleFolder(t.Storage, t.scratch)
		if err != nil {
			return fmt.Errorf("cannot put the samples on the storage: %w", err)
		}
		t.storage.root, t.storage.files, t.storage.close = folder, folder, func() { removeSampleFolder(t.scratch) }
		resolved, _ := filepath.EvalSymlinks(folder) // it was just made
		t.storage.about = fmt.Sprintf("%s (%s)", t.Storage, host.ReadMounts().Holding(resolved).Type)
		t.Sources.Say("%s: copying the samples to %s, until the benchmark ends", t.corpus.Name, folder)
		if err := copyTree(ctx, t.data.Root, folder); err != nil {
			t.storage.close()
			return fmt.Errorf("cannot put the samples on the storage: %w", err)
		}
		select { // until GoFetch takes the files for finished
		case <-time.After(source.StableAfter):
		case <-ctx.Done():
		}
	}
	if !t.storage.drop {
		t.note("without --drop-caches the samples may have been read from memory")
	}
	return nil
}

// makeSampleFolder makes a folder on real storage. A link in the scratch folder leads to it, so that
// the next benchmark can remove it if this one is killed.
func makeSampleFolder(storage, scratch string) (string, error) {
	storage, err := filepath.Abs(storage)
	if err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(storage, sampleFolderPrefix)
	if err != nil {
		return "", err
	}
	if err := os.Symlink(folder, filepath.Join(scratch, sampleLink)); err != nil {
		return "", errors.Join(err, os.Remove(folder))
	}
	return folder, nil
}

func removeSampleFolder(scratch string) {
	link := filepath.Join(scratch, sampleLink)
	if folder, err := os.Readlink(link); err == nil && strings.HasPrefix(filepath.Base(folder), sampleFolderPrefix) {
		os.RemoveAll(folder)
	}
	os.Remove(link)
}

// use makes the storage ready for one run. A slowed mount is made anew, and so is always cold.
func (s storage) use(ctx context.Context, run func() error) error {
	if s.drop {
		if err := eachFile(ctx, s.files, dropPages); err != nil {
			return err
		}
	}
	if s.mount != nil {
		unmount, err := s.mount(ctx)
		if err != nil {
			return err
		}
		defer unmount()
	}
	return run()
}

// mountSlowly serves the mount from another process, since this one reads from it.
func (t *trials) mountSlowly(ctx context.Context) (unmount func(), err error) {
	point := filepath.Join(t.scratch, "mount")
	if err := os.MkdirAll(point, 0o700); err != nil {
		return nil, err
	}
	server, complaints := child(context.WithoutCancel(ctx), t.program, MountCommand, t.Storage, t.data.Root, point)
	server.SysProcAttr.Pdeathsig = 0 // it has to unmount first
	input, err := server.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := server.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := server.Start(); err != nil {
		return nil, err
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		return nil, failure(cmp.Or(server.Wait(), err), complaints)
	}
	return func() {
		input.Close()
		_ = server.Wait() // a mount that stayed is taken away with the scratch folder
	}, nil
}

// clearScratch removes the scratch folder and the samples' folder, but nothing through a mount.
func clearScratch(scratch string) {
	removeSampleFolder(scratch)
	point := filepath.Join(scratch, "mount")
	if err := unix.Rmdir(point); err != nil && !errors.Is(err, unix.ENOENT) {
		if unix.Unmount(point, unix.MNT_DETACH) != nil {
			_ = exec.Command("fusermount3", "-u", "-z", point).Run() // the next call tells
		}
		if unix.Rmdir(point) != nil {
			return
		}
	}
	os.RemoveAll(scratch)
}

func eachFile(ctx context.Context, root string, act func(root, name string) error) error {
	names, err := corpus.Files(root)
	if err != nil {
		return err
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(copiers)
	for i := 0; i < len(names) && running.Err() == nil; i++ {
		group.Go(func() error { return act(root, names[i]) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func copyTree(ctx context.Context, from, to string) error {
	return eachFile(ctx, from, func(root, name string) error { return copyFile(filepath.Join(root, name), filepath.Join(to, name)) })
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o666)
}

func loadPages(root, name string) error {
	_, err := os.ReadFile(filepath.Join(root, name))
	return err
}

// dropPages needs no root, and leaves the rest of the machine's page cache alone.
func dropPages(root, name string) error {
	file, err := os.Open(filepath.Join(root, name))
	if err != nil {
		return err
	}
	defer file.Close()
	// Only clean pages are dropped.
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	return os.NewSyscallError("posix_fadvise", unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
