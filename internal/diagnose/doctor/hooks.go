package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gofetch/internal/stats"
)

// Hooks says how far GoFetch gets into a job that one interpreter runs.
type Hooks struct {
	Python string `json:"python"`
	Torch  string `json:"torch"`
	// Interposer sees the job's opens, DataLoader says that its batches are seen, and Order that its coming files are.
	Interposer bool   `json:"interposer"`
	DataLoader bool   `json:"dataloader"`
	Order      bool   `json:"order"`
	Problem    string `json:"problem"`
}

// trial is a small job. It keeps to syntax that any Python 3 accepts.
const trial = `
import ctypes, json, os, sys, time
found = {"python": "%d.%d" % sys.version_info[:2], "interposer": hasattr(ctypes.CDLL(None), "gofetch_attach")}
try:
    import torch.utils.data
except Exception as error:
    found["problem"] = "%s cannot import torch (%s); name your job's interpreter with --python" % (sys.executable, error)
else:
    found["torch"] = str(torch.__version__)
    class Files(torch.utils.data.Dataset):
        paths = [os.path.join(sys.argv[1], "%d.dat" % i) for i in range(48)]
        def __len__(self):
            return len(self.paths)
        def __getitem__(self, i):
            with open(self.paths[i], "rb") as file:
                return len(file.read())
    for batch in torch.utils.data.DataLoader(Files(), batch_size=4, shuffle=True):
        time.sleep(0.05)
print(json.dumps(found))
`

func tryHooks(ctx context.Context, python string) Hooks {
	hooks, err := runTrial(ctx, python)
	if err != nil {
		hooks.Problem = err.Error()
	}
	return hooks
}

func runTrial(ctx context.Context, python string) (h Hooks, err error) {
	if python, err = exec.LookPath(python); err != nil {
		return h, fmt.Errorf("%w; name your job's interpreter with --python", err)
	}
	program, err := os.Executable()
	if err != nil {
		return h, err
	}
	scratch, err := os.MkdirTemp("", "gofetch-doctor-")
	if err != nil {
		return h, err
	}
	defer os.RemoveAll(scratch)
	for i := range 48 {
		if err := os.WriteFile(filepath.Join(scratch, fmt.Sprintf("%d.dat", i)), []byte("sample"), 0o600); err != nil {
			return h, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	summaryPath := filepath.Join(scratch, "summary.json")
	job := exec.CommandContext(ctx, program, "run", "--quiet", "--cache-size=0", "--summary", summaryPath, "--", python, "-c", trial, scratch)
	// The user's settings name files that a real run writes.
	job.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "GOFETCH_") })
	var complaints bytes.Buffer
	job.Stderr, job.WaitDelay = &complaints, time.Second
	out, err := job.Output()
	if err == nil {
		err = json.Unmarshal([]byte(lastLine(string(out))), &h)
	}
	if err != nil {
		return h, fmt.Errorf("a trial job in %s failed: %s", python, cmp.Or(lastLine(complaints.String()), err.Error()))
	}
	var seen struct {
		stats.Totals
		Reason string
	}
	text, err := os.ReadFile(summaryPath)
	if err == nil {
		err = json.Unmarshal(text, &seen)
	}
	h.DataLoader, h.Order = seen.Batches > 0, seen.Planned > 0
	switch {
	case h.Problem != "" || h.Order && h.Interposer:
	case !h.Interposer && !strings.Contains(seen.Reason, "without prefetching"):
		h.Problem = python + " does not load LD_PRELOAD libraries, so its opens cannot be redirected"
	case !h.DataLoader && strings.Contains(seen.Reason, "no PyTorch DataLoader"):
		h.Problem = "the hooks were not loaded: they need Python 3.10 or later, started without -I, -E or -S"
	default:
		h.Problem = "the order of a trial job was not read: " + seen.Reason
	}
	return h, err
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}
