package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime/debug"

	"github.com/spf13/cobra"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
	"gofetch/internal/embedding/table"
)

// tableSettings is Settings in python/gofetch/embedding/_server.py.
type tableSettings struct {
	Protocol     int     `json:"protocol"`
	Rows         int64   `json:"rows"`
	RowBytes     int     `json:"row_bytes"`
	Capacity     int     `json:"capacity"`
	PrefetchRows int     `json:"prefetch_rows"`
	Policy       string  `json:"policy"`
	Model        string  `json:"model"`
	Prefetcher   string  `json:"prefetcher"`
	Confidence   float32 `json:"confidence"`
	File         string  `json:"file"`
	Offset       int64   `json:"offset"`
}

func serveTableCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "serve-table SETTINGS",
		Short:  "Plan the lookups of one gofetch.embedding table, over standard input and output",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var settings tableSettings
			if err := json.Unmarshal([]byte(args[0]), &settings); err != nil {
				return err
			}
			planner, err := settings.planner()
			if err != nil {
				return err
			}
			var file *table.File
			if settings.File != "" {
				layout := table.Layout{Offset: settings.Offset, RowBytes: settings.RowBytes}
				if file, err = table.OpenFile(settings.File, layout, settings.PrefetchRows); err != nil {
					return err
				}
				defer file.Close()
			}
			debug.SetGCPercent(20) // memory spent here is memory that hot rows cannot have
			return table.Serve(cmd.InOrStdin(), cmd.OutOrStdout(), planner, file)
		},
	}
}

func (s tableSettings) planner() (_ *table.Planner, err error) {
	if s.Protocol != table.Protocol {
		return nil, errors.New("this program and the Python package are of different versions; reinstall GoFetch")
	}
	if s.RowBytes < 1 || s.PrefetchRows < 0 || s.Capacity+s.PrefetchRows >= math.MaxInt32 {
		return nil, fmt.Errorf("a table needs at least one column, and fewer than %d cached rows", math.MaxInt32)
	}
	config := evict.Config{Capacity: s.Capacity}
	if s.Model != "" {
		if config.Model, err = evict.LoadKeepModel(s.Model); err != nil {
			return nil, err
		}
	}
	settings := table.Settings{
		Rows: s.Rows, Capacity: s.Capacity, RingRows: s.PrefetchRows, RingOnDevice: s.File == "", Confidence: s.Confidence,
	}
	if settings.Policy, err = evict.New(s.Policy, config); err != nil {
		return nil, err
	}
	switch s.Prefetcher {
	case "":
	case "markov":
		settings.Guesser = nextrow.NewMarkov(defaultGuesses, defaultWindow)
	default:
		model, err := nextrow.LoadModel(s.Prefetcher)
		if err != nil {
			return nil, err
		}
		settings.Guesser = nextrow.NewLearned(model)
	}
	return table.NewPlanner(settings), nil
}
