package source

import (
	"io"
	"sync/atomic"
	"time"
)

// Kept is a stream that one reader may take. It is closed if none does so in time. A nil Kept holds nothing.
type Kept struct {
	stream atomic.Pointer[io.ReadCloser]
	timer  *time.Timer
}

// Keep keeps a stream for a while.
func Keep(stream io.ReadCloser, limit time.Duration) *Kept {
	k := &Kept{}
	k.stream.Store(&stream)
	k.timer = time.AfterFunc(limit, func() {
		if left := k.stream.Swap(nil); left != nil {
			_ = (*left).Close()
		}
	})
	return k
}

// Take returns the stream, or nil if it has been taken or closed.
func (k *Kept) Take() io.ReadCloser {
	if k == nil {
		return nil
	}
	k.timer.Stop()
	if stream := k.stream.Swap(nil); stream != nil {
		return *stream
	}
	return nil
}
