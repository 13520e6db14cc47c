package readahead

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/source"
)

const (
	idleAfter = 30 * time.Second
	// verifyEvery is how soon an open file is closed after a change that the job did not report, such as another machine's.
	verifyEvery = 5 * time.Second
)

// file is one path that the Reader knows. It is open from its first load until it is forgotten.
type file struct {
	reader *Reader
	path   string
	ctx    context.Context // ends when the file is forgotten
	cancel context.CancelFunc
	news   chan struct{} // Hold has been called

	// Each of these does its work once.
	stat, open, openLanes func() error
	keepsPages, streams   func() bool

	// Set by stat.
	info   source.File
	remote bool

	// Set by open.
	leave   func()          // ends the file's entry in the registry of open files
	view    *pagecache.View // nil where the kernel does not tell what is in memory
	handles handles
	spots   spots

	parts  partLosses
	saving sync.Mutex

	// Guarded by Reader.mu.
	users   int // goroutines that may use the descriptors
	usedAt  time.Time
	watched bool
	ranged  bool // a plan has asked for a range of it
	job     jobUse
	reached map[descriptor]int64 // of the job's latest descriptors
	// introduced is the version that the job last named.
	introduced   uint64
	introducedAt time.Time
}

func newFile(r *Reader, path string) *file {
	f := &file{reader: r, path: path, news: make(chan struct{}, 1), reached: map[descriptor]int64{}}
	f.ctx, f.cancel = context.WithCancel(r.ctx)
	f.stat, f.open, f.openLanes = sync.OnceValue(f.statOnce), sync.OnceValue(f.openOnce), sync.OnceValue(f.openLanesOnce)
	f.keepsPages = sync.OnceValue(f.keepsPagesOnce)
	f.streams = sync.OnceValue(f.streamsOnce)
	context.AfterFunc(f.ctx, func() {
		r.mu.Lock()
		f.forget()
		f.users++
		r.mu.Unlock()
		f.release()
	})
	return f
}

func (f *file) size() int64 { return f.info.Stat.Size }

// forget stops all work on the file. Its last user closes it. It needs Reader.mu.
func (f *file) forget() {
	if f.reader.files[f.path] == f {
		delete(f.reader.files, f.path)
	}
	f.cancel()
}

// release ends one use of the file.
func (f *file) release() {
	f.reader.mu.Lock()
	f.users--
	var leave func()
	if f.users == 0 && f.ctx.Err() != nil {
		leave, f.leave = f.leave, nil
	}
	f.reader.mu.Unlock()
	if leave == nil {
		return
	}
	if f.view != nil {
		f.view.Close()
	}
	f.reader.extraHandles.Add(f.handles.close())
	leave()
}

func (f *file) statOnce() (err error) {
	if f.info, err = f.reader.options.Source.Stat(f.ctx, f.path); err == nil && !f.info.Regular() {
		err = &fs.PathError{Op: "read", Path: f.path, Err: unix.EINVAL}
	}
	if err != nil {
		f.cancel()
		return err
	}
	// Telling remote from local may take an open.
	ctx, leave := f.reader.options.Source.OpenFiles().Enter(f.ctx, &f.info.Stat)
	defer leave()
	f.remote = ctx.Err() == nil && f.reader.options.Source.Remote(&f.info)
	if ctx.Err() != nil {
		f.cancel()
	}
	return ctx.Err()
}

func (f *file) openOnce() error {
	if err := f.stat(); err != nil {
		return err
	}
	wanted, leave := f.reader.options.Source.OpenFiles().Enter(f.ctx, &f.info.Stat)
	f.leave = leave
	fd, err := f.openHandle(wanted)
	if err != nil {
		f.cancel()
		return err
	}
	f.handles.add(fd)
	f.view = pagecache.NewView(fd, f.size())
	f.spots.init(f.size())
	context.AfterFunc(wanted, f.cancel)
	go f.verify()
	return nil
}

// openHandle turns the kernel's readahead off, so that a read loads what it asks for and nothing else.
func (f *file) openHandle(ctx context.Context) (fd int, err error) {
	if err := ctx.Err(); err != nil {
		return -1, err
	}
	err = f.reader.options.Source.Limits().Request(ctx, f.path, func() (err error) {
		if fd, err = source.Open(f.path); err == nil {
			_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // without it, a little more is loaded
		}
		return err
	})
	return fd, err
}

// keepsPagesOnce needs the file to be open.
func (f *file) keepsPagesOnce() bool {
	return !f.remote || f.reader.options.Source.KeepsPages(f.ctx, &f.info)
}

// verify forgets the file once its path leads to another, or to none.
func (f *file) verify() {
	for sleep(f.ctx, verifyEvery) {
		now, err := f.reader.options.Source.Stat(f.ctx, f.path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE) || err == nil && now.Stat.Inode != f.info.Stat.Inode {
			f.cancel()
		}
	}
}

// jobUse returns what is known now of the job's use of the file.
func (f *file) jobUse() jobUse {
	f.reader.mu.Lock()
	defer f.reader.mu.Unlock()
	return f.job
}

// noteLoss says, once in a run, that loading was of no use.
func (f *file) noteLoss() {
	f.reader.notedLoss.Do(func() {
		f.reader.options.Note(fmt.Sprintf("%q is not read ahead, since its pages are dropped before they are used: "+
			"its mount forgets them at each open, or memory is short", f.path))
	})
}
