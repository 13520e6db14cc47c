package slowfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

var (
	_ fs.NodeGetattrer = (*node)(nil)
	_ fs.NodeStatxer   = (*node)(nil)
)

// hideCtime applies Options.NoCtime. A change time cannot be set, so only this can make a new file look old.
func (f *FS) hideCtime(attr *fuse.Attr) {
	if f.noCtime {
		attr.Ctime, attr.Ctimensec = attr.Mtime, attr.Mtimensec
	}
}

func (n *node) Getattr(ctx context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	defer n.fs.hideCtime(&out.Attr)
	return n.LoopbackNode.Getattr(ctx, f, out)
}

func (n *node) Statx(ctx context.Context, f fs.FileHandle, flags, mask uint32, out *fuse.StatxOut) syscall.Errno {
	errno := n.LoopbackNode.Statx(ctx, f, flags, mask, out)
	if n.fs.noCtime {
		out.Ctime = out.Mtime
	}
	return errno
}
