package config

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
)

// Decoding holds the settings for decoded samples and the device.
type Decoding struct {
	// Size is the decoded samples' part of the cache, or Auto for what the pipeline model chooses.
	Size           Size
	Prepared       Switch
	Reuses         Reuses
	DevicePrefetch Switch
}

func defaultDecoding() Decoding { return Decoding{Size: Auto} }

func (d *Decoding) table() []setting {
	return []setting{
		{"decoded-size", "cache.decoded_size", &d.Size, "part of --cache-size for decoded images; 0 keeps none, auto keeps them when that makes the job faster"},
		{"prepared-cache", "cache.prepared", &d.Prepared, "keep fully transformed samples for this run, where making them draws no random numbers"},
		{"prepared-reuses", "cache.prepared_reuses", &d.Reuses, "also reuse randomly augmented samples up to this many times; THIS CHANGES TRAINING"},
		{"device-prefetch", "device.prefetch", &d.DevicePrefetch, "have every DataLoader deliver its batches on the GPU, copied ahead of the loop"},
	}
}

// Warning is what a user must be told before the job starts, if anything.
func (d *Decoding) Warning() string {
	if d.Reuses == 0 {
		return ""
	}
	return fmt.Sprintf("--prepared-reuses changes training: the model sees the same augmentation of a sample up to %d times", d.Reuses+1)
}

// environment is read by python/gofetch/_runtime/startup.py. The run's name keeps its prepared samples to itself.
func (d *Decoding) environment() []string {
	var entries []string
	if d.Prepared || d.Reuses > 0 {
		entries = append(entries, fmt.Sprintf("GOFETCH_JOB_PREPARED=%d:%s", d.Reuses, rand.Text()))
	}
	if d.DevicePrefetch {
		entries = append(entries, "GOFETCH_JOB_DEVICE=1")
	}
	return entries
}

// Reuses is how many more times a sample is used after it was made.
type Reuses int

const reuseLimit = 1_000_000

// Set reads a whole number from 0 to a million.
func (r *Reuses) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 0 || n > reuseLimit {
		return fmt.Errorf("%q is not a whole number from 0 to %d", text, reuseLimit)
	}
	*r = Reuses(n)
	return nil
}

func (r *Reuses) String() string { return strconv.Itoa(int(*r)) }

// Type names the value in help texts.
func (*Reuses) Type() string { return "count" }
