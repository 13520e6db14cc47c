// Package cli is the gofetch command line: one file a command, flags in, text out.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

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
	root := &cobra.Command{
		Use:           "gofetch",
		Short:         "Make an unchanged training job read slow storage at local speed",
		Example:       "  gofetch run -- python train.py",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(commands()...)
	root.SetArgs(args)

	err := root.ExecuteContext(ctx)
	var status exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	default:
		fmt.Fprintln(os.Stderr, "gofetch:", config.HideSecrets(errorText(err)))
		return 1
	}
}

// errorText keeps the paths in an error from acting on the terminal. Cobra's own errors have several lines.
func errorText(err error) string {
	if before, suggestions, found := strings.Cut(err.Error(), "\n\nDid you mean this?"); found && strings.HasPrefix(before, "unknown command") {
		return escape.Text(before) + "; did you mean " + escape.Text(strings.Join(strings.Fields(suggestions), " or ")) + "?"
	}
	return escape.Text(err.Error())
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
