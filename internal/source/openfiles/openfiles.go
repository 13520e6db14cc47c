// Package openfiles registers the source files that the engine has open, so that it can close one
// before the job removes it. Otherwise the file's space would stay in use, and NFS and libfuse
// would keep it under a hidden name, which makes the removal of its folder fail.
package openfiles

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"gofetch/internal/protocol"
)

// ErrRemoved means that the job is deleting the file, or renaming another over it.
var ErrRemoved = errors.New("the job is removing the file")

// releaseTime lets a FUSE server learn of a close, which the kernel tells it in the background.
const releaseTime = 5 * time.Millisecond

// Registry is safe for concurrent use. A board has one at a time.
type Registry struct {
	board *protocol.Board

	mu    sync.Mutex
	users map[identity][]*user
}

type identity struct{ device, inode uint64 }

type user struct {
	cancel context.CancelCauseFunc
	left   chan struct{}
}

// New returns an empty Registry. With a nil board there is no job, and it registers nothing.
func New(board *protocol.Board) *Registry {
	if board != nil && board.Incarnation.Load() > 1 {
		board.ForgetSources()
	}
	return &Registry{board: board, users: map[identity][]*user{}}
}

// Enter must come before a source file is opened. The context that it returns ends with the cause
// ErrRemoved when the job wants the file closed, and has ended already if it must not be opened.
// The caller calls leave once, after it has closed its descriptors.
func (r *Registry) Enter(ctx context.Context, stat *protocol.Stat) (_ context.Context, leave func()) {
	if r.board == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	id, u := identity{stat.Device, stat.Inode}, &user{cancel, make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.board.EnterSource(id.device, id.inode) {
		cancel(ErrRemoved)
		return ctx, func() {}
	}
	r.users[id] = append(r.users[id], u)
	return ctx, func() {
		cancel(nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.users[id] = slices.DeleteFunc(r.users[id], func(other *user) bool { return other == u }); len(r.users[id]) == 0 {
			delete(r.users, id)
		}
		r.board.LeaveSource(id.device, id.inode)
		close(u.left)
	}
}

// Removed reports whether a context from Enter has ended because of the job's removal.
func Removed(ctx context.Context) bool { return errors.Is(context.Cause(ctx), ErrRemoved) }

// Release handles an event of kind Removing, and returns at once. The job is answered when all the file's users have left.
func (r *Registry) Release(event *protocol.Event) {
	id := identity{uint64(event.A), uint64(event.B)}
	r.mu.Lock()
	users := slices.Clone(r.users[id])
	r.mu.Unlock()
	go func() {
		for _, u := range users {
			u.cancel(ErrRemoved)
		}
		for _, u := range users {
			<-u.left
		}
		if len(users) > 0 {
			time.Sleep(releaseTime)
		}
		r.board.SourceReleased(id.device, id.inode)
	}()
}
