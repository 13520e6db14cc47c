package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"gofetch/internal/config"
	"gofetch/internal/embedding/trainset"
	"gofetch/internal/predict"
	"gofetch/internal/trace"
)

// gruJob is what python/gofetch/training/gru.py is asked to do.
type gruJob struct {
	Kind     string `json:"kind"`
	Examples string `json:"examples"`
	Out      string `json:"out"`
	Items    int    `json:"items"`
	Rows     int    `json:"rows"`
	Hidden   int    `json:"hidden"`
	Epochs   int    `json:"epochs"`
	Seed     int64  `json:"seed"`
	JSON     bool   `json:"json"`
}

const leastAccesses = 8

func trainGRUCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gru [TRACES]",
		Short: "Learn from recorded runs which file comes next",
		Long: `Learn from recorded runs which file comes next.

Record with "gofetch run --traces FILE" first. A run uses the model if it lies at
` + config.DefaultModel + `, or is named with --model.`,
		Example: `  gofetch train gru --traces traces.db
  gofetch train gru --config config.yaml --epochs 20`,
		Args: cobra.MaximumNArgs(1),
	}
	flags, job := cmd.Flags(), gruJob{Kind: "gru"}
	open := traceFlags(cmd)
	flags.StringVar(&job.Out, "out", "", "the model `file` to write (default: the config's model_path, or "+config.DefaultModel+")")
	flags.IntVar(&job.Epochs, "epochs", 10, "passes over the traces; 0 saves untrained weights")
	flags.IntVar(&job.Hidden, "hidden", 64, "width of the GRU")
	flags.Int64Var(&job.Seed, "seed", 0, "seed of the first weights and the batches")
	flags.BoolVar(&job.JSON, "json", false, "print the losses and accuracies as JSON")
	python := flags.String("python", "python3", "a Python `interpreter` that has PyTorch and NumPy")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if job.Epochs < 0 {
			return errors.New("--epochs cannot be negative")
		} else if job.Hidden < 1 || job.Hidden > predict.MaxHidden {
			return fmt.Errorf("--hidden must be from 1 to %d", predict.MaxHidden)
		}
		db, settings, err := open(args)
		if err != nil {
			return err
		}
		defer db.Close()
		job.Out = cmp.Or(job.Out, settings.Model, config.DefaultModel)
		if err := checkTrainer(job.Out, *python, settings.Traces); err != nil {
			return err
		}
		recording := predict.NewRecording()
		if err := db.Each(cmd.Context(), predict.Earlier(time.Time{}), func(a *trace.Access) error {
			recording.Add(new(predict.AccessOf(a)))
			return nil
		}); err != nil {
			return err
		}
		if recording.Len() < leastAccesses {
			return fmt.Errorf("%s holds %d accesses, and training needs at least %d; record a run with `gofetch run --traces`",
				settings.Traces, recording.Len(), leastAccesses)
		}
		job.Items, job.Rows = recording.Items(), min(recording.Items()+1, predict.MaxRows)
		return train(cmd, *python, &job, &job.Examples, func(dir string) error { return trainset.WriteGRU(dir, recording, job.Rows) })
	}
	return cmd
}
