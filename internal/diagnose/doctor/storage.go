package doctor

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"gofetch/internal/cache/pagecache"
	"gofetch/internal/diagnose/probe"
	"gofetch/internal/source"
)

// Readers is how many read at once to find the bandwidth, as an engine starts out.
const Readers = 64

// Storage is how the mount behaves. Rates are bytes a second.
type Storage struct {
	// LatencySeconds is the median time to find a file, open it and read its first page.
	LatencySeconds float64 `json:"latency_seconds"`
	// WarmSeconds is the same for a file that has just been read.
	WarmSeconds   float64 `json:"warm_latency_seconds"`
	SerialRate    int64   `json:"serial_rate"`
	ParallelRate  int64   `json:"parallel_rate"`
	ReadsInSecond int64   `json:"parallel_reads_per_second"`
	KeepsPages    *bool   `json:"keeps_pages"`
	Problem       string  `json:"problem"` // why it could not be measured, or empty
}

func measure(ctx context.Context, d Dataset) (s Storage) {
	if len(d.files) == 0 {
		return Storage{Problem: "there is no file to read"}
	}
	var cold []probe.File
	for _, path := range d.cold {
		cold = append(cold, probe.File{Path: path})
	}
	if cold == nil {
		cold = d.files[:min(len(d.files), coldSize)]
	}
	times, err := probe.Latencies(ctx, cold)
	if err != nil {
		return Storage{Problem: err.Error()}
	}
	s.LatencySeconds = times[len(times)/2].Seconds()

	// Each measure gets other files where there are enough, since the server may have a cache too.
	few, rest := d.files, d.files
	if len(d.files) > 2*Readers {
		few, rest = d.files[:16], d.files[16:]
	}
	if alone, err := probe.Read(ctx, few, 1, 16); err == nil {
		s.SerialRate = int64(float64(alone.Bytes) / alone.Took.Seconds())
	}
	if together, err := probe.Read(ctx, rest, Readers, sampleSize); err == nil {
		s.ParallelRate = int64(float64(together.Bytes) / together.Took.Seconds())
		s.ReadsInSecond = int64(float64(together.Reads) / together.Took.Seconds())
	}
	s.WarmSeconds, s.KeepsPages = rereading(d.files[0].Path)
	return s
}

// rereading reads one page several times over. A busy machine can fake a loss of it, so two tries in five decide.
func rereading(path string) (seconds float64, keepsPages *bool) {
	quickest, survived := time.Hour, 0
	for range 5 {
		began := time.Now()
		fd, err := source.Open(path)
		if err != nil {
			return 0, nil
		}
		err = pagecache.Load(fd, 0, 1, false)
		if _ = unix.Close(fd); err != nil {
			return 0, nil
		}
		if quickest = min(quickest, time.Since(began)); pagecache.SurvivesOpen(path) {
			survived++
		}
	}
	return quickest.Seconds(), new(survived >= 2)
}
