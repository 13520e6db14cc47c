package cli

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"gofetch/internal/diagnose/report"
	"gofetch/internal/protocol"
	"gofetch/internal/stats"
)

// statsCommand serves gofetch.stats().
func statsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "stats", Short: "Print the numbers of the summary so far, for the job that runs this", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			board, err := protocol.Attach(os.Getenv(protocol.BoardVariable))
			if err != nil {
				return err
			}
			status := stats.Read(board)
			return printJSON(cmd.OutOrStdout(), report.Summarize(status, 0, time.Since(status.Started).Seconds()).Numbers())
		},
	}
}
