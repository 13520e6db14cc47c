// Package config holds the settings, and finds each in a flag, a GOFETCH_* variable, the config
// file or its default, in that order.
package config

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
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
	MaxInflight  Count
	MaxBandwidth Rate
	S3Mounts     S3Mounts
	S3Endpoint   Endpoint
	S3Region     Region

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
		{"cache-size", "cache.size", &s.CacheSize, "most disk space for copies, such as 50GB; 0 turns copying off, auto takes half of what is free"},
		{"memory-size", "cache.memory_size", &s.MemorySize, "most data to keep in the page cache; auto takes what the job's limit leaves"},
		{"revalidate", "cache.revalidate", &s.Revalidate, "how long a copy is trusted before its source is checked again"},
		{"exclude", "cache.exclude", &s.Exclude, "leave alone the files that match this pattern, such as '*.json' or '/data/live/**'; can be repeated"},
		{"max-inflight", "source.max_inflight", &s.MaxInflight, "most requests to the source at once"},
		{"max-bandwidth", "source.max_bandwidth", &s.MaxBandwidth, "most bytes a second from the source, such as 200MB (default: no limit)"},
		{"s3-mount", "s3.mounts", &s.S3Mounts, "fetch a mounted folder's files straight from its bucket, such as /mnt/data=s3://bucket/prefix; can be repeated"},
		{"s3-endpoint", "s3.endpoint", &s.S3Endpoint, "URL of an object store other than Amazon's (default: AWS_ENDPOINT_URL, or the AWS profile's)"},
		{"s3-region", "s3.region", &s.S3Region, "region of the buckets (default: AWS_REGION, or the AWS profile's)"},
	}, s.Learning.table(), s.Decoding.table(), s.Sharing.table(), s.Metrics.table())
}

// Flags adds the named settings to a command's flags, or all if none is named, and --config.
// The function that it returns gives the settings once the flags have been parsed.
func Flags(flags *pflag.FlagSet, names ...string) func() (Settings, error) {
	s := Defaults()
	file := flags.String("config", "", "YAML `file` of settings (or GOFETCH_CONFIG)")
	wanted := " " + strings.Join(names, " ") + " "
	var refused error
	for _, row := range s.table() {
		if len(names) == 0 || strings.Contains(wanted, " "+row.flag+" ") {
			if _, mayHoldSecret := row.value.(address); mayHoldSecret {
				row.value = unquoted{row.value, row.flag, &refused}
			}
			if flag := flags.VarPF(row.value, row.flag, "", row.usage); row.value.Type() == "bool" {
				flag.NoOptDefVal = "true"
			}
		}
	}
	return func() (Settings, error) {
		if !flags.Changed("config") {
			*file = os.Getenv("GOFETCH_CONFIG")
		}
		err := cmp.Or(refused, s.complete(flags, *file))
		return s, err
	}
}

// unquoted keeps a flag's error for later, because pflag's own message would repeat the value.
type unquoted struct {
	pflag.Value
	flag    string
	refused *error
}

func (u unquoted) Set(text string) error {
	if err := u.Value.Set(text); err != nil {
		*u.refused = fmt.Errorf("--%s: %w", u.flag, err)
	}
	return nil
}

// complete fills in what no flag has set.
func (s *Settings) complete(flags *pflag.FlagSet, file string) error {
	inFile, err := readFile(file)
	if err != nil {
		return err
	}
	for _, row := range s.table() {
		variable := variableFor(row.flag)
		texts, origin := inFile[row.key], file
		if flags.Changed(row.flag) {
			continue
		}
		if text := os.Getenv(variable); text != "" {
			texts, origin = []string{text}, variable
			if _, many := row.value.(list); many {
				texts = strings.FieldsFunc(text, func(r rune) bool { return r == ';' })
			}
		}
		for _, text := range texts {
			if err := row.value.Set(text); err != nil {
				return fmt.Errorf("%s: %w", origin, err)
			}
		}
	}
	return nil
}

func variableFor(flag string) string {
	return "GOFETCH_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// FromEnvironment sets a command's own flags from their variables, where the command line has not.
func FromEnvironment(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if text := os.Getenv(variableFor(name)); text != "" && !flags.Changed(name) {
			if err := flags.Lookup(name).Value.Set(text); err != nil {
				return fmt.Errorf("%s: %w", variableFor(name), err)
			}
		}
	}
	return nil
}
