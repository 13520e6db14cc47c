package slowfs

import (
	"context"
	"sync"
	"syscall"
)

// FaultKind is what goes wrong with a read.
type FaultKind string

// The kinds of fault.
const (
	Healthy FaultKind = ""
	EIO     FaultKind = "eio"
	Hang    FaultKind = "hang"
)

// Fault makes reads fail, or hang until the next SetFault.
//
// Set a hang for one process before that process opens its files. They then bypass the page cache, where a
// hanging read would hold pages that every other reader of the file must wait for.
type Fault struct {
	Kind FaultKind `json:"kind"`
	// Process limits the fault to files opened by processes of this name. Empty means all.
	Process string `json:"process"`
}

// SetFault replaces the fault in force. The zero Fault heals the mount.
func (f *FS) SetFault(fault Fault) {
	f.faults.mu.Lock()
	defer f.faults.mu.Unlock()
	if f.faults.replaced != nil {
		close(f.faults.replaced)
	}
	f.faults.fault, f.faults.replaced = fault, make(chan struct{})
}

type faults struct {
	mu       sync.Mutex
	fault    Fault
	replaced chan struct{}
}

func (f *faults) current() (Fault, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.fault, f.replaced
}

// hangsAlone reports whether this process's reads hang while others' go on.
func (f *faults) hangsAlone(process string) bool {
	fault, _ := f.current()
	return fault == Fault{Kind: Hang, Process: process}
}

// strike applies the fault to one read. A hang yields to signals, or its victim could not be killed.
func (f *faults) strike(ctx context.Context, process string) syscall.Errno {
	for {
		fault, replaced := f.current()
		if fault.Kind == Healthy || (fault.Process != "" && fault.Process != process) {
			return 0
		}
		if fault.Kind == EIO {
			return syscall.EIO
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return syscall.EINTR
		}
	}
}
