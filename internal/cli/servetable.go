package cli

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
	"gofetch/internal/embedding/table"
)

// tableSettings is what python/gofetch/embedding/_server.py writes at the start of the shared file.
type tableSettings struct {
	table.Settings
	Protocol       int    `json:"protocol"`
	ModelPath      string `json:"model"`
	PrefetcherPath string `json:"prefetcher"`
}

func serveTableCommand() *cobra.Command {
	var fd int
	cmd := &cobra.Command{
		Use:    "serve-table --shared FD",
		Short:  "Plan the lookups of gofetch.embedding tables, over standard input and output",
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var settings tableSettings
			shared := os.NewFile(uintptr(fd), "the shared file")
			defer shared.Close()
			if json.NewDecoder(io.NewSectionReader(shared, 0, math.MaxInt64)).Decode(&settings) != nil || settings.Protocol != table.Protocol {
				return errors.New("this program and the Python package are of different versions; reinstall GoFetch")
			}
			planner, err := settings.planner()
			if err != nil {
				return err
			}
			files, err := table.OpenFiles(settings.Tables)
			if err != nil {
				return err
			}
			defer files.Close()
			debug.SetGCPercent(20)     // memory spent here is memory that hot rows cannot have
			if settings.Model != nil { // so that a lookup never waits for a model or the collector to give way
				runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + len(settings.RowBytes) + 1)
			}
			// One byte tells the client that it may write over the settings.
			if _, err := cmd.OutOrStdout().Write([]byte{0}); err != nil {
				return err
			}
			return table.Serve(cmd.InOrStdin(), cmd.OutOrStdout(), &table.Shared{FD: fd}, planner, files)
		},
	}
	cmd.Flags().IntVar(&fd, "shared", -1, "the descriptor of the file that holds the settings, and then the requests and replies")
	return cmd
}

func (s *tableSettings) planner() (_ *table.Planner, err error) {
	if s.ModelPath != "" {
		if s.Model, err = evict.LoadKeepModel(s.ModelPath); err != nil {
			return nil, err
		}
	}
	switch s.PrefetcherPath {
	case "":
	case "markov":
		s.NewGuesser = func() nextrow.Guesser { return nextrow.NewMarkov(defaultGuesses, defaultWindow) }
	default:
		model, err := nextrow.LoadModel(s.PrefetcherPath)
		if err != nil {
			return nil, err
		}
		s.NewGuesser = func() nextrow.Guesser { return nextrow.NewLearned(model) }
	}
	return table.NewPlanner(s.Settings)
}
