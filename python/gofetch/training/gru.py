"""The model that ranks a stream's next file. internal/predict/gru.go must compute the same."""

import copy
import json
import math
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .model_file import save

WIDTH, WORKERS, WORKER_WIDTH, JUDGE_WIDTH, PROBE_STEPS = 24, 16, 4, 16, 32
WINDOW, BATCH = 96, 16
LEAST_STEPS = 25  # of gradient descent in an epoch, so a short trace is passed over several times
LEARNING_RATE = 0.02
# Files' embeddings learn slowly, or choices that were only chance are learned by heart before any rule is.
EMBEDDING_PACE = 0.05
SCORED_AT_ONCE = 8192


@dataclass(frozen=True)
class Job:
    """gruJob in internal/cli/traingru.go."""

    kind: str
    examples: str
    out: str
    items: int
    rows: int
    hidden: int
    epochs: int
    seed: int
    json: bool


class Examples:
    """The arrays of internal/embedding/trainset/gru.go."""

    def __init__(self, folder: Path) -> None:
        self.inputs, self.candidates, self.features, self.targets, self.held_out = (
            torch.from_numpy(np.load(folder / f"{name}.npy"))
            for name in ("inputs", "candidates", "features", "targets", "held_out")
        )
        self.size = len(self.targets)
        self.rankable = (self.targets >= 0) & (self.candidates[:, 0] >= 0)


class Model(nn.Module):
    def __init__(self, rows: int, hidden: int, step_features: int, candidate_features: int) -> None:
        super().__init__()
        self.reading, self.expecting = nn.Embedding(rows, WIDTH, 0), nn.Embedding(rows, WIDTH, 0)
        self.workers = nn.Embedding(WORKERS, WORKER_WIDTH)
        self.cell = nn.GRU(WIDTH + WORKER_WIDTH + step_features, hidden, batch_first=True)
        self.ask = nn.Linear(hidden, WIDTH + JUDGE_WIDTH + 1)
        self.describe, self.judge = nn.Linear(candidate_features, JUDGE_WIDTH), nn.Linear(JUDGE_WIDTH, 1)
        with torch.no_grad():
            self.reading.weight *= 0.02
            self.expecting.weight *= 0.02
            self.workers.weight *= 0.1
            # Units start out with memories of every length up to a window, or a long one is never found.
            self.cell.get_parameter("bias_hh_l0")[hidden : 2 * hidden] = torch.linspace(0, math.log(WINDOW), hidden)

    def read(self, inputs: Tensor) -> Tensor:
        """The state after each step. A step is a file's row, a worker, and features of time and offset."""
        file, worker = self.reading(inputs[..., 0].long()), self.workers(inputs[..., 1].long())
        states: Tensor = self.cell(torch.cat([file, worker, inputs[..., 2:]], -1))[0]
        return states

    def rank(self, states: Tensor, candidates: Tensor, features: Tensor) -> Tensor:
        """A logit for each candidate, and a last one for none of them."""
        wanted, mood, nothing = self.ask(states).unsqueeze(-2).split([WIDTH, JUDGE_WIDTH, 1], -1)
        judged = self.judge(torch.relu(self.describe(features / 255) + mood)).squeeze(-1)
        logits = (wanted * self.expecting(candidates.clamp(min=0))).sum(-1) + judged
        return torch.cat([logits.masked_fill(candidates < 0, -math.inf), nothing.squeeze(-1)], -1)


@dataclass(frozen=True)
class Epoch:
    epoch: int
    loss: float | None
    held_out_loss: float
    held_out_accuracy: float


def train_step(model: Model, examples: Examples, usable: Tensor) -> Tensor:
    """The loss on windows that each hold a step to learn from."""
    length = min(WINDOW, examples.size)
    starts = usable[torch.randint(len(usable), (BATCH,))] - torch.randint(length, (BATCH,))
    steps = starts.clamp(0, examples.size - length).unsqueeze(1) + torch.arange(length)
    inputs = examples.inputs[steps]
    inputs[: BATCH // 2, :, 2] = 0  # the times of imagined steps are not known
    counted = examples.rankable[steps] & ~examples.held_out[steps]
    chosen = steps[counted]
    states = model.read(inputs)[counted]
    logits = model.rank(states, examples.candidates[chosen], examples.features[chosen])
    return functional.cross_entropy(logits, examples.targets[chosen])


@torch.no_grad()
def score(model: Model, examples: Examples) -> tuple[float, float]:
    """Loss and accuracy on the newest tenth of the accesses. One whose file is no candidate counts as missed."""
    chosen = examples.held_out & examples.rankable
    if not chosen.any():
        return 0.0, 0.0
    lead = functional.max_pool1d(functional.pad(chosen.float(), (0, WINDOW))[None], WINDOW + 1, 1)[0] > 0
    states = model.read(examples.inputs[lead][None])[0][chosen[lead]]
    loss, right = 0.0, 0
    for part, steps in zip(
        *(torch.split(one, SCORED_AT_ONCE) for one in (states, chosen.nonzero()[:, 0])), strict=True
    ):
        logits = model.rank(part, examples.candidates[steps], examples.features[steps])
        loss += float(functional.cross_entropy(logits, examples.targets[steps], reduction="sum"))
        right += int((logits[:, :-1].argmax(-1) == examples.targets[steps]).sum())
    return loss / int(chosen.sum()), right / int((examples.held_out & (examples.targets >= 0)).sum())


def fit(model: Model, examples: Examples, epochs: int) -> tuple[list[Epoch], Epoch]:
    """Leaves the model with the weights that did best on the held-out accesses."""
    usable = (examples.rankable & ~examples.held_out).nonzero()[:, 0]
    steps = max(len(usable) // (WINDOW * BATCH), LEAST_STEPS)
    embeddings: list[Tensor] = [model.reading.weight, model.expecting.weight]
    others: list[Tensor] = [weights for weights in model.parameters() if all(weights is not one for one in embeddings)]
    optimizer = torch.optim.AdamW([{"params": others}, {"params": embeddings}], weight_decay=0.1)
    history = [Epoch(0, None, *score(model, examples))]
    best, weights = history[0], copy.deepcopy(model.state_dict())
    if not len(usable):
        print(
            "no file comes twice in the first nine tenths of the traces, so there is no choice to learn: "
            "the model will follow the recorded order. Record more runs to train its weights.",
            file=sys.stderr,
        )
        return history, best
    for epoch in range(1, epochs + 1):
        total = 0.0
        for step in range((epoch - 1) * steps, epoch * steps):
            rate = LEARNING_RATE * min((step + 1) / 10, 1, 2 - 2 * step / (epochs * steps))
            optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, rate * EMBEDDING_PACE
            optimizer.zero_grad()
            loss = train_step(model, examples, usable)
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            total += loss.item()
        history.append(done := Epoch(epoch, total / steps, *score(model, examples)))
        if done.held_out_loss <= best.held_out_loss:
            best, weights = done, copy.deepcopy(model.state_dict())
        print(
            f"epoch {epoch}/{epochs}: loss {done.loss:.4f}, held out {done.held_out_loss:.4f}, "
            f"held-out accuracy {done.held_out_accuracy:.1%}",
            file=sys.stderr,
            flush=True,
        )
    model.load_state_dict(weights)
    return history, best


@torch.no_grad()
def probe(model: Model, examples: Examples) -> dict[str, Tensor]:
    """Random inputs with the outputs that they give here, which Go checks whenever it loads the model."""
    rows, features = model.reading.num_embeddings, examples.features.shape[1:]
    inputs = torch.rand(PROBE_STEPS, examples.inputs.shape[1])
    inputs[:, 0], inputs[:, 1] = torch.randint(rows, (PROBE_STEPS,)), torch.randint(WORKERS, (PROBE_STEPS,))
    candidates = torch.randint(rows, (PROBE_STEPS, features[0]))
    described = torch.randint(256, (PROBE_STEPS, *features))
    logits = model.rank(model.read(inputs[None])[0], candidates, described)
    parts = {"inputs": inputs, "candidates": candidates, "features": described, "logits": logits}
    return {f"probe.{name}": tensor.float() for name, tensor in parts.items()}


def run(job: Job) -> None:
    examples = Examples(Path(job.examples))
    model = Model(job.rows, job.hidden, examples.inputs.shape[1] - 2, examples.features.shape[2])
    epochs, best = fit(model, examples, job.epochs)
    history = torch.from_numpy(np.fromfile(Path(job.examples, "history"), np.uint8))
    settings = {"items": job.items, "rows": job.rows, "width": WIDTH, "hidden": job.hidden}
    save(job.out, job.kind, settings, {**model.state_dict(), **probe(model, examples), "history": history})
    if job.json:
        facts = {"model": job.out, "files": job.items, "examples": examples.size, "saved": asdict(best)}
        print(json.dumps({**facts, "epochs": [asdict(epoch) for epoch in epochs]}, indent=2))
    else:
        print(f"saved {job.out}: {job.items:,} files, held-out accuracy {best.held_out_accuracy:.1%}")
