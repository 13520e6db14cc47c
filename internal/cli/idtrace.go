package cli

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"gofetch/internal/embedding/idtrace"
)

// idTraceFlags are the flags of the commands that take a trace of ids and a cache size.
type idTraceFlags struct {
	columns    idtrace.Options
	shares     []string
	capacities []int
}

func (f *idTraceFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.shares, "cache", []string{"0.2"}, "cache size as a `share` of the distinct ids, rounded down")
	flags.IntSliceVar(&f.capacities, "capacity", nil, "cache size in `ids`, instead of --cache")
	flags.StringVar(&f.columns.Column, "column", "", "the column of ids, by `name` or by number from 1")
	flags.StringVar(&f.columns.TableColumn, "table-column", "", "the column of table numbers, by `name` or by number from 1")
}

func (f *idTraceFlags) sizeCount() int {
	if len(f.capacities) > 0 {
		return len(f.capacities)
	}
	return len(f.shares)
}

// read returns the trace and the cache sizes. It checks the flags first: a trace may take minutes to read.
func (f *idTraceFlags) read(cmd *cobra.Command, path string) (*idtrace.Trace, []int, error) {
	if cmd.Flags().Changed("cache") && cmd.Flags().Changed("capacity") || f.sizeCount() == 0 {
		return nil, nil, errors.New("give either --cache or --capacity")
	}
	for _, capacity := range f.capacities {
		if capacity < 1 {
			return nil, nil, fmt.Errorf("a capacity of %d holds nothing; --capacity must be at least 1", capacity)
		}
	}
	var shares []share
	for _, text := range f.shares {
		parsed, err := parseShare("--cache", text)
		if err != nil {
			return nil, nil, fmt.Errorf("%w; for a number of ids use --capacity", err)
		}
		if parsed.Sign() == 0 {
			return nil, nil, errors.New("--cache 0 gives a capacity of 0, which holds nothing")
		}
		shares = append(shares, parsed)
	}

	// The heap is a few huge arrays without pointers: collecting is cheap, and letting it double is not.
	debug.SetGCPercent(10)
	trace, err := idtrace.ReadFile(path, f.columns)
	if err != nil {
		return nil, nil, err
	}
	for _, note := range trace.Notes {
		cmd.PrintErrln("gofetch: note:", note)
	}
	if len(f.capacities) > 0 {
		return trace, f.capacities, nil
	}
	capacities := make([]int, len(shares))
	for i, size := range shares {
		if capacities[i] = size.of(trace.Distinct()); capacities[i] == 0 {
			return nil, nil, fmt.Errorf("--cache %s of %d distinct ids is a capacity of 0; give a larger share, or --capacity",
				f.shares[i], trace.Distinct())
		}
	}
	return trace, capacities, nil
}

// share is an exact fraction from 0 to 1. As a float, 0.29 of 100 would round down to 28.
type share struct{ *big.Rat }

var shareSyntax = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)([eE]-?\d{1,2})?$`)

func parseShare(flag, text string) (share, error) {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	if shareSyntax.MatchString(digits) {
		value, _ := new(big.Rat).SetString(digits)
		if isPercent {
			value.Quo(value, big.NewRat(100, 1))
		}
		if value.Cmp(big.NewRat(1, 1)) <= 0 {
			return share{value}, nil
		}
	}
	return share{}, fmt.Errorf("%s %s is not a share from 0 to 1, such as 0.2 or 20%%", flag, text)
}

func (s share) of(count int) int {
	product := new(big.Int).Mul(s.Num(), big.NewInt(int64(count)))
	return int(product.Quo(product, s.Denom()).Int64())
}

func oneTrace(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one trace, or - for standard input; see `%s --help`", cmd.CommandPath())
	}
	return nil
}
