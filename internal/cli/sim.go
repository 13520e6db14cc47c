package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/idtrace"
	"gofetch/internal/embedding/nextrow"
	"gofetch/internal/embedding/sim"
	"gofetch/internal/host"
)

// simulation is one `gofetch sim`: its flags, and what they name.
type simulation struct {
	idTraceFlags
	policies              []string
	modelPath, prefetcher string
	blockSize, warmup     string
	outDir, name          string
	window, guesses       int
	confidences           []float64
	asJSON                bool
	keepModel             *evict.KeepModel
	prefetchModel         *nextrow.Model
	warmupShare           share
}

// simRow is one line of the report.
type simRow struct {
	Policy    string  `json:"policy"`
	Capacity  int     `json:"capacity"`
	Requests  int     `json:"requests"`
	Misses    int     `json:"misses"`
	MissRatio float64 `json:"miss_ratio"`
	*simLookups
	*sim.Prefetching
}

type simLookups struct {
	BlockSize  int     `json:"block_size"`
	Lookups    int     `json:"lookups"`
	Clean      int     `json:"lookups_without_miss"`
	CleanShare float64 `json:"lookup_hit_ratio"`
}

func simCommand() *cobra.Command {
	var s simulation
	cmd := &cobra.Command{
		Use:   "sim TRACE",
		Short: "Count the misses of cache policies on a trace of ids",
		Long: "Count the misses of cache policies on a trace of ids.\n\n" +
			"TRACE holds one id a line, `table id` pairs, CSV, a .npy array or a DLRM .pt file, plain or gzipped;\n" +
			"- is standard input. Several sizes give a miss-ratio curve.",
		Example: "  gofetch sim trace.txt --policy opt,lru,lfu --cache 0.05,0.1,0.2\n" +
			"  gofetch sim batch.pt.gz --block-size avg --out labels",
		Args: oneTrace,
		RunE: func(cmd *cobra.Command, args []string) error { return s.run(cmd, args[0]) },
	}
	s.register(cmd)
	flags := cmd.Flags()
	flags.StringSliceVar(&s.policies, "policy", nil,
		"`policies` from "+strings.Join(evict.Names(), ", ")+" (default: all but unguarded, and learned only with --model)")
	flags.StringVar(&s.modelPath, "model", "", "`file` from gofetch train caching, for the learned policy")
	flags.StringVar(&s.blockSize, "block-size", "0", "serve `K` consecutive ids as one lookup; avg is the mean pooling factor")
	flags.StringVar(&s.warmup, "warmup", "0", "serve this `share` of the trace first without counting it")
	flags.StringVar(&s.outDir, "out", "", "write each request's outcome to CSV files in this `folder`")
	flags.StringVar(&s.name, "name", "", "how those files' names start (default: the trace's name)")
	flags.StringVar(&s.prefetcher, "prefetcher", "", "a `file` from gofetch train prefetching, or markov")
	flags.Float64SliceVar(&s.confidences, "confidence", []float64{defaultConfidence}, "least `confidences` to prefetch on")
	flags.IntVar(&s.window, "window", defaultWindow, "a guess is right if requested within `W` requests (a model brings its own)")
	flags.IntVar(&s.guesses, "guesses", defaultGuesses, "most guesses at a time for markov")
	flags.BoolVar(&s.asJSON, "json", false, "print JSON")
	return cmd
}

// Defaults that simulating, training and serving share.
const (
	defaultConfidence = 0.5
	defaultWindow     = 16
	defaultGuesses    = 4
)

func (s *simulation) run(cmd *cobra.Command, path string) error {
	if err := s.prepare(cmd); err != nil {
		return err
	}
	trace, capacities, err := s.read(cmd, path)
	if err != nil {
		return err
	}
	options := sim.Options{Warmup: s.warmupShare.of(len(trace.Requests)), Window: s.window}
	if options.BlockSize, err = s.lookupSize(trace); err != nil {
		return err
	}
	var output *sim.Output
	if s.outDir != "" {
		if output, err = sim.NewOutput(s.outDir, s.outputName(path), trace); err != nil {
			return err
		}
		defer output.Discard()
		defer cleanUpOnSignal(output.Discard)()
		if output.HasZero() {
			cmd.PrintErrln("gofetch: warning: id 0 occurs, and in a miss file its misses look like hits; the cache file tells them apart")
		}
	}
	var rows []simRow
	for _, name := range s.policies {
		for _, capacity := range capacities {
			result, err := s.replay(trace, name, capacity, options, output)
			if err != nil {
				return err
			}
			rows = append(rows, simRows(name, capacity, options.BlockSize, result)...)
		}
	}
	if output != nil {
		if err := output.Commit(); err != nil {
			return err
		}
	}
	if s.asJSON {
		return printJSON(cmd.OutOrStdout(), rows)
	}
	return printSimRows(cmd.OutOrStdout(), rows)
}

// prepare checks the flags and loads the models.
func (s *simulation) prepare(cmd *cobra.Command) (err error) {
	if len(s.policies) == 0 {
		s.policies = slices.DeleteFunc(evict.Names(), func(name string) bool { return name == "unguarded" || name == "learned" && s.modelPath == "" })
	}
	for i, name := range s.policies {
		if s.policies[i], err = evict.Canonical(name); err != nil {
			return err
		}
	}
	if s.warmupShare, err = parseShare("--warmup", s.warmup); err != nil {
		return err
	}
	size, sizeErr := strconv.ParseInt(s.blockSize, 10, 32)
	switch {
	case s.warmupShare.of(1) == 1:
		return errors.New("--warmup 1 leaves no request to count")
	case s.blockSize != "avg" && (sizeErr != nil || size < 0):
		return fmt.Errorf("--block-size %s is neither a number of ids nor avg", s.blockSize)
	case slices.ContainsFunc(s.policies, evict.NeedsModel) != (s.modelPath != ""):
		return errors.New("--policy learned or unguarded and --model go together; `gofetch train caching` makes the model")
	case s.outDir != "" && s.sizeCount() > 1:
		return errors.New("--out writes the outcomes at one cache size; give only one")
	case strings.ContainsRune(s.name, filepath.Separator):
		return fmt.Errorf("--name %s is a path; the folder goes in --out", s.name)
	case s.window < 1 || s.window > nextrow.MaxWindow || s.guesses < 1:
		return fmt.Errorf("--window must be from 1 to %d, and --guesses at least 1", nextrow.MaxWindow)
	case slices.ContainsFunc(s.confidences, func(c float64) bool { return !(c >= 0 && c <= 1) }):
		return errors.New("--confidence must be from 0 to 1")
	case s.prefetcher == "" && slices.ContainsFunc([]string{"confidence", "window", "guesses"}, cmd.Flags().Changed):
		return errors.New("--confidence, --window and --guesses need --prefetcher")
	}
	if s.modelPath != "" {
		if s.keepModel, err = evict.LoadKeepModel(s.modelPath); err != nil {
			return err
		}
	}
	if s.prefetcher != "" && s.prefetcher != "markov" {
		if s.prefetchModel, err = nextrow.LoadModel(s.prefetcher); err == nil && !cmd.Flags().Changed("window") {
			s.window = s.prefetchModel.Window
		}
	}
	return err
}

func (s *simulation) lookupSize(trace *idtrace.Trace) (int, error) {
	if s.blockSize != "avg" {
		return strconv.Atoi(s.blockSize)
	}
	if trace.Bags == 0 {
		return 0, errors.New("--block-size avg needs a .pt trace with offsets; this one has no bags, so give a number")
	}
	return max(int(math.Round(float64(len(trace.Requests))/float64(trace.Bags))), 1), nil
}

func (s *simulation) outputName(path string) string {
	switch {
	case s.name != "":
		return s.name
	case path == "-":
		return "stdin"
	}
	name := strings.TrimSuffix(filepath.Base(path), ".gz")
	return strings.TrimSuffix(name, filepath.Ext(name))
}

func (s *simulation) replay(trace *idtrace.Trace, name string, capacity int, options sim.Options, output *sim.Output) (sim.Result, error) {
	debug.FreeOSMemory() // what reading or the last policy left
	policy, err := evict.New(name, evict.Config{
		Capacity: min(capacity, idtrace.MaxRequests), IDs: trace.Distinct(), Future: trace.Requests, Model: s.keepModel,
	})
	if err != nil {
		return sim.Result{}, err
	}
	if s.prefetchModel != nil {
		options.Guesser, options.Confidences = nextrow.NewLearned(s.prefetchModel), s.confidences
	} else if s.prefetcher != "" {
		options.Guesser, options.Confidences = nextrow.NewMarkov(s.guesses, s.window), s.confidences
	}
	if output != nil {
		if err := output.Record(name, policy, &options); err != nil {
			return sim.Result{}, err
		}
	}
	return sim.Run(trace.Requests, policy, options), nil
}

func simRows(policy string, capacity, blockSize int, result sim.Result) []simRow {
	row := simRow{
		Policy: policy, Capacity: capacity, Requests: result.Requests, Misses: result.Misses,
		MissRatio: float64(result.Misses) / float64(result.Requests),
	}
	if blockSize > 0 {
		row.simLookups = &simLookups{blockSize, result.Lookups, result.CleanLookups,
			float64(result.CleanLookups) / float64(max(result.Lookups, 1))}
	}
	rows := slices.Repeat([]simRow{row}, max(len(result.Prefetching), 1))
	for i := range result.Prefetching {
		rows[i].Prefetching = &result.Prefetching[i]
	}
	return rows
}

func printSimRows(w io.Writer, rows []simRow) error {
	text := "policy\tcapacity\trequests\tmisses\tmiss ratio\t"
	if rows[0].simLookups != nil {
		text += "lookups\twith no miss\t"
	}
	if rows[0].Prefetching != nil {
		text += "confidence\ton demand\tprefetched\twasted\t"
	}
	lines := []string{text}
	for _, row := range rows {
		text = fmt.Sprintf("%s\t%d\t%d\t%d\t%.2f%%\t", row.Policy, row.Capacity, row.Requests, row.Misses, 100*row.MissRatio)
		if row.simLookups != nil {
			text += fmt.Sprintf("%d\t%.2f%%\t", row.Lookups, 100*row.CleanShare)
		}
		if row.Prefetching != nil {
			text += fmt.Sprintf("%g\t%d\t%d\t%d\t", row.Confidence, row.OnDemand, row.Prefetched, row.Wasted)
		}
		lines = append(lines, text)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, err := fmt.Fprintln(table, strings.Join(lines, "\n"))
	return errors.Join(err, table.Flush())
}

// cleanUpOnSignal makes an interrupt run cleanUp before it ends the program, until stop is called.
func cleanUpOnSignal(cleanUp func()) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, host.EndSignals()...)
	go func() {
		if received, ok := (<-signals).(syscall.Signal); ok {
			cleanUp()
			os.Exit(128 + int(received))
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
