package slowfs

import (
	"context"
	"path"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node is a loopback file or folder whose lookups and opens are slowed and counted.
//
// Delays ignore interrupts: Go programs signal themselves all the time, and would see EINTR.
type node struct {
	*fs.LoopbackNode
	fs *FS
}

var (
	_ fs.NodeWrapChilder = (*node)(nil)
	_ fs.NodeLookuper    = (*node)(nil)
	_ fs.NodeOpener      = (*node)(nil)
	_ fs.NodeCreater     = (*node)(nil)
)

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &node{LoopbackNode: child.(*fs.LoopbackNode), fs: n.fs}
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	n.fs.ledger.count(path.Join(n.Path(nil), name), func(c *Counts) { c.Lookups++ })
	time.Sleep(n.fs.link.current().Lookup)
	defer n.fs.hideCtime(&out.Attr)
	return n.LoopbackNode.Lookup(ctx, name, out)
}

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	file := n.fs.open(ctx, n.Path(nil))
	handle, _, errno := n.LoopbackNode.Open(ctx, flags&^syscall.O_DIRECT)
	if errno != 0 {
		return nil, 0, errno
	}
	file.LoopbackFile = handle.(*fs.LoopbackFile)
	return file, file.cacheFlags(), 0
}

func (n *node) Create(
	ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut,
) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	file := n.fs.open(ctx, path.Join(n.Path(nil), name))
	inode, handle, _, errno := n.LoopbackNode.Create(ctx, name, flags&^syscall.O_DIRECT, mode, out)
	if errno != 0 {
		return nil, nil, 0, errno
	}
	file.LoopbackFile = handle.(*fs.LoopbackFile)
	return inode, file, file.cacheFlags(), 0
}
