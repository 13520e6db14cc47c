package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gofetch/internal/config"
)

// usageStatus is what argparse, click and most other programs exit with when they refuse their arguments.
const usageStatus = 2

var (
	unit = regexp.MustCompile(`(?i)^([kmgt]i?b?(/s)?|b|%|m?s|min|[hd])$`)
	// distinctive matches the flags of `gofetch run` that a job is unlikely to have too.
	distinctive = regexp.MustCompile(`^(observe|revalidate|(cache|memory|decoded)-size|max-.*|(prepared|device|metrics|shared|traces)-.*)$`)
)

// checkCommand refuses what would run another program than the user meant. The "--" may be left
// out, so the first word that is no flag would be taken for the command.
func checkCommand(cmd *cobra.Command, command []string) error {
	if len(command) == 0 {
		return errors.New("no command was given; try `gofetch run -- python train.py`")
	}
	if cmd.ArgsLenAtDash() == 0 {
		return nil
	}
	word, dash := command[0], slices.Index(command, "--")
	isSwitchValue := (dash > 0 || len(command) > 1 && cmd.Flags().NFlag() > 0) && new(config.Switch).Set(word) == nil
	switch {
	case isSwitchValue:
		return fmt.Errorf("stray word %q before the command; a switch takes no value, or one after =, as in --observe or --observe=false", word)
	case dash < 0:
		return nil
	case unit.MatchString(word):
		return fmt.Errorf("stray word %q before --; write a number and its unit with no space, as in 10%s", word, word)
	case assignment.MatchString(word):
		return fmt.Errorf("stray word %q before --; variables go before `gofetch run`", word)
	}
	if expanded := expandedExclude(cmd, command[:1]); expanded != nil {
		return fmt.Errorf("stray word %q before --; %s", word, expanded[0])
	}
	if !isCommandWithDash(cmd, command[:dash]) {
		return fmt.Errorf("stray word %q before --; only flags go there, each with one value, and a pattern or a value with spaces needs quotes", word)
	}
	return nil
}

// isCommandWithDash reports whether the words before a "--" are the start of a command that has one
// of its own, as in `gofetch run python train.py -- --fast`. A lone word after flags is not.
func isCommandWithDash(cmd *cobra.Command, words []string) bool {
	if !isProgram(words[0]) {
		return false
	}
	if len(words) == 1 {
		return cmd.Flags().NFlag() == 0
	}
	flag, _ := flagIn(cmd, words[1])
	return flag == nil
}

// misplacedFlags returns warnings about GoFetch's flags among the job's arguments: those that are
// surely misplaced, and those that the job may have too.
func misplacedFlags(cmd *cobra.Command, command []string) (surely, maybe []string) {
	if slices.ContainsFunc(command, func(word string) bool { return filepath.Base(word) == "gofetch" }) {
		return nil, nil
	}
	trial := runCommand()
	for i, word := range command {
		flag, hasValue := flagIn(trial, word)
		if i == 0 || flag == nil || flag.Hidden || !strings.HasPrefix(word, "--") || cmd.Flags().Changed(flag.Name) {
			continue
		}
		_, value, _ := strings.Cut(word, "=")
		if !hasValue {
			if value = flag.NoOptDefVal; value == "" && i+1 < len(command) {
				value = command[i+1]
			}
		}
		warning := fmt.Sprintf("--%s comes after the command, so it goes to the job; if it is meant for GoFetch, put it before the -- and the command", flag.Name)
		if distinctive.MatchString(flag.Name) && flag.Value.Set(value) == nil {
			surely = append(surely, warning)
		} else {
			maybe = append(maybe, warning)
		}
	}
	return surely, maybe
}
