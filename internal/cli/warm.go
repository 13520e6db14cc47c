package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"gofetch/internal/config"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
	"gofetch/internal/warm"
)

func warmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "warm [flags] PATH|PATTERN|s3://BUCKET/PREFIX...",
		Short: "Fetch data before a job needs it",
		Long: `Fetch data before a job needs it.

Remote files are copied to the cache directory, and local files are loaded into memory.
What does not fit is refused before anything is fetched. Run it again to resume.`,
		Example: `  gofetch warm /mnt/nfs/imagenet
  gofetch warm --pin '/mnt/nfs/imagenet/val/**/*.JPEG'
  gofetch warm --share 30% --seed 1 s3://datasets/imagenet/train
  gofetch warm --list train.txt --base /mnt/nfs/imagenet
  gofetch warm --traces traces.db --hottest 20%`,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	settings := checkedSettings(cmd, append(config.SharingFlags(),
		"cache-dir", "cache-size", "memory-size", "exclude", "max-inflight", "max-bandwidth", "s3-mount", "s3-endpoint", "s3-region", "traces")...)
	hottest := hottestFlag(cmd)
	request := warm.Request{Progress: &warm.Progress{}}
	flags.StringVar((*string)(&request.Into), "into", string(warm.Auto), "`tier` to fill: disk, memory, or auto for remote data on disk and local data in memory")
	flags.BoolVar(&request.Pin, "pin", false, "keep the copies until \"gofetch cache unpin\" or \"gofetch cache clear\"")
	lists := flags.StringArray("list", nil, "warm the names in this `file`, one a line; - is standard input")
	flags.StringVar(&request.Base, "base", "", "`folder` or s3:// URL that relative names start from (default: the working directory)")
	share := flags.String("share", "", "take this `part` of the files at random, such as 0.3 or 30%")
	flags.Int64Var(&request.Seed, "seed", 0, "which random share to take")
	asJSON := flags.Bool("json", false, "print the result as JSON")
	quiet := flags.BoolP("quiet", "q", false, "print only failures")

	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		warn(cmd, expandedExclude(cmd, names)...)
		chosen, err := settings(names...)
		if err != nil {
			return err
		}
		if request.Into != warm.Auto && request.Into != warm.Disk && request.Into != warm.Memory {
			return fmt.Errorf("--into takes disk, memory or auto, not %q", request.Into)
		}
		if flags.Changed("share") {
			if request.Share, err = parseFraction(*share); err != nil {
				return err
			}
		}
		if request.Listed, err = hottest(chosen.Learning.Traces); err != nil {
			return err
		}
		if err := addNames(&request, names, *lists, cmd.InOrStdin()); err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		began, endBar := time.Now(), func() {}
		if !*quiet && term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb" {
			endBar = showProgress(request.Progress)
		}
		result, err := warm.Run(ctx, chosen, request)
		endBar()
		outcome := warmOutcome{Result: result, Seconds: time.Since(began).Seconds(), Complete: err == nil && result.Failed == 0}
		if err != nil {
			outcome.Error = err.Error()
		}
		if *asJSON {
			if err := printJSON(cmd.OutOrStdout(), outcome); err != nil {
				return err
			}
		}
		outcome.print(cmd.ErrOrStderr(), *quiet || *asJSON)
		if by, ok := errors.AsType[interrupted](err); ok {
			cmd.PrintErrln("gofetch: interrupted; run the same command to resume")
			return by.status()
		}
		if err == nil && result.Failed > 0 {
			return exitStatus(1)
		}
		return err
	}
	return cmd
}

func parseFraction(text string) (float64, error) {
	part, err := parseShare("--share", text)
	if err != nil || part.Sign() == 0 {
		return 0, fmt.Errorf("--share takes a part above 0 and up to 1, such as 0.3 or 30%%, not %q", text)
	}
	fraction, _ := part.Float64()
	return fraction, nil
}

func addNames(request *warm.Request, names, lists []string, stdin io.Reader) error {
	for _, name := range names {
		if name == "-" {
			lists = append(lists, name)
		} else {
			request.Names = append(request.Names, name)
		}
	}
	for _, list := range lists {
		listed, err := readList(list, stdin)
		if err != nil {
			return fmt.Errorf("cannot read the list: %w", err)
		}
		request.Listed = append(request.Listed, listed...)
	}
	switch {
	case len(request.Names)+len(request.Listed) > 0:
		return nil
	case len(lists) > 0:
		return errors.New("the list names no files")
	}
	return errors.New("name what to warm, as in `gofetch warm /mnt/data`")
}

func readList(path string, stdin io.Reader) ([]string, error) {
	if path == "-" {
		return warm.ReadList(stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return warm.ReadList(file)
}

// warmOutcome is what --json prints.
type warmOutcome struct {
	Complete bool   `json:"complete"`
	Error    string `json:"error"`
	warm.Result
	Seconds float64 `json:"seconds"`
}

func (o warmOutcome) print(w io.Writer, onlyTrouble bool) {
	const failuresShown = 10
	var parts, lines []string
	for _, part := range []struct {
		amount warm.Amount
		format string
	}{
		{o.Fetched, "fetched %s (%s) into " + strings.ReplaceAll(o.CacheDir, "%", "%%")},
		{o.Loaded, "loaded %s (%s) into memory"},
		{o.Present, "found %s (%s) there already"},
		{o.Pinned, "pinned %s (%s)"},
	} {
		if part.amount.Files > 0 {
			parts = append(parts, fmt.Sprintf(part.format, warm.Files(part.amount.Files), report.Bytes(part.amount.Bytes)))
		}
	}
	if o.Skipped > 0 {
		parts = append(parts, "skipped "+warm.Files(o.Skipped))
	}
	if len(parts) > 0 && !onlyTrouble {
		lines = append(lines, fmt.Sprintf("%s, in %.1f s", strings.Join(parts, ", "), o.Seconds))
		lines = append(lines, report.SharedLines(o.Shared)...)
	} else if o.Complete && !onlyTrouble {
		lines = append(lines, "nothing was warmed: --exclude covers every file")
	}
	lines = append(append(lines, o.Notes...), o.Failures[:min(len(o.Failures), failuresShown)]...)
	if o.Failed > failuresShown {
		lines = append(lines, fmt.Sprintf("%s could not be read; %d are shown, and --json has more", warm.Files(o.Failed), failuresShown))
	} else if o.Failed > 0 {
		lines = append(lines, warm.Files(o.Failed)+" could not be read")
	}
	for _, line := range lines {
		fmt.Fprintln(w, "gofetch:", escape.Text(line))
	}
}

// showProgress draws a bar until the function that it returns is called, which also takes the bar away.
func showProgress(p *warm.Progress) (end func()) {
	const full, every = 1000, 100 * time.Millisecond
	var movingSince time.Time
	words := decor.Any(func(decor.Statistics) string {
		switch warm.Phase(p.Phase.Load()) {
		case warm.Listing:
			return "listing " + warm.Files(p.Files.Load()) + " "
		case warm.Checking:
			return "checking " + warm.Files(p.Files.Load()) + " "
		}
		if movingSince.IsZero() {
			movingSince = time.Now()
		}
		moved, all := p.Moved.Load(), p.Bytes.Load()
		text := fmt.Sprintf("warming %s of %s", report.Bytes(moved), report.Bytes(all))
		if seconds := time.Since(movingSince).Seconds(); seconds >= 1 && moved > 0 {
			left := time.Duration(seconds*float64(max(all-moved, 0))/float64(moved)) * time.Second
			text += fmt.Sprintf(", %s/s, %s left", report.Bytes(int64(float64(moved)/seconds)), left)
		}
		return text + " "
	})
	screen := mpb.New(mpb.WithOutput(os.Stderr), mpb.WithRefreshRate(every))
	bar := screen.AddBar(0, mpb.PrependDecorators(words), mpb.AppendDecorators(decor.Percentage(decor.WC{W: 5})))
	bar.SetTotal(full, false)
	go func() {
		for ticks := time.Tick(every); !bar.Aborted(); <-ticks {
			done, all := p.Checked.Load(), p.Files.Load()
			if warm.Phase(p.Phase.Load()) == warm.Moving {
				done, all = p.Moved.Load(), p.Bytes.Load()
			}
			bar.SetCurrent(min(int64(full*float64(done)/float64(max(all, 1))), full))
		}
	}()
	return func() {
		bar.Abort(true)
		screen.Wait()
	}
}

// interrupted is the cause of a context that a signal has ended.
type interrupted syscall.Signal

func (interrupted) Error() string { return "interrupted" }

func (i interrupted) status() exitStatus { return exitStatus(128 + int(i)) }

// untilSignal returns a context that Ctrl-C or SIGTERM ends. A second signal ends the program at once.
func untilSignal(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		select {
		case s := <-signals:
			cancel(interrupted(s.(syscall.Signal)))
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}
