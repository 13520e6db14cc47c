package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"gofetch/internal/atomicfile"
	"gofetch/internal/config"
	"gofetch/internal/diagnose/metrics"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
	"gofetch/internal/host"
	"gofetch/internal/stats"
	"gofetch/internal/supervisor"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a job and fetch its data ahead of it",
		Long: `Run a job and fetch its data ahead of it.

The job keeps its streams, terminal, signals and exit status, and sees the same batches.
A summary goes to standard error at the end, with a verdict on what limits the job.
Each flag can also be set by a variable, such as GOFETCH_CACHE_SIZE for --cache-size.`,
		Example: `  gofetch run -- python train.py
  gofetch run --cache-dir /nvme/cache --cache-size 200GB -- torchrun --nproc-per-node 8 train.py
  gofetch run --max-bandwidth 300MB --summary run.json -- python train.py
  gofetch run --observe -- python train.py
  gofetch run --report run.html --metrics-listen 9400 -- python train.py`,
		DisableFlagsInUseLine: true,
	}
	cmd.Flags().SetInterspersed(false)
	settings := checkedSettings(cmd)
	var summaryPath, reportPath, daemon config.Path
	cmd.Flags().Var(&summaryPath, "summary", "also write the summary to this file, as JSON")
	cmd.Flags().Var(&reportPath, "report", "also write a report with plots to this file, as HTML")
	observe := cmd.Flags().Bool("observe", false, "fetch nothing: only say what limits the job, and estimate what GoFetch would gain")
	cmd.Flags().Var(&daemon, "daemon", "use the engine of the daemon at this socket, and its settings")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print no summary")
	verbose := cmd.Flags().BoolP("verbose", "v", false, "say what GoFetch decides, as it happens")
	unasked := cmd.Flags().Bool("unasked", false, "print no summary of a program that read no data")
	_ = cmd.Flags().MarkHidden("unasked") // the image passes it for every Python

	cmd.RunE = func(cmd *cobra.Command, command []string) error {
		if err := checkCommand(cmd, command); err != nil {
			return err
		}
		if err := config.FromEnvironment(cmd.Flags(), "summary", "report", "observe", "daemon", "quiet", "verbose"); err != nil {
			return err
		}
		chosen, err := settings(foldersNamedBy(command)...)
		if err != nil {
			return err
		}
		if *observe && daemon != "" {
			return errors.New("--observe needs an engine of its own; leave out --daemon")
		} else if *observe {
			chosen = chosen.Observing()
		}
		if warning := chosen.Decoding.Warning(); warning != "" {
			warn(cmd, warning)
		}
		surely, maybe := misplacedFlags(cmd, command)
		if *quiet || *unasked {
			surely, maybe = nil, nil
		}
		warn(cmd, surely...)
		if err := allWritable(map[string]config.Path{"summary": summaryPath, "report": reportPath, "metrics": chosen.Metrics.CSV}); err != nil {
			return err
		}
		recorder, err := newRecorder(chosen.Metrics)
		if err != nil {
			return err
		}
		stopNarrating := func() {}
		result, err := supervisor.Run(command, chosen, string(daemon), func(read func() stats.Status) {
			if recorder.Start(read); *verbose {
				stopNarrating = report.Narrate(patientStderr{}, read)
			}
		})
		stopNarrating()
		if failure := (*supervisor.StartError)(nil); errors.As(err, &failure) {
			fmt.Fprintln(os.Stderr, "gofetch:", errorText(fmt.Errorf("%w; %s", failure, howToStart(command))))
			return exitStatus(failure.Status)
		} else if err != nil {
			return err
		}
		// A reader that has left must not change how this process ends.
		signal.Ignore(syscall.SIGPIPE)
		summary := report.Summarize(result.Status, result.ExitStatus(), result.Elapsed.Seconds())
		if summary.Timeline, err = recorder.Stop(); err != nil {
			summary.Notes = append(summary.Notes, "the metrics were not all written: "+err.Error())
		}
		if !*quiet && (!*unasked || summary.Batches+summary.Opens > 0 || len(result.Status.Notes) > 0 || result.Status.Failure != "") {
			summary.Print(os.Stderr)
		}
		if result.ExitStatus() == usageStatus {
			warn(cmd, maybe...)
		}
		if summaryPath != "" {
			if err := saveJSON(string(summaryPath), summary); err != nil {
				fmt.Fprintln(os.Stderr, "gofetch: cannot write the summary:", escape.Text(err.Error()))
			}
		}
		if reportPath != "" {
			if err := saveReport(string(reportPath), report.Page{Runs: []report.Summary{summary}}); err != nil {
				fmt.Fprintln(os.Stderr, "gofetch: cannot write the report:", escape.Text(err.Error()))
			}
		}
		result.EndAlike()
		return exitStatus(result.ExitStatus())
	}
	return cmd
}

// patientStderr is standard error without os.Stderr's habit of ending the process once the reader has left.
type patientStderr struct{}

func (patientStderr) Write(text []byte) (int, error) {
	n, err := unix.Write(unix.Stderr, text)
	return max(n, 0), err
}

func newRecorder(settings config.Metrics) (*metrics.Recorder, error) {
	recorder, err := metrics.NewRecorder(settings)
	if err == nil && recorder.URL() != "" {
		fmt.Fprintln(os.Stderr, "gofetch: metrics are at", recorder.URL())
	}
	return recorder, err
}

func allWritable(outputs map[string]config.Path) error {
	taken := map[config.Path]string{}
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		path := outputs[name]
		if path == "" {
			continue
		}
		device := host.Within(string(path), "/dev") && !host.Within(string(path), "/dev/shm")
		if other := taken[path]; other != "" && !device {
			return fmt.Errorf("the %s and the %s would both be written to %s", other, name, path)
		}
		taken[path] = name
		if err := writable(string(path)); err != nil {
			return fmt.Errorf("cannot write the %s: %w", name, err)
		}
	}
	return nil
}

// writable finds out before a long job, rather than after it, whether a file can be written.
func writable(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder", path)
	}
	if errors.Is(err, os.ErrNotExist) {
		path = filepath.Dir(path)
	}
	if err := unix.Access(path, unix.W_OK); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func saveJSON(path string, value any) error {
	return atomicfile.Write(path, func(w io.Writer) error { return printJSON(w, value) })
}
