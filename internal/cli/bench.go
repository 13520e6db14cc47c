package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gofetch/internal/bench"
	"gofetch/internal/bench/corpus"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
	"gofetch/internal/host"
)

// benchmark is one `gofetch bench`.
type benchmark struct {
	bench.Suite
	datasets, modes, predictors []string
	data, work                  config.Path
	asJSON                      bool
}

func benchCommand() *cobra.Command {
	var b benchmark
	about := ""
	for _, c := range corpus.All() {
		about += fmt.Sprintf("\n  %-11s %s", c.Name, c.About)
	}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure GoFetch against its rivals on slow storage",
		Long: `Measure GoFetch against its rivals on slow storage.

One PyTorch job runs in each mode: standard, at its best-workers count, after a copy-first,
under GoFetch with the plan, markov and gru predictors, and on warm local data as the ceiling.
With no flags it runs fashion and flowers in all modes, in a few minutes. The datasets:
` + about,
		Example: `  gofetch bench --dataset retinanet --predictor plan --runs 3
  gofetch bench --storage /mnt/nfs/scratch --runs 3 --warmup-epochs 1 --drop-caches
  gofetch bench --dataset fashion --predictor gru --trace-epochs 2 --gru-epochs 5 --no-shuffle`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return b.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&b.datasets, "dataset", []string{"fashion", "flowers"}, "`names` from the list above, or all")
	flags.Var(&b.data, "data", "folder that holds the datasets' archives, which is only read (default: download them)")
	flags.StringVar(&b.Sources.Mirror, "mirror", "", "download the archives from below this `URL` instead (or GOFETCH_MIRROR)")
	flags.IntVar(&b.Samples, "samples", 0, "use the first `N` samples (default: 128 to 4,096, by dataset)")
	flags.StringVar(&b.Storage, "storage", "nfs", "a slowed mount, nfs, object or streaming; local; or a `folder` on real storage")
	flags.StringSliceVar(&b.modes, "modes", []string{"all"}, "run only the modes with these `names`")
	flags.StringSliceVar(&b.predictors, "predictor", []string{"all"}, "of GoFetch's modes, run only these `names`: plan, markov, gru")
	flags.IntVar(&b.Runs, "runs", 1, "timed runs of each mode")
	flags.IntVar(&b.Epochs, "epochs", 1, "epochs in a timed run")
	flags.IntVar(&b.WarmupEpochs, "warmup-epochs", 0, "untimed epochs before a dataset's runs")
	flags.BoolVar(&b.DropCaches, "drop-caches", false, "drop the dataset's own cached pages before each run; needs no root")
	flags.IntVar(&b.TraceEpochs, "trace-epochs", 2, "epochs to record for markov and gru")
	flags.IntVar(&b.GRUEpochs, "gru-epochs", 5, "passes over that trace to train the GRU")
	flags.BoolVar(&b.NoShuffle, "no-shuffle", false, "read in one fixed order, which can be learned")
	flags.IntVar(&b.Workers, "workers", 2, "DataLoader workers in every mode but best-workers")
	flags.IntVar(&b.MostWorkers, "most-workers", 64, "the most that best-workers tries")
	flags.IntVar(&b.BatchSize, "batch-size", 0, "samples in a batch (default: 2 to 32, by dataset)")
	flags.Float64Var(&b.StepMillis, "step-ms", 0, "the accelerator's `milliseconds` for a batch (default: 25 to 100, by dataset)")
	flags.StringVar(&b.Python, "python", "python3", "a Python `interpreter` that has PyTorch, NumPy and Pillow")
	flags.StringVar(&b.Out, "out", "benchmarks/results", "each benchmark gets a `folder` of its own in this one (or GOFETCH_OUT)")
	flags.Var(&b.work, "work-dir", "local folder for downloads, samples and caches (default: bench in the default cache directory; or GOFETCH_WORK_DIR)")
	flags.BoolVar(&b.asJSON, "json", false, "print the summary as JSON")

	ofRun := pflag.NewFlagSet("run", pflag.ContinueOnError)
	config.Flags(ofRun)
	ofRun.VisitAll(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, "prefetch-") || flag.Name == "policy" {
			flag.Value = passedOn{flag.Value, flag.Name, &b.Prefetch}
			flags.AddFlag(flag)
		}
	})
	return cmd
}

// passedOn is a flag of `gofetch run`: it is checked here, and handed on as it was typed.
type passedOn struct {
	pflag.Value
	name string
	to   *[]string
}

func (p passedOn) Set(text string) error {
	*p.to = append(*p.to, "--"+p.name+"="+text)
	return p.Value.Set(text)
}

// chosenOf keeps the things that a flag names, in their own order.
func chosenOf[T any](flag string, names []string, all []T, nameOf func(T) string) ([]T, error) {
	known := []string{"all"}
	for _, thing := range all {
		known = append(known, nameOf(thing))
	}
	if len(names) == 0 {
		names = []string{""}
	}
	for i, name := range names {
		if names[i] = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(known, names[i]) {
			return nil, fmt.Errorf("--%s: %q is not one of %s", flag, name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(all, func(thing T) bool { return !slices.Contains(names, "all") && !slices.Contains(names, nameOf(thing)) }), nil
}

func (b *benchmark) choose() (err error) {
	if b.Datasets, err = chosenOf("dataset", b.datasets, corpus.All(), func(c corpus.Corpus) string { return c.Name }); err != nil {
		return err
	}
	name := func(m bench.Mode) string { return string(m) }
	if b.Modes, err = chosenOf("modes", b.modes, bench.Modes(), name); err != nil {
		return err
	}
	predictors, err := chosenOf("predictor", b.predictors, []bench.Mode{bench.Plan, bench.Markov, bench.GRU}, name)
	if err != nil {
		return err
	}
	if b.Modes = slices.DeleteFunc(b.Modes, func(m bench.Mode) bool { return m.UsesGoFetch() && !slices.Contains(predictors, m) }); len(b.Modes) == 0 {
		return errors.New("--modes and --predictor have no mode in common")
	}
	return nil
}

func (b *benchmark) check(flags *pflag.FlagSet) error {
	for name, limits := range map[string][2]int{
		"samples": {1, 10_000_000}, "batch-size": {1, 65_536}, "runs": {1, 1000}, "epochs": {1, 1000}, "warmup-epochs": {0, 1000},
		"trace-epochs": {1, 1000}, "gru-epochs": {1, 10_000}, "workers": {0, 1024}, "most-workers": {1, 1024},
	} {
		if n, _ := flags.GetInt(name); flags.Changed(name) && (n < limits[0] || n > limits[1]) { // each is an integer flag
			return fmt.Errorf("--%s must be from %d to %d", name, limits[0], limits[1])
		}
	}
	if !(b.StepMillis >= 0 && b.StepMillis <= 60_000) {
		return errors.New("--step-ms must be from 0 to 60000")
	} else if !flags.Changed("step-ms") {
		b.StepMillis = -1
	}
	if address, err := url.Parse(b.Sources.Mirror); b.Sources.Mirror != "" && (err != nil || address.Scheme != "http" && address.Scheme != "https") {
		return errors.New("--mirror takes a URL that starts with http:// or https://; a folder of archives goes in --data")
	}
	isFolder := func(path string) bool { info, err := os.Stat(path); return err == nil && info.IsDir() }
	if b.data != "" && !isFolder(string(b.data)) {
		return fmt.Errorf("--data %s is not a folder", b.data)
	}
	if _, slowed := bench.Profile(b.Storage); !slowed && b.Storage != "local" && !isFolder(b.Storage) {
		return fmt.Errorf("--storage %s is not nfs, object, streaming, local or a folder", b.Storage)
	}
	if b.work == "" {
		cache, err := host.DefaultCacheDir()
		if err != nil {
			return errors.New("no writable folder on a local disk was found; name one with --work-dir")
		}
		b.work = config.Path(filepath.Join(cache, "bench"))
	}
	b.Sources.Data, b.Sources.Work = string(b.data), string(b.work)
	b.LenientData, b.LenientStorage = !flags.Changed("dataset"), !flags.Changed("storage")
	return b.choose()
}

func (b *benchmark) run(cmd *cobra.Command) error {
	if err := config.FromEnvironment(cmd.Flags(), "mirror", "out", "work-dir"); err != nil {
		return err
	}
	if err := b.check(cmd.Flags()); err != nil {
		return err
	}
	b.Sources.Say = func(format string, values ...any) {
		cmd.PrintErrln("gofetch:", escape.Text(fmt.Sprintf(format, values...)))
	}
	b.Command = config.HideSecrets("gofetch " + strings.Join(os.Args[1:], " "))
	runtime.LockOSThread() // the jobs' parent-death signal is tied to this thread
	ctx, stop := signal.NotifyContext(cmd.Context(), host.EndSignals()...)
	defer stop()
	summary, folder, err := b.Run(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.New("the benchmark was interrupted; run it again to start over, with the downloads that it has")
	}
	if folder == "" {
		return err
	}
	if b.asJSON {
		err = cmp.Or(err, printJSON(cmd.OutOrStdout(), summary))
	} else {
		printBenchmark(cmd.OutOrStdout(), summary)
	}
	err = cmp.Or(err, saveReport(filepath.Join(folder, "report.html"), report.Page{Benchmarks: []bench.Summary{summary}}))
	b.Sources.Say("the results are in %s", folder)
	return err
}

func printBenchmark(w io.Writer, summary bench.Summary) {
	for _, d := range summary.Datasets {
		fmt.Fprintf(w, "\n%s: %s\n", d.Name, escape.Text(summary.Describe(d)))
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
		for _, row := range d.Table() {
			fmt.Fprintf(table, "%-21s\t%s\t\n", row[0], strings.Join(row[1:], "\t"))
		}
		table.Flush()
	}
	for _, note := range summary.Notes {
		fmt.Fprintln(w, "note:", escape.Text(note))
	}
}

func benchMountCommand() *cobra.Command {
	return &cobra.Command{
		Use:    bench.MountCommand + " PROFILE SOURCE MOUNTPOINT",
		Hidden: true,
		Args:   cobra.ExactArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			signal.Ignore(syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM) // only the end of its input ends it, with the mount gone
			return bench.ServeMount(args[0], args[1], args[2], cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}
