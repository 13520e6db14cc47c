package protocol

import (
	"bytes"
	"runtime"
	"unsafe"
)

// AccountOf returns a process's account, or nil if it has none or another's has taken its place.
func (b *Board) AccountOf(pid int32) *Account {
	if a := &b.accounts[uint32(pid)%accounts]; pid > 0 && a.PID.Load() == pid {
		return a
	}
	return nil
}

// Consumption splits the text of a Consumed event. The path is empty if that is too short.
func (e *Event) Consumption() (c Consumption, path string) {
	fields := unsafe.Slice((*byte)(unsafe.Pointer(&c)), unsafe.Sizeof(c))
	return c, e.Text[copy(fields, e.Text):]
}

// SetReport keeps a text for Report, and reports whether it fits. Only one goroutine may call it at a time.
func (b *Board) SetReport(text []byte) bool {
	if len(text) >= len(b.report) {
		return false
	}
	odd := b.reportSequence.Load() | 1 // it is odd already if an engine died here
	b.reportSequence.Store(odd)
	b.report[copy(b.report[:], text)] = 0
	b.reportSequence.Store(odd + 1)
	return true
}

// Report returns the latest text that SetReport was given in full, or nil.
func (b *Board) Report() []byte {
	for range 1000 {
		before := b.reportSequence.Load()
		text, _, _ := bytes.Cut(b.report[:], []byte{0})
		if text = bytes.Clone(text); before%2 == 0 && b.reportSequence.Load() == before {
			return text
		}
		runtime.Gosched()
	}
	return nil
}
