package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"gofetch/internal/embedding/evict"
	"gofetch/internal/embedding/nextrow"
	"gofetch/internal/embedding/trainset"
	"gofetch/internal/ml/nn"
)

// trainingJob is what python/gofetch/training is asked to do.
type trainingJob struct {
	Kind      string `json:"kind"`
	Examples  string `json:"examples"`
	Out       string `json:"out"`
	Capacity  int    `json:"capacity"`
	InputLen  int    `json:"input_len"`
	OutputLen int    `json:"output_len"`
	Hidden    int    `json:"hidden"`
	Window    int    `json:"window"`
	Loss      string `json:"loss"`
	HeldOut   int    `json:"held_out"` // the latest examples, which are not trained on
	Steps     int    `json:"steps"`
	Seed      int64  `json:"seed"`
	JSON      bool   `json:"json"`
}

// training is one `gofetch train caching` or `gofetch train prefetching`.
type training struct {
	idTraceFlags
	job                   trainingJob
	labels, first, python string
}

func trainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "train",
		Short: "Train a model with PyTorch, for GoFetch to run",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		trainGRUCommand(),
		trainModelCommand("Learn from OPT which ids to keep",
			trainingJob{Kind: "caching", InputLen: 32, OutputLen: 16, Steps: 600}),
		trainModelCommand("Learn from OPT's misses which ids to fetch ahead",
			trainingJob{Kind: "prefetching", InputLen: 8, OutputLen: defaultGuesses, Steps: 800}),
	)
	return cmd
}

func trainModelCommand(short string, defaults trainingJob) *cobra.Command {
	t := training{job: defaults}
	cmd := &cobra.Command{
		Use:     defaults.Kind + " TRACE",
		Short:   short,
		Example: "  gofetch train " + defaults.Kind + " trace.txt --cache 0.2 --first 0.5",
		Args:    oneTrace,
		RunE:    func(cmd *cobra.Command, args []string) error { return t.run(cmd, args[0]) },
	}
	t.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&t.job.Out, "out", "models/"+defaults.Kind+".pt", "the model `file` to write")
	flags.StringVar(&t.labels, "labels", "", "OPT's cache `file` from gofetch sim --out (default: computed)")
	flags.StringVar(&t.first, "first", "1", "train on this `share` of the trace only, from its start")
	flags.IntVar(&t.job.InputLen, "input-len", defaults.InputLen, "`N`, the requests that the model reads")
	flags.IntVar(&t.job.OutputLen, "output-len", defaults.OutputLen, "`M`, the predictions or guesses that it gives for them")
	flags.IntVar(&t.job.Hidden, "hidden", 32, "width of the layers")
	flags.IntVar(&t.job.Steps, "steps", defaults.Steps, "steps of gradient descent; 0 saves untrained weights")
	flags.Int64Var(&t.job.Seed, "seed", 0, "seed of the first weights and the batches")
	flags.StringVar(&t.job.Examples, "examples", "", "keep the training arrays in this `folder`")
	flags.StringVar(&t.python, "python", "python3", "a Python `interpreter` that has PyTorch and NumPy")
	flags.BoolVar(&t.job.JSON, "json", false, "print the losses as JSON")
	if defaults.Kind == "prefetching" {
		flags.IntVar(&t.job.Window, "window", defaultWindow, "a guess is right if requested within `W` requests")
		flags.StringVar(&t.job.Loss, "loss", "mse", "mse, iou or chamfer")
	}
	return cmd
}

func (t *training) check(path string) error {
	job := &t.job
	switch {
	case t.sizeCount() > 1:
		return errors.New("a model is trained for one cache size; give only one")
	case min(job.InputLen, job.OutputLen) < 1 || max(job.InputLen, job.OutputLen) > nn.MaxLength:
		return fmt.Errorf("--input-len and --output-len must be from 1 to %d", nn.MaxLength)
	case job.Hidden < 1 || job.Hidden > nn.MaxHidden:
		return fmt.Errorf("--hidden must be from 1 to %d", nn.MaxHidden)
	case job.Steps < 0:
		return errors.New("--steps cannot be negative")
	case job.Kind == "caching" && job.OutputLen > job.InputLen:
		return fmt.Errorf("--output-len %d exceeds --input-len %d: the predictions are on the last M of the N requests read",
			job.OutputLen, job.InputLen)
	case job.Kind == "prefetching" && (job.Window < 1 || job.Window > nextrow.MaxWindow):
		return fmt.Errorf("--window must be from 1 to %d", nextrow.MaxWindow)
	case job.Kind == "prefetching" && job.Loss != "mse" && job.Loss != "iou" && job.Loss != "chamfer":
		return fmt.Errorf("unknown loss %q; choose from mse, iou, chamfer", job.Loss)
	}
	return checkTrainer(job.Out, t.python, path, t.labels)
}

func (t *training) label(cmd *cobra.Command, path string) (trainset.Labelled, error) {
	first, err := parseShare("--first", t.first)
	if err != nil {
		return trainset.Labelled{}, err
	}
	trace, capacities, err := t.read(cmd, path)
	if err != nil {
		return trainset.Labelled{}, err
	}
	requests := trace.Requests[:first.of(len(trace.Requests))]
	if least := 4 * t.job.InputLen; len(requests) < least {
		return trainset.Labelled{}, fmt.Errorf("%d requests are too few to train on; --input-len %d needs at least %d",
			len(requests), t.job.InputLen, least)
	}
	t.job.Capacity = min(capacities[0], math.MaxInt32)
	if t.labels != "" {
		return trainset.ReadLabels(t.labels, requests, len(trace.Requests), t.job.Capacity)
	}
	if t.job.Kind == "prefetching" {
		return trainset.Label(requests, t.job.Capacity, trainset.TeacherCapacity(t.job.Capacity))
	}
	return trainset.Label(requests, t.job.Capacity, t.job.Capacity)
}

func (t *training) run(cmd *cobra.Command, path string) error {
	if err := t.check(path); err != nil {
		return err
	}
	labelled, err := t.label(cmd, path)
	if err != nil {
		return err
	}
	job := t.job
	if job.Kind == "caching" {
		return t.trainCaching(cmd, labelled)
	}
	return train(cmd, t.python, &job, &job.Examples, func(dir string) error {
		return labelled.WritePrefetching(dir, job.InputLen, job.OutputLen, job.Window)
	})
}

// trainCaching also compares the model with the classic policies, on requests that it was not trained on.
func (t *training) trainCaching(cmd *cobra.Command, labelled trainset.Labelled) error {
	job, out := t.job, cmd.OutOrStdout()
	job.HeldOut = labelled.HeldOut()
	var printed bytes.Buffer
	if job.JSON {
		cmd.SetOut(&printed)
	}
	if err := train(cmd, t.python, &job, &job.Examples, labelled.WriteCaching); err != nil {
		return err
	}
	model, err := evict.LoadKeepModel(job.Out)
	if err != nil {
		return err
	}
	comparison, err := labelled.Compare(model)
	if err != nil {
		return err
	}
	if !job.JSON {
		_, err := fmt.Fprintln(out, comparison)
		return err
	}
	var report map[string]any
	if err := json.Unmarshal(printed.Bytes(), &report); err != nil {
		return fmt.Errorf("the trainer's report: %w", err)
	}
	report["comparison"] = comparison
	return printJSON(out, report)
}
