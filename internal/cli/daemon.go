package cli

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"gofetch/internal/config"
	"gofetch/internal/escape"
	"gofetch/internal/supervisor"
)

func daemonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "daemon",
		Short: "Run an engine on its own, for sidecars and notebooks",
		Long: `Run an engine on its own, for sidecars and notebooks.

Jobs of the same user join it with "gofetch run --daemon SOCKET" or gofetch.enable(daemon=SOCKET).
They must see the socket, the cache directory and the data at the same paths as the daemon does.`,
		Example: `  gofetch daemon --socket /run/gofetch/daemon.sock --cache-dir /cache &
  gofetch run --daemon /run/gofetch/daemon.sock -- python train.py
  gofetch daemon --socket /run/gofetch/daemon.sock --check`,
		Args: cobra.NoArgs,
	}
	settings := checkedSettings(cmd)
	var socket config.Path
	cmd.Flags().Var(&socket, "socket", "where to listen (default: daemon.sock in a private folder under $XDG_RUNTIME_DIR or /tmp)")
	asJSON := cmd.Flags().Bool("json", false, "print where it can be reached as JSON, once it is ready")
	check := cmd.Flags().Bool("check", false, "start nothing, and exit with 0 if a daemon is answering at the socket")
	owner := cmd.Flags().Int("for-process", 0, "serve only this process and its children, and end with it")
	_ = cmd.Flags().MarkHidden("for-process") // gofetch.enable() passes it

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := config.FromEnvironment(cmd.Flags(), "socket"); err != nil {
			return err
		}
		if *check {
			return supervisor.CheckDaemon(cmp.Or(string(socket), supervisor.DefaultSocket()))
		}
		chosen, err := settings()
		if err != nil {
			return err
		}
		daemon := supervisor.Daemon{Socket: string(socket), Owner: *owner}
		if *owner != 0 {
			daemon.Socket = ""
		} else if socket == "" {
			daemon.Socket = supervisor.DefaultSocket()
		}
		record, stop, err := recordDaemon(chosen.Metrics)
		if err != nil {
			return err
		}
		defer stop()
		daemon.Ready = func(board string) {
			record(board)
			if *asJSON {
				ready := map[string]any{"socket": daemon.Socket, "board": board, "environment": append([]string{}, chosen.JobEnvironment()...)}
				_ = printJSON(os.Stdout, ready) // a reader may have left
			} else {
				fmt.Fprintln(os.Stderr, "gofetch: the daemon is listening on", escape.Text(daemon.Socket))
			}
			if *owner != 0 {
				_, _ = os.Stdout.Close(), os.Stderr.Close() // its starter reads both to their end
			}
		}
		return daemon.Serve(chosen)
	}
	return cmd
}
