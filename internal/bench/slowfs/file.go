package slowfs

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/prometheus/procfs"
)

// file is an open loopback file whose reads are slowed, counted and subject to faults. They are charged to the
// process that opened it, since readahead may outlive the call, or the process, that started it.
type file struct {
	*fs.LoopbackFile
	fs      *FS
	path    string
	process string
	stream  *stream // nil unless the mount streams
}

var (
	_ fs.FileReader          = (*file)(nil)
	_ fs.FileReleaser        = (*file)(nil)
	_ fs.FilePassthroughFder = (*file)(nil)
)

// open counts and delays one open. The caller fills in the file's descriptor.
func (f *FS) open(ctx context.Context, path string) *file {
	process := callerName(ctx)
	defer f.ledger.busy(path, process)()
	f.ledger.count(path, func(c *Counts) {
		c.Opens++
		c.OpensBy[process]++
	})
	time.Sleep(f.link.current().Open)
	opened := &file{fs: f, path: path, process: process}
	if f.streaming != nil {
		opened.stream = &stream{Streaming: *f.streaming}
	}
	return opened
}

func (f *file) cacheFlags() uint32 {
	switch {
	case f.fs.faults.hangsAlone(f.process):
		return fuse.FOPEN_DIRECT_IO
	case f.fs.forget:
		return 0
	default:
		return fuse.FOPEN_KEEP_CACHE
	}
}

// PassthroughFd declines to hand the descriptor to the kernel, which would then read without asking us.
func (f *file) PassthroughFd() (int, bool) { return -1, false }

func (f *file) Read(ctx context.Context, buf []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	defer f.fs.ledger.busy(f.path, f.process)()
	f.fs.ledger.count(f.path, func(c *Counts) { c.Reads++ })
	if errno := f.fs.faults.strike(ctx, f.process); errno != 0 {
		return nil, errno
	}
	result, errno := f.LoopbackFile.Read(ctx, buf, offset)
	if errno != 0 {
		return nil, errno
	}
	data, status := result.Bytes(buf)
	if !status.Ok() {
		return nil, syscall.Errno(status)
	}
	size := int64(len(data))
	if f.stream == nil {
		time.Sleep(f.fs.link.current().Read + f.fs.link.transfer(size))
	} else {
		var attributes fuse.AttrOut
		if errno := f.Getattr(ctx, &attributes); errno != 0 {
			return nil, errno
		}
		f.readStream(offset, size, int64(attributes.Size))
	}
	f.countBytes(size)
	return fuse.ReadResultData(data), 0
}

func (f *file) Release(ctx context.Context) syscall.Errno {
	if f.stream != nil {
		f.closeStream()
	}
	return f.LoopbackFile.Release(ctx)
}

func (f *file) countBytes(size int64) {
	f.fs.ledger.count(f.path, func(c *Counts) {
		c.Bytes += size
		c.BytesBy[f.process] += size
	})
}

// callerName is the name of the process behind a request. FUSE gives a thread, which may have a name of its own.
func callerName(ctx context.Context) string {
	const unknown = "?"
	caller, ok := fuse.FromContext(ctx)
	if !ok {
		return unknown
	}
	status, err := threadStatus(int(caller.Pid))
	if err == nil && status.TGID != int(caller.Pid) {
		status, err = threadStatus(status.TGID)
	}
	if err != nil {
		return unknown
	}
	return status.Name
}

func threadStatus(id int) (procfs.ProcStatus, error) {
	thread, err := procfs.NewProc(id)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return thread.NewStatus()
}
