"""Runs one job from `gofetch train` and saves its model."""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from . import gru
from .caching import CachingTask
from .fit import Check, Task, fit
from .model_file import make_room, save
from .prefetching import PrefetchingTask

SETTINGS = ("capacity", "input_len", "output_len", "hidden", "window")


@dataclass(frozen=True)
class Job:
    """trainingJob in internal/cli/train.go."""

    kind: str
    examples: str
    out: str
    capacity: int
    input_len: int
    output_len: int
    hidden: int
    window: int
    loss: str
    held_out: int
    steps: int
    seed: int
    json: bool

    def task(self) -> Task:
        if self.kind == "caching":
            return CachingTask(Path(self.examples), self.input_len, self.output_len, self.hidden, self.held_out)
        return PrefetchingTask(Path(self.examples), self.output_len, self.hidden, self.loss)


def run(job: Job) -> None:
    def report(check: Check) -> None:
        line = f"step {check.step}/{job.steps}: loss {check.training:.4f}, held out {check.held_out:.4f}"
        print(line, file=sys.stderr, flush=True)

    task = job.task()
    checks = fit(task, job.steps, report)
    save(job.out, job.kind, {name: getattr(job, name) for name in SETTINGS}, task.model.state_dict())
    best = min(checks, key=lambda check: check.held_out)
    if job.json:
        losses = [asdict(check) for check in checks]
        print(json.dumps({"model": job.out, "examples": task.size, "saved": asdict(best), "losses": losses}, indent=2))
    else:
        print(f"saved {job.out}: held-out loss {best.held_out:.4f} at step {best.step}, from {checks[0].held_out:.4f}")


def main(encoded_job: str) -> None:
    fields = json.loads(encoded_job)
    torch.manual_seed(fields["seed"])
    torch.set_num_threads(1)  # The layers are too small to share out, and the result then repeats on any machine size.
    try:
        make_room(fields["out"])
        if fields["kind"] == "gru":
            gru.run(gru.Job(**fields))
        else:
            run(Job(**fields))
    except OSError as error:
        sys.exit(f"gofetch: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
