package source

import (
	"errors"
	"os"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"gofetch/internal/protocol"
)

// refuseStatx makes the kernel answer statx with an error, on this thread and for good.
func refuseStatx(answer unix.Errno) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_STATX, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(answer)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

func TestFilesAreCheckedWhereStatxIsRefused(t *testing.T) {
	path, always := t.TempDir()+"/file", func(Place) bool { return true }
	if err := os.WriteFile(path, []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	want, err := new(Places).stat(path, always)
	if err != nil {
		t.Fatal(err)
	}
	for _, answer := range []unix.Errno{unix.EOPNOTSUPP, unix.ENOSYS, unix.EPERM} {
		t.Run(unix.ErrnoName(answer), func(t *testing.T) {
			runtime.LockOSThread() // the thread ends with this test, and the filter with it
			if err := refuseStatx(answer); err != nil {
				t.Skip("no seccomp here:", err)
			}
			if err := unix.Statx(unix.AT_FDCWD, path, 0, 0, &unix.Statx_t{}); !errors.Is(err, answer) {
				t.Fatal("the filter does not work:", err)
			}
			if got, err := new(Places).stat(path, always); err != nil || got.Stat != want.Stat || got.Name != want.Name {
				t.Errorf("got %+v, %v; want %+v", got, err, want)
			}
			reader, err := new(Mounts).Open(t.Context(), &want)
			if err != nil {
				t.Fatal(err)
			}
			if err := reader.Finish(); err != nil {
				t.Errorf("the check at the end of a copy gave %v", err)
			}
			if _, err := new(Places).stat(path+"-missing", always); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("a missing file gave %v", err)
			}
		})
	}
}

// The number is the one that caches written before origins were known hold for this file.
func TestAnUntaggedVersionIsOfferedOnlyForAFileWithItsOwnStamps(t *testing.T) {
	f := File{Stat: protocol.Stat{Inode: 7, Size: 100, Modified: 1e18, Changed: 1e18 + 5, Mode: 0o100644}}
	if tagged, untagged := f.versions(); untagged != 0xa266176e27200a91 || tagged == untagged {
		t.Errorf("tagged %#x, untagged %#x", tagged, untagged)
	}
	f.Stat.Changed = f.Stat.Modified
	if _, untagged := f.versions(); untagged != 0 {
		t.Errorf("a file with whole seconds may be an image's, yet has the untagged version %#x", untagged)
	}
}
