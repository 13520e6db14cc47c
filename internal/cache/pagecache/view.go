package pagecache

import (
	"iter"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// View shows which pages of a file are in memory, and never reads any. It keeps the file open until it is closed.
// It is safe for concurrent use.
type View struct {
	start        unsafe.Pointer
	size, mapped int64
}

// NewView returns nil if the kernel does not tell, as for a file that the caller neither owns nor may write.
func NewView(fd int, size int64) *View {
	const beyond = 4 << 20 // further past the end than any huge page reaches
	v := &View{size: size, mapped: size + beyond}
	var err error
	if v.start, err = unix.MmapPtr(fd, 0, nil, uintptr(v.mapped), unix.PROT_READ, unix.MAP_PRIVATE); err != nil {
		return nil
	}
	// Where mincore does not tell, it says yes to every page, even to one that the file does not have.
	if pages, ok := v.residentPages(v.mapped-1, 1); !ok || pages > 0 {
		v.Close()
		return nil
	}
	return v
}

// Resident returns how many bytes of a range are in memory, to within a page.
func (v *View) Resident(offset, length int64) int64 {
	if length = min(length, v.size-offset); length <= 0 {
		return 0
	}
	page := int64(os.Getpagesize())
	resident, _ := v.residentPages(offset, length) // a failure counts as none
	missing := (offset+length-1)/page - offset/page + 1 - resident
	return max(length-missing*page, 0)
}

// ResidentPieces yields the offset of each piece of this size that has a page in memory.
func (v *View) ResidentPieces(size int64) iter.Seq[int64] {
	const window = 64 << 20
	return func(yield func(int64) bool) {
		page, last := int64(os.Getpagesize()), int64(-1)
		for from := int64(0); from < v.size; from += window {
			states, _ := v.states(from, min(window, v.size-from)) // a failure counts as none
			for i, state := range states {
				if at := (from + int64(i)*page) / size * size; state&1 != 0 && at != last {
					if last = at; !yield(at) {
						return
					}
				}
			}
		}
	}
}

func (v *View) residentPages(offset, length int64) (count int64, ok bool) {
	states, ok := v.states(offset, length)
	for _, state := range states {
		count += int64(state & 1)
	}
	return count, ok
}

func (v *View) states(offset, length int64) (states []byte, ok bool) {
	page := int64(os.Getpagesize())
	first, last := offset/page, (offset+length-1)/page
	states = make([]byte, last-first+1)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(v.start)+uintptr(first*page), uintptr(int64(len(states))*page), uintptr(unsafe.Pointer(&states[0])))
	return states, errno == 0
}

// Close ends the View, which must not be used again.
func (v *View) Close() { _ = unix.MunmapPtr(v.start, uintptr(v.mapped)) }
