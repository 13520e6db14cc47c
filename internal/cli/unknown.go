package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gofetch/internal/config"
)

// synonyms lists, for some of GoFetch's commands, what other programs call them.
var synonyms = map[string][]string{
	"run":    {"exec", "start", "launch"},
	"warm":   {"fetch", "prefetch", "pull", "preload", "pin"},
	"status": {"ps"},
	"ls":     {"list", "show", "info", "size", "stats", "status", "du", "dir"},
	"clear":  {"clean", "prune", "purge", "rm", "remove", "delete", "evict", "flush", "reset", "gc"},
	"verify": {"check", "fsck", "repair"},
}

// refuseUnknownCommands makes each group of commands print its help when given nothing, and fail on any other word.
func refuseUnknownCommands(group *cobra.Command) {
	if !group.HasSubCommands() {
		explainArguments(group)
		return
	}
	group.Flags().SetInterspersed(false) // what follows an unknown word is not the group's
	group.DisableFlagsInUseLine = true
	group.Args = func(cmd *cobra.Command, words []string) error {
		if len(words) == 0 {
			return nil
		}
		return unknownCommand(cmd, words)
	}
	group.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	for _, sub := range group.Commands() {
		refuseUnknownCommands(sub)
	}
}

// explainArguments replaces cobra's words for a wrong number of arguments.
func explainArguments(cmd *cobra.Command) {
	check := cmd.Args
	if check == nil {
		return
	}
	cmd.Args = func(cmd *cobra.Command, words []string) error {
		err := check(cmd, words)
		for n := range words {
			if err != nil && check(cmd, words[:n]) == nil && check(cmd, words[:n+1]) != nil {
				return fmt.Errorf("stray word %q; the usage is `%s`, and a pattern or a value with spaces needs quotes", words[n], cmd.UseLine())
			}
		}
		return err
	}
}

func unknownCommand(group *cobra.Command, words []string) error {
	if !group.HasParent() && group.ArgsLenAtDash() == 0 {
		return fmt.Errorf("`run` is missing; try %s", runLine(corrected(words)))
	}
	problem := fmt.Sprintf("unknown command %q for %q", words[0], group.CommandPath())
	isJob := !slices.Equal(corrected(words), words) || strings.ContainsAny(words[0], "/=") || isProgram(words[0]) && len(words) > 1
	meant := nearestCommand(group, words[0])
	switch {
	case words[0] == "version":
		return fmt.Errorf("%s; did you mean `gofetch --version`?", problem)
	case meant != nil && (!isJob || isCalled(meant, words[0])):
		return fmt.Errorf("%s; did you mean `%s`?", problem, meant.CommandPath())
	case isJob || isProgram(words[0]):
		return fmt.Errorf("%s; to run a job, try %s", problem, runLine(corrected(words)))
	}
	return fmt.Errorf("%s; `%s --help` lists the commands", problem, group.CommandPath())
}

// nearestCommand looks among a group's commands, then among theirs, and then among the program's.
func nearestCommand(group *cobra.Command, word string) *cobra.Command {
	var names []string
	for _, sub := range group.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	all := slices.Concat(group.Commands(), commandsBelow(group.Root()))
	if at := slices.IndexFunc(all, func(c *cobra.Command) bool { return isCalled(c, word) }); at >= 0 {
		return all[at]
	}
	if name := config.Nearest(word, names); name != "" {
		return all[slices.IndexFunc(all, func(c *cobra.Command) bool { return c.Name() == name })]
	}
	return nil
}

func isCalled(cmd *cobra.Command, word string) bool {
	return !cmd.Hidden && (cmd.Name() == word || slices.Contains(synonyms[cmd.Name()], word))
}

// commandsBelow leaves out the shells of `completion`, whose names are those of programs.
func commandsBelow(group *cobra.Command) (all []*cobra.Command) {
	for _, sub := range group.Commands() {
		if all = append(all, sub); sub.Name() != "completion" {
			all = append(all, commandsBelow(sub)...)
		}
	}
	return all
}

// explainFlagError adds the next step to an error in the flags.
func explainFlagError(cmd *cobra.Command, err error) error {
	help := fmt.Sprintf("see `%s --help`", cmd.CommandPath())
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return fmt.Errorf("%w; %s", err, help)
	}
	name, _, _ := strings.Cut(unknown.GetSpecifiedName(), "=")
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		name, _, _ = strings.Cut(letters, "=")
	}
	switch meant := config.Nearest(name, flagNames(cmd)); {
	case !cmd.HasParent() && runCommand().Flags().Lookup(name) != nil:
		return fmt.Errorf("%w; it goes after `run`, as in `gofetch run --%s ... -- python train.py`", err, name)
	case meant != "":
		return fmt.Errorf("%w; did you mean --%s?", err, meant)
	case cmd.Name() == "run" && isProgram(name):
		return fmt.Errorf("%w; if that is the command, write `-- %s`, with a space", err, name)
	case cmd.Name() == "run":
		return fmt.Errorf("%w; the job's own flags go after its command, and for GoFetch's %s", err, help)
	}
	return fmt.Errorf("%w; %s", err, help)
}

func flagNames(cmd *cobra.Command) (names []string) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	return names
}
