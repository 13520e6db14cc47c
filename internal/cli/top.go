package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gofetch/internal/config"
	"gofetch/internal/diagnose/report"
)

const noJobs = "No job is running under GoFetch. Start one with `gofetch run -- python train.py`."

func topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch your running jobs",
		Long: `Watch your running jobs: speed, waiting, hit rate, fetches, and what limits each.

Figures cover the last five seconds, unless they say "run". The arrow keys scroll, and q quits.
Where the output is not a terminal, it prints one view, of one interval.`,
		Example: "  gofetch top\n  gofetch top --once --interval 5s\n  gofetch top --json",
		Args:    cobra.NoArgs,
	}
	settings := config.Flags(cmd.Flags(), "cache-dir")
	cmd.Flags().Lookup("cache-dir").Usage = "show only the jobs that use this cache directory"
	interval := config.Interval(time.Second)
	cmd.Flags().Var(&interval, "interval", "time between two views")
	once := cmd.Flags().Bool("once", false, "print one view and end")
	asJSON := cmd.Flags().Bool("json", false, "print one view as an array with an object for each engine")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		chosen, err := settings()
		if err != nil {
			return err
		}
		var top report.Top
		look := func() ([]report.Live, error) {
			engines, err := runningEngines(chosen.CacheDir)
			return top.Look(time.Now(), engines), err
		}
		if !*once && !*asJSON && term.IsTerminal(unix.Stdout) && os.Getenv("TERM") != "dumb" {
			return watchJobs(cmd.Context(), look, time.Duration(interval))
		}
		jobs, err := look()
		if err == nil && len(jobs) > 0 {
			time.Sleep(time.Duration(interval))
			jobs, err = look()
		}
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd.OutOrStdout(), jobs)
		case len(jobs) == 0:
			cmd.PrintErrln(noJobs)
		}
		for _, job := range jobs {
			fmt.Fprintln(cmd.OutOrStdout(), strings.Join(job.Lines(), "\n"))
		}
		return nil
	}
	return cmd
}

// watchJobs draws with plain escape codes. Terminal libraries ask the terminal questions when their package
// starts, and the same program is `gofetch run`, whose terminal is the job's.
func watchJobs(ctx context.Context, look func() ([]report.Live, error), interval time.Duration) error {
	ctx, stop := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	defer stop()
	resized, keys := make(chan os.Signal, 1), make(chan byte)
	signal.Notify(resized, unix.SIGWINCH)
	if before, err := term.MakeRaw(unix.Stdin); err == nil {
		defer term.Restore(unix.Stdin, before) //nolint:errcheck // the terminal may have gone
		go readKeys(os.Stdin, keys)
	}
	fmt.Print("\x1b[?1049h\x1b[?25l") // the other screen, with no cursor
	defer fmt.Print("\x1b[?25h\x1b[?1049l")

	jobs, err := look()
	for first, ticks := 0, time.Tick(interval); err == nil; {
		first = max(min(first, len(jobs)-1), 0)
		width, height, _ := term.GetSize(unix.Stdout)
		if width < 20 || height < 2 {
			width, height = 80, 24
		}
		fmt.Print(screen(jobs, first, width, height))
		select {
		case <-ctx.Done():
			return nil
		case <-resized:
		case <-ticks:
			jobs, err = look()
		case key := <-keys:
			switch key {
			case 'q', 'Q', 3, 4: // Ctrl-C and Ctrl-D
				return nil
			case 'j', 'B': // the arrows' codes end in A and B
				first++
			case 'k', 'A':
				first--
			}
		}
	}
	return err
}

func readKeys(from io.Reader, keys chan<- byte) {
	for key := make([]byte, 1); ; keys <- key[0] {
		if _, err := io.ReadFull(from, key); err != nil {
			keys <- 'q'
			return
		}
	}
}

func screen(jobs []report.Live, first, width, height int) string {
	const bold, reverse, normal, clearLine = "\x1b[1m", "\x1b[7m", "\x1b[0m", "\x1b[K"
	title := fmt.Sprintf(" gofetch top   %s   jobs: %d   ↑↓ scroll   q quit", time.Now().Format(time.TimeOnly), len(jobs))
	lines := []string{reverse + runewidth.FillRight(runewidth.Truncate(title, width-1, ""), width-1) + normal}
	if len(jobs) == 0 {
		lines = append(append(lines, ""), fold(noJobs, width-1, "")...)
	}
	for _, job := range jobs[first:] {
		own := job.Lines()
		lines = append(lines, "", bold+runewidth.Truncate(own[0], width-1, "…")+normal)
		for _, line := range own[1:] {
			lines = append(lines, fold(line, width-1, strings.Repeat(" ", 11))...)
		}
	}
	return "\x1b[H" + strings.Join(lines[:min(len(lines), height)], clearLine+"\r\n") + "\x1b[J"
}

// fold breaks a line at spaces, and indents what follows the first.
func fold(line string, width int, indent string) (lines []string) {
	for runewidth.StringWidth(line) > width {
		head := runewidth.Truncate(line, width, "")
		if space := strings.LastIndexByte(head, ' '); space > len(indent) {
			head = head[:space]
		}
		lines, line = append(lines, head), indent+strings.TrimLeft(line[len(head):], " ")
	}
	return append(lines, line)
}
