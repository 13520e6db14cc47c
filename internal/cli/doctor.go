package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"gofetch/internal/diagnose/advise"
	"gofetch/internal/diagnose/doctor"
	"gofetch/internal/diagnose/report"
	"gofetch/internal/escape"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [PATH]",
		Short: "Examine this machine and a dataset's storage",
		Long: `Examine this machine and a dataset's storage: the mount's latency and bandwidth, the budgets,
whether the hooks attach, what GoFetch would do, and the way from the disks to the GPUs.

PATH is the dataset's folder or file, and by default the working directory. Some of its files
are read for a few seconds, and nothing is written there.`,
		Example: "  gofetch doctor /mnt/data/imagenet\n  gofetch doctor /mnt/data --cache-dir /nvme/cache --python .venv/bin/python --json",
		Args:    cobra.MaximumNArgs(1),
	}
	settings := checkedSettings(cmd, "cache-dir", "cache-size", "memory-size")
	python := cmd.Flags().String("python", "python3", "the `interpreter` that runs your job")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		chosen, err := settings(args...)
		if err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		found, err := doctor.Examine(ctx, append(args, ".")[0], *python, chosen)
		switch by, signalled := errors.AsType[interrupted](context.Cause(ctx)); {
		case signalled:
			return by.status()
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd.OutOrStdout(), found)
		}
		printFindings(cmd.OutOrStdout(), found)
		return nil
	}
	return cmd
}

func printFindings(w io.Writer, f doctor.Findings) {
	say := func(topic, format string, values ...any) {
		fmt.Fprintf(w, "%-10s %s\n", topic, escape.Text(fmt.Sprintf(format, values...)))
	}
	d, s, b, h, g := f.Dataset, f.Storage, f.Budgets, f.Hooks, f.GPUDirect
	say("path", "%s", f.Path)
	say("mount", "%s: %s from %s, at %s", f.Mount.Kind, f.Mount.Type, f.Mount.Source, f.Mount.Point)
	if d.Files > 0 {
		say("dataset", "%s%s files of %s on average, about %s, mostly %s; laid out as %s", map[bool]string{false: "at least "}[d.Complete],
			humanize.Comma(d.Files), report.Bytes(d.MeanSize), report.Bytes(d.Bytes), cmp.Or(d.Suffix, "without a suffix"), d.Layout)
	}
	if s.Problem != "" {
		say("storage", "not measured: %s", s.Problem)
	} else {
		say("latency", "%s to open a file and read its start; %s for one that has just been read", advise.Span(s.LatencySeconds), advise.Span(s.WarmSeconds))
		say("bandwidth", "%s/s for one reader; %s/s and %s reads a second for %d", report.Bytes(s.SerialRate), report.Bytes(s.ParallelRate),
			humanize.Comma(s.ReadsInSecond), doctor.Readers)
	}
	if s.KeepsPages != nil {
		say("pages", "%s", map[bool]string{true: "kept in memory from one open to the next", false: "dropped from memory at every open"}[*s.KeepsPages])
	}
	say("memory", "%s for cached data, beside %.3g cores", report.Bytes(b.MemoryBytes), b.Cores)
	switch {
	case b.Problem != "":
		say("disk", "PROBLEM: %s", b.Problem)
	case b.DiskBytes == 0:
		say("disk", "copying is off")
	default:
		say("disk", "%s for copies, in %s", report.Bytes(b.DiskBytes), b.CacheDir)
	}
	if h.Problem != "" {
		say("hooks", "PROBLEM: %s", h.Problem)
	} else {
		say("hooks", "attach to Python %s and torch %s: opens, batches and the coming order are seen", h.Python, h.Torch)
	}
	switch {
	case g.Ready:
		say("GPUDirect", "ready, with nvidia-fs %s and %s", g.Driver, g.Library)
	case len(g.GPUs) == 0:
		say("GPUDirect", "not ready: this machine has no NVIDIA GPU")
	default:
		say("GPUDirect", "not ready; it lacks %s", strings.Join(g.Missing, "; "))
	}
	ways := map[string]string{
		"switch": "one PCIe switch, the best case", "host bridge": "one host bridge", "processor": "two host bridges of one processor",
		"sockets": "the link between processors, the worst case", "unknown": "unknown, since the disk is not on PCIe",
	}
	for _, p := range g.Paths {
		say("", "GPU %s to %s (%s): %s", p.GPU, p.Disk, p.Holds, ways[p.Through])
	}
	say("strategy", "%s: %s", f.Strategy.Name, f.Strategy.Reason)
	for _, advice := range f.Strategy.Advice {
		say("advice", "%s", advice)
	}
}
