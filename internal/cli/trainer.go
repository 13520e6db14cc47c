package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"

	"github.com/spf13/cobra"

	"gofetch/internal/host"
	"gofetch/internal/supervisor"
)

// checkTrainer finds what would fail only after the examples have been made.
func checkTrainer(out, python string, inputs ...string) error {
	if slices.ContainsFunc(inputs, func(input string) bool { return input != "" && input != "-" && sameFile(input, out) }) {
		return fmt.Errorf("--out %s is what the model is trained on; name another file", out)
	}
	if info, err := os.Stat(out); err == nil && info.IsDir() {
		return fmt.Errorf("--out %s is a folder; name the model's file", out)
	}
	if _, err := exec.LookPath(python); err != nil {
		return fmt.Errorf("training needs Python: %w; name an interpreter with --python", err)
	}
	return nil
}

// train has write fill the job's folder of examples, a temporary one if it names none, and then runs the job.
func train(cmd *cobra.Command, python string, job any, examples *string, write func(dir string) error) (err error) {
	ctx, stop := signal.NotifyContext(cmd.Context(), host.EndSignals()...)
	defer stop()
	if *examples != "" {
		err = os.MkdirAll(*examples, 0o777)
	} else if *examples, err = os.MkdirTemp("", "gofetch-train-"); err == nil {
		defer os.RemoveAll(*examples)
	}
	if err == nil {
		err = write(*examples)
	}
	if err != nil {
		return err
	}
	return runTrainer(ctx, cmd, python, job)
}

// trainerScript imports the package from its folder alone. Putting the folder's parent on the path
// would let another environment's packages shadow those of the interpreter that has PyTorch.
const trainerScript = `
import importlib.util, sys
if sys.version_info < (3, 10):
    sys.exit("gofetch: training needs Python 3.10 or later; name an interpreter with --python")
sys.path = [entry for entry in sys.path if entry]
for needed in ("torch", "numpy"):
    if importlib.util.find_spec(needed) is None:
        sys.exit("gofetch: %s has no %s; install it there, or name another interpreter with --python" % (sys.executable, needed))
spec = importlib.util.spec_from_file_location("gofetch", sys.argv[1] + "/__init__.py", submodule_search_locations=[sys.argv[1]])
sys.modules["gofetch"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["gofetch"])
from gofetch.training.job import main
main(sys.argv[2])
`

func runTrainer(ctx context.Context, cmd *cobra.Command, python string, job any) error {
	packageDir, err := supervisor.PackageDir()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(job)
	if err != nil {
		return err
	}
	trainer := exec.CommandContext(ctx, python, "-c", trainerScript, packageDir, string(encoded))
	trainer.Stdout, trainer.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
	err = trainer.Run()
	var failed *exec.ExitError
	switch {
	case err != nil && ctx.Err() != nil:
		return errors.New("training was interrupted, and no model was written")
	case errors.As(err, &failed) && failed.Exited():
		return exitStatus(failed.ExitCode())
	case err != nil:
		return fmt.Errorf("training with %s: %w", python, err)
	}
	return nil
}
