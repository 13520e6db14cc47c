package cli

import (
	"fmt"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
	"gofetch/internal/profile"
)

func listProfiles(v visit) ([]profile.Listing, error) {
	all := profile.All(v.store.Root())
	if v.asJSON {
		return all, nil
	}
	table := tabwriter.NewWriter(v.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STEPS\tSIZE\tLAST USE\tCOMMAND")
	for _, p := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", humanize.Comma(int64(p.Steps)), report.Bytes(p.Bytes), humanize.Time(p.LastUsed), escape.Text(p.Command))
	}
	return all, table.Flush()
}
