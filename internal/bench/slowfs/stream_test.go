package slowfs_test

import (
	"bytes"
	"io"
	"os"
	"testing"
	"time"

	"gofetch/internal/bench/slowfs"
)

const (
	megabyte  = 1 << 20
	largeSize = 16 * megabyte
	inFlight  = 300_000
)

// streamingMount serves one large file, and returns a function that opens it.
func streamingMount(t *testing.T, delays slowfs.Delays) (*slowfs.FS, func() *os.File) {
	t.Helper()
	f, path := mount(t, slowfs.Options{Delays: delays, Forget: true, Streaming: &slowfs.Streaming{InFlight: inFlight}})
	must(t, os.WriteFile(path("large"), bytes.Repeat([]byte{7}, largeSize), 0o600))
	f.Reset()
	return f, func() *os.File {
		file, err := os.Open(path("large"))
		must(t, err)
		t.Cleanup(func() { file.Close() })
		return file
	}
}

func peek(t *testing.T, file *os.File, offset int64) {
	t.Helper()
	got := make([]byte, 1)
	if _, err := file.ReadAt(got, offset); err != nil || got[0] != 7 {
		t.Fatalf("at %d: %v, %v", offset, got, err)
	}
}

func TestAFileReadInOrderTakesOneStream(t *testing.T) {
	f, open := streamingMount(t, slowfs.Delays{})
	_, err := io.Copy(io.Discard, open())
	must(t, err)
	if c := f.Stats().Total; c.Streams != 1 || c.Bytes != largeSize || c.AbandonedBytes != 0 {
		t.Errorf("%+v", c)
	}
}

func TestAReadOutOfSequenceAbandonsTheStream(t *testing.T) {
	const delay = 50 * time.Millisecond
	f, open := streamingMount(t, slowfs.Delays{Read: delay})
	file, began := open(), time.Now()
	for _, offset := range []int64{8 * megabyte, 2 * megabyte, 12 * megabyte} {
		peek(t, file, offset)
	}
	if took := time.Since(began); took < 3*delay {
		t.Errorf("three requests took %v", took)
	}
	if c := f.Stats().Total; c.Streams != 3 || c.AbandonedBytes != 2*inFlight || c.Bytes <= c.AbandonedBytes {
		t.Errorf("%+v", c)
	}
}

func TestEachHandleHasItsOwnStream(t *testing.T) {
	f, open := streamingMount(t, slowfs.Delays{})
	const page = 4096
	lanes := []*os.File{open(), open()}
	for offset := int64(0); offset < megabyte; offset += page {
		for i, lane := range lanes {
			peek(t, lane, int64(i)*largeSize/2+offset)
		}
	}
	if c := f.Stats().Total; c.Streams != 2 || c.AbandonedBytes != 0 {
		t.Errorf("%+v", c)
	}
}

func TestClosingAbandonsTheStream(t *testing.T) {
	f, open := streamingMount(t, slowfs.Delays{})
	file := open()
	peek(t, file, 2*megabyte)
	must(t, file.Close())
	// The kernel reports a close after it has returned.
	for deadline := time.Now().Add(time.Minute); f.Stats().Total.AbandonedBytes != inFlight; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%+v", f.Stats().Total)
		}
	}
}
