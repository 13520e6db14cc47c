package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"gofetch/internal/diagnose/report"
	"gofetch/internal/predict"
	"gofetch/internal/source"
	"gofetch/internal/trace"
)

func traceScoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "score [TRACES]",
		Short: "Replay a run, and say how well the predictors would have guessed it",
		Long: `Replay a run, and say how well the predictors would have guessed it.

Markov first learns from the runs before that one. The GRU knows what its model was trained on,
so score it on a run that was recorded afterwards. No file is read, only listed and measured.`,
		Example: `  gofetch trace score traces.db
  gofetch trace score traces.db --predictor gru --prefetch-confidence 0.8 --json`,
		Args: cobra.MaximumNArgs(1),
	}
	open := traceFlags(cmd, "predictor", "model", "prefetch-confidence", "prefetch-top-k")
	run := cmd.Flags().Int64("run", 0, "the `number` of the run to replay (default: the last)")
	asJSON := cmd.Flags().Bool("json", false, "print the score as JSON")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		db, settings, err := open(args)
		if err != nil {
			return err
		}
		defer db.Close()
		if *run, err = db.FindRun(cmd.Context(), *run); err != nil {
			return err
		} else if !settings.Guesses() {
			return errors.New("only learned predictors can be scored; choose --predictor markov or gru")
		}
		options := predict.Options{Markov: settings.UsesMarkov(), List: lister(), Confidence: settings.Confidence, TopK: int(settings.TopK)}
		if model, _ := settings.ModelPath(); model != "" {
			if options.Model, err = predict.LoadModel(model); err != nil {
				return err
			}
		}
		forecaster := predict.NewForecaster(options)
		score, err := predict.Replay(forecaster, func(visit func(*predict.Access)) error {
			return errors.Join(db.Each(cmd.Context(), predict.Earlier(time.Time{}), func(a *trace.Access) error {
				if a.Run < *run {
					forecaster.Learn(new(predict.AccessOf(a)))
				}
				return nil
			}), db.Each(cmd.Context(), trace.Filter{Run: *run, Jumps: true}, func(a *trace.Access) error {
				visit(new(predict.AccessOf(a)))
				return nil
			}))
		}, sizeOf)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), score)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "run %d: %s of %s accesses were foretold; %s of %s guesses were right, and wrong ones would have read %s beside the job's %s\n",
			*run, report.Percent(score.Predicted), humanize.Comma(int64(score.Accesses)), report.Percent(score.Accuracy),
			humanize.Comma(int64(score.Right+score.Wrong)), report.Bytes(score.WastedBytes), report.Bytes(score.Bytes))
		return err
	}
	return cmd
}

func lister() func(string) *predict.Listing {
	listings := map[string]*predict.Listing{}
	return func(folder string) *predict.Listing {
		if listings[folder] == nil {
			names, _ := source.Names(context.Background(), new(source.Mounts), folder) // a folder that cannot be read has no order to follow
			listings[folder] = predict.NewListing(names)
		}
		return listings[folder]
	}
}

// sizeOf is -1 for a file that is missing from its folder, and 0 where the data is not on this machine at all.
func sizeOf(item predict.Item) int64 {
	if item.Length > 0 {
		return item.Length
	}
	if info, err := os.Stat(item.Path); err == nil {
		return info.Size()
	}
	if _, err := os.Stat(path.Dir(item.Path)); err != nil {
		return 0
	}
	return -1
}
