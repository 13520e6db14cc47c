package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"gofetch/internal/atomicfile"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
	"gofetch/internal/trace"
)

func traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace",
		Short: "Look at what recorded runs have read",
		Example: `  gofetch run --traces traces.db -- ./tool
  gofetch trace ls traces.db`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(traceListCommand(), traceExportCommand(), traceScoreCommand())
	return cmd
}

// traceFlags adds --traces and the other named settings. The function that it returns opens the
// database, which the command's one argument may name instead.
func traceFlags(cmd *cobra.Command, others ...string) func(args []string) (*trace.DB, *config.Learning, error) {
	settings := config.Flags(cmd.Flags(), append(others, "traces")...)
	cmd.Flags().Lookup("traces").Usage = "the SQLite file that \"gofetch run --traces\" has written"
	return func(args []string) (*trace.DB, *config.Learning, error) {
		chosen, err := settings()
		if err != nil {
			return nil, nil, err
		}
		if len(args) > 0 {
			chosen.Learning.Traces = args[0]
		}
		if chosen.Learning.Traces == "" {
			return nil, nil, fmt.Errorf("name the traces, as in `%s --traces traces.db`", cmd.CommandPath())
		}
		db, err := trace.OpenDB(cmd.Context(), chosen.Learning.Traces)
		return db, &chosen.Learning, err
	}
}

func traceListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [TRACES]",
		Short:   "List the recorded runs",
		Example: "  gofetch trace ls traces.db\n  gofetch trace ls --config config.yaml --json",
		Args:    cobra.MaximumNArgs(1),
	}
	open := traceFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the runs as JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		db, _, err := open(args)
		if err != nil {
			return err
		}
		defer db.Close()
		runs, err := db.Runs(cmd.Context())
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), runs)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "RUN\tSTARTED\tSECONDS\tOPENS\tFILES\tREAD\tHOST\tCOMMAND")
		for _, r := range runs {
			fmt.Fprintf(table, "%d\t%s\t%.1f\t%s\t%s\t%s\t%s\t%s\n", r.ID, r.Started.Format(time.DateTime), r.Seconds,
				humanize.Comma(r.Opens), humanize.Comma(r.Files), report.Bytes(r.Bytes), escape.Text(r.Host), escape.Text(r.Command))
		}
		return table.Flush()
	}
	return cmd
}

func traceExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [TRACES]",
		Short: "Write the accesses as CSV or JSON Lines",
		Example: `  gofetch trace export traces.db > accesses.csv
  gofetch trace export traces.db --run 3 --kind open --out opens.jsonl`,
		Args: cobra.MaximumNArgs(1),
	}
	flags, open := cmd.Flags(), traceFlags(cmd)
	var filter trace.Filter
	flags.Int64Var(&filter.Run, "run", 0, "only the run with this `number` (default: all)")
	flags.StringVar(&filter.Kind, "kind", "", "only accesses of this kind: open or read")
	format := flags.String("format", "", "csv or jsonl (default: by the name of --out, or csv)")
	asJSON := flags.Bool("json", false, "the same as --format jsonl")
	out := flags.StringP("out", "o", "", "write to this `file`, not to standard output")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *asJSON || *format == "" && slices.Contains([]string{".jsonl", ".ndjson", ".json"}, strings.ToLower(filepath.Ext(*out))) {
			*format = "jsonl"
		}
		exporter := map[string]func(io.Writer) trace.Exporter{"": trace.CSV, "csv": trace.CSV, "jsonl": trace.JSONLines}[strings.ToLower(*format)]
		if exporter == nil {
			return fmt.Errorf("--format takes csv or jsonl, not %q", *format)
		}
		if filter.Kind = strings.ToLower(filter.Kind); filter.Kind != "" && filter.Kind != trace.Open && filter.Kind != trace.Read {
			return fmt.Errorf("--kind takes open or read, not %q", filter.Kind)
		}
		db, settings, err := open(args)
		if err != nil {
			return err
		}
		defer db.Close()
		if filter.Run != 0 {
			if _, err := db.FindRun(cmd.Context(), filter.Run); err != nil {
				return err
			}
		}
		write := func(w io.Writer) error {
			buffered := bufio.NewWriterSize(w, 1<<16)
			rows := exporter(buffered)
			if err := db.Each(cmd.Context(), filter, rows.Write); err != nil {
				return err
			}
			return errors.Join(rows.Flush(), buffered.Flush())
		}
		if *out == "" || *out == "-" {
			return write(cmd.OutOrStdout())
		}
		return replaceFile(*out, settings.Traces, write)
	}
	return cmd
}

// replaceFile leaves an earlier file as it is until the new one is whole, and never replaces the input.
func replaceFile(path, input string, write func(io.Writer) error) error {
	old, err := os.Stat(path)
	if from, _ := os.Stat(input); err == nil && os.SameFile(old, from) {
		return fmt.Errorf("%s is the trace database itself; choose another --out", path)
	}
	return atomicfile.Write(path, write)
}
