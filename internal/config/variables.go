package config

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const variablePrefix = "GOFETCH_"

// otherVariables are those that a user may set, beside the flags of `gofetch run`.
var otherVariables = []string{"auto", "log", "log-level", "mirror", "out", "profile", "socket", "work-dir"}

var (
	ourVariable = regexp.MustCompile(`(?i)^GO_?FETCH_`)
	// notForUsers matches what GoFetch passes to its own processes, what its tests read, and what
	// Kubernetes sets for a service whose name starts with gofetch.
	notForUsers = regexp.MustCompile(`^GOFETCH_(BOARD$|ENGINE_|JOB_|TEST_|SEEDS$|UNDER_TEST$|KERNEL_ROOT$|(\w+_)?(SERVICE_(HOST|PORT)|PORT_\d))`)
)

func variableFor(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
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

// UnknownVariables returns a warning for each variable that looks like GoFetch's and is not.
// The flags are those of `gofetch run`. No value is repeated, since it may be a password.
func UnknownVariables(environment, flags []string) (warnings []string) {
	var known []string
	for _, name := range slices.Concat(flags, otherVariables) {
		known = append(known, variableFor(name)[len(variablePrefix):])
	}
	for _, entry := range environment {
		name, value, _ := strings.Cut(entry, "=")
		prefix := ourVariable.FindString(name)
		rest, serviceLink := name[len(prefix):], strings.HasPrefix(value, "tcp://") && strings.HasSuffix(name, "_PORT")
		if prefix == "" || value == "" || serviceLink || notForUsers.MatchString(name) || prefix == variablePrefix && slices.Contains(known, rest) {
			continue
		}
		next := "`gofetch run --help` lists the settings"
		if meant := Nearest(rest, known); meant != "" {
			next = "did you mean " + variablePrefix + meant + "?"
		}
		warnings = append(warnings, name+" is not one of GoFetch's variables, and is ignored; "+next)
	}
	return warnings
}
