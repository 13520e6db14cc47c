package source_test

import (
	"bytes"
	"context"
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"gofetch/internal/source"
	"gofetch/internal/source/cost"
)

// distantFile takes a round trip of 4 ms for each 128 KiB, one after another.
type distantFile struct {
	source.Backend
	source.Reader
	content []byte
	meter   cost.Meter
}

func (d *distantFile) Open(context.Context, *source.File) (source.Reader, error) { return d, nil }

func (d *distantFile) Range(_ context.Context, offset, length int64) (io.ReadCloser, error) {
	return io.NopCloser(distantRange{bytes.NewReader(d.content[offset : offset+length])}), nil
}

func (d *distantFile) Meter(context.Context, *source.File) (*cost.Meter, string) { return &d.meter, "" }
func (*distantFile) LookedUp(context.Context, *source.File, time.Duration)       {}
func (*distantFile) Brought(string, int64)                                       {}

type distantRange struct{ io.Reader }

func (r distantRange) Read(data []byte) (int, error) {
	time.Sleep(time.Duration((len(data)-1)>>17+1) * 4 * time.Millisecond)
	return r.Reader.Read(data)
}

func TestCopyingALargeFileShowsWhatASmallReadCosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stripe, stripes = 512 << 10, 200
		distant := &distantFile{content: bytes.Repeat([]byte("0123456"), stripe)}
		var file source.File
		file.Stat.Size = int64(len(distant.content))
		for range stripes {
			reader, _ := source.Timed(distant, distant).Open(t.Context(), &file)
			stream, _ := reader.Range(t.Context(), 0, stripe)
			got := make([]byte, stripe)
			if _, err := io.ReadFull(stream, got); err != nil || !bytes.Equal(got, distant.content[:stripe]) {
				t.Fatalf("other bytes were read: %v", err)
			}
		}
		costs := distant.meter.Costs(false)
		if small, large := costs.Read(4096), costs.Read(stripe); math.Abs(small-0.004) > 0.0004 || math.Abs(large-0.016) > 0.0016 {
			t.Errorf("a page is priced at %g s, and a stripe at %g s", small, large)
		}
	})
}
