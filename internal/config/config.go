// Package config holds the settings, and finds each in a flag, a GOFETCH_* variable, the config
// file or its default, in that order.
package config

import (
	"slices"
	"time"

	"github.com/spf13/pflag"
)

// Auto is a size that GoFetch works out from the machine.
const Auto Size = -1

// Settings are all that a user can set for an engine.
type Settings struct {
	CacheDir     string
	CacheSize    Size
	MemorySize   Size
	Revalidate   Duration
	Exclude      Globs
	Data         DataPaths
	MaxInflight  Count
	MaxBandwidth Rate
	S3Mounts     S3Mounts
	S3Endpoint   Endpoint
	S3Region     Region

	// CacheShare and MemoryShare are sizes that were given as percentages, from 0 to 1. The size is
	// then Auto, until the command line has measured the machine.
	CacheShare, MemoryShare float64

	Learning Learning
	Decoding Decoding
	Sharing  Sharing
	Metrics  Metrics
}

// Defaults returns the settings of a user who sets nothing.
func Defaults() Settings {
	return Settings{
		CacheSize: Auto, MemorySize: Auto, Revalidate: Duration(time.Minute), MaxInflight: 256,
		Learning: defaultLearning(), Decoding: defaultDecoding(), Sharing: defaultSharing(), Metrics: defaultMetrics(),
	}
}

// JobEnvironment returns the variables that carry settings to the hooks inside a job.
func (s *Settings) JobEnvironment() []string { return s.Decoding.environment() }

// setting is one row of the table from which flags, variables and file keys are all made.
type setting struct {
	flag, key string
	value     pflag.Value
	usage     string
}

func (s *Settings) table() []setting {
	return slices.Concat([]setting{
		{"cache-dir", "cache.dir", (*Path)(&s.CacheDir), "folder for local copies (default: one on a local disk)"},
		{"cache-size", "cache.size", sizeOrShare{&s.CacheSize, &s.CacheShare}, "most disk space for copies, such as 50GB, or 80% of what is free; 0 turns copying off, auto takes half"},
		{"memory-size", "cache.memory_size", sizeOrShare{&s.MemorySize, &s.MemoryShare}, "most data to keep in the page cache, such as 8GB, or 50% of what the job's limit leaves; auto takes all of that"},
		{"revalidate", "cache.revalidate", &s.Revalidate, "how long a copy is trusted before its source is checked again"},
		{"exclude", "cache.exclude", &s.Exclude, "leave alone the files that match this pattern, such as '*.json' or '/data/live/**'; can be repeated"},
		{"data", "cache.data", &s.Data, "this folder or file is data that nobody writes during the run; can be repeated"},
		{"max-inflight", "source.max_inflight", &s.MaxInflight, "most requests to each mount or bucket at once"},
		{"max-bandwidth", "source.max_bandwidth", &s.MaxBandwidth, "most bytes a second from the source, such as 200MB (default: no limit)"},
		{"s3-mount", "s3.mounts", &s.S3Mounts, "fetch a mounted folder's files straight from its bucket, such as /mnt/data=s3://bucket/prefix; can be repeated"},
		{"s3-endpoint", "s3.endpoint", &s.S3Endpoint, "URL of an object store other than Amazon's (default: AWS_ENDPOINT_URL, or the AWS profile's)"},
		{"s3-region", "s3.region", &s.S3Region, "region of the buckets (default: AWS_REGION, or the AWS profile's)"},
	}, s.Learning.table(), s.Decoding.table(), s.Sharing.table(), s.Metrics.table())
}
