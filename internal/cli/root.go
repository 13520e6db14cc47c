// Package cli is the gofetch command line: one file a command, flags in, text out.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"gofetch/internal/config"
	"gofetch/internal/escape"
	"gofetch/internal/logging"
)

// version is set at build time from the Python package's version.
var version = "devel"

// exitStatus ends the program with a status and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Main runs one command line and returns the status to exit with.
func Main(ctx context.Context, args []string) int {
	if err := logging.Start(); err != nil {
		fmt.Fprintln(os.Stderr, "gofetch: warning:", errorText(err))
	}
	err := execute(ctx, rootCommand(), args)
	var status exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	default:
		fmt.Fprintln(os.Stderr, "gofetch:", errorText(err))
		return 1
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gofetch",
		Short:         "Make an unchanged training job read slow storage at local speed",
		Example:       "  gofetch run -- python train.py",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(commands()...)
	root.InitDefaultCompletionCmd()
	refuseUnknownCommands(root)
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		if !cmd.Hidden {
			expandHome(cmd)
			warn(cmd, config.UnknownVariables(os.Environ(), flagNames(runCommand()))...)
		}
	}
	return root
}

func execute(ctx context.Context, root *cobra.Command, args []string) error {
	if cmd, words, err := root.Find(args); err == nil && !cmd.HasSubCommands() {
		if err := checkFlagValues(cmd, words); err != nil {
			return err
		}
	}
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}

// errorText hides the passwords in an error, and keeps its paths from acting on the terminal.
func errorText(err error) string { return config.HideSecrets(escape.Text(err.Error())) }

func warn(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrln("gofetch: warning:", config.HideSecrets(escape.Text(warning)))
	}
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
