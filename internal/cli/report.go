package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"gofetch/internal/atomicfile"
	"gofetch/internal/bench"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
)

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Make an HTML report of runs, simulations and benchmarks",
		Long: `Make an HTML report of runs, simulations and benchmarks: one file that needs no network.

Each FILE is from "gofetch run --summary", "gofetch run --metrics-csv" or "gofetch sim --json",
or is a folder of results from "gofetch bench". - is standard input.`,
		Example: `  gofetch run --summary run.json -- python train.py && gofetch report run.json
  gofetch report before.csv after.csv --out comparison.html
  gofetch sim trace.txt --cache 0.05,0.1,0.2,0.4 --json | gofetch report -`,
	}
	out := cmd.Flags().StringP("out", "o", "gofetch-report.html", "the `file` to write; - is standard output")
	asJSON := cmd.Flags().Bool("json", false, "print what the report would show as JSON, and write no file unless --out names one")

	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			return errors.New("no file was given; record one with `gofetch run --summary run.json -- python train.py`")
		}
		var page report.Page
		for _, path := range paths {
			if sameFile(path, *out) && path != "-" {
				return fmt.Errorf("the report would replace %s; choose another --out", path)
			}
			if err := addInput(&page, path, cmd.InOrStdin()); err != nil {
				return err
			}
		}
		if *asJSON {
			if err := printJSON(cmd.OutOrStdout(), page); err != nil || !cmd.Flags().Changed("out") {
				return err
			}
		}
		if *out == "-" {
			return page.WriteHTML(cmd.OutOrStdout())
		}
		if err := saveReport(*out, page); err != nil {
			return fmt.Errorf("cannot write the report: %w", err)
		}
		cmd.PrintErrln("gofetch: wrote", escape.Text(*out))
		return nil
	}
	return cmd
}

func addInput(page *report.Page, path string, from io.Reader) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		folder := path
		path = filepath.Join(folder, bench.SummaryFile)
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%s has no %s; name a file, or the folder of one benchmark, such as benchmarks/results/DATE", folder, bench.SummaryFile)
		}
	}
	if path == "-" {
		path = "standard input"
	} else {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		from = file
	}
	if err := page.Add(path, from); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func saveReport(path string, page report.Page) error { return atomicfile.Write(path, page.WriteHTML) }
