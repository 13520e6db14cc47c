package cli

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"gofetch/internal/config"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
	"gofetch/internal/stats"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "List your running engines",
		Example: "  gofetch status\n  gofetch status --json --cache-dir /nvme/cache",
		Args:    cobra.NoArgs,
	}
	settings := config.Flags(cmd.Flags(), "cache-dir")
	cmd.Flags().Lookup("cache-dir").Usage = "list only the engines that use this cache directory"
	asJSON := cmd.Flags().Bool("json", false, "print an array with an object for each engine")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		chosen, err := settings()
		if err != nil {
			return err
		}
		engines, err := runningEngines(chosen.CacheDir)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), engines)
		}
		if len(engines) == 0 {
			cmd.PrintErrln("gofetch: no engine is running")
			return nil
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ENGINE\tJOB\tSTATE\tOPENS\tLOCAL\tFETCHED\tIN FLIGHT\tCACHE\tCOMMAND")
		for _, s := range engines {
			fmt.Fprintf(table, "%d\t%d\t%s\t%d\t%s\t%s\t%d\t%s of %s\t%s\n", s.PID, s.JobPID, s.State, s.Opens, report.Percent(s.HitRate),
				report.Bytes(s.BytesFetched+s.BytesWarmed), s.InFlight, report.Bytes(s.CacheBytes), report.Bytes(s.CacheBudget), escape.Text(s.Command))
		}
		return table.Flush()
	}
	return cmd
}

// runningEngines lists those that use a cache directory, or all if it is empty.
func runningEngines(cacheDir string) ([]stats.Status, error) {
	engines, err := stats.Running()
	return slices.DeleteFunc(engines, func(s stats.Status) bool { return cacheDir != "" && !sameFile(s.CacheDir, cacheDir) }), err
}

func sameFile(a, b string) bool {
	one, errOne := os.Stat(a)
	other, errOther := os.Stat(b)
	return a == b || errOne == nil && errOther == nil && os.SameFile(one, other)
}
