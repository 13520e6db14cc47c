"""The prefetching model and its losses. internal/embedding/nextrow/learned.go must compute the same."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .seq2seq import Seq2Seq


class PrefetchingModel(nn.Module):
    """Reads N requests, and in each of M steps points at a candidate id that will miss, or at none."""

    def __init__(self, features: int, evidence: int, hidden: int, output_len: int) -> None:
        super().__init__()
        self.core = Seq2Seq(features, hidden)
        self.steps = nn.Parameter(torch.randn(output_len, hidden))
        self.evidence = nn.Linear(evidence, hidden)
        self.key = nn.Linear(hidden, hidden)
        self.ask = nn.Linear(hidden, hidden)
        self.abstain = nn.Linear(hidden, 1)

    def forward(self, recent: Tensor, evidence: Tensor, present: Tensor) -> Tensor:
        """Probabilities, batch x M x (candidates + 1). The last is that of pointing at none."""
        _, memory = self.core.encode(recent)
        states = self.core.decode(self.steps.expand(len(recent), -1, -1), memory[:, -1], memory)
        keys = self.key(self.evidence(evidence).relu())
        scores = (self.ask(states) @ keys.transpose(1, 2)).masked_fill(~present.unsqueeze(1), -math.inf)
        return torch.cat([scores, self.abstain(states)], 2).softmax(2)


def confidence(choices: Tensor) -> Tensor:
    """For each candidate, the chance that some step points at it."""
    return 1 - (1 - choices[:, :, :-1]).prod(1)


def mse_loss(choices: Tensor, wanted: Tensor) -> Tensor:
    """Squared error of the confidences. Its minimum is at the true probabilities."""
    return (confidence(choices) - wanted).square().sum(1).mean()


def iou_loss(choices: Tensor, wanted: Tensor) -> Tensor:
    """One minus the intersection over union of the guessed and the wanted ids, as soft sets.

    It is taken over the whole batch: most examples want nothing, and alone would have no union.
    """
    guessed = confidence(choices)
    both = (guessed * wanted).sum()
    return 1 - (both + 1) / (guessed.sum() + wanted.sum() - both + 1)


def chamfer_loss(choices: Tensor, wanted: Tensor) -> Tensor:
    """Distance from each step to its nearest wanted id, plus from each wanted id to its nearest step.

    A step is a point among the distributions over the candidates, and an id is a corner. "None" is a
    corner that any step may settle on, and that no step has to.
    """
    distances = choices.square().sum(2, keepdim=True) - 2 * choices + 1
    allowed = torch.cat([wanted, torch.ones_like(wanted[:, :1])], 1) > 0
    from_steps = distances.masked_fill(~allowed.unsqueeze(1), math.inf).amin(2).sum(1)
    from_wanted = (distances[:, :, :-1].amin(1) * wanted).sum(1)
    return (from_steps + from_wanted).mean()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"mse": mse_loss, "iou": iou_loss, "chamfer": chamfer_loss}


class PrefetchingTask:
    """An example is one of OPT's misses, with the candidates at that moment."""

    batch_size = 256

    def __init__(self, examples: Path, output_len: int, hidden: int, loss: str) -> None:
        self.recent, self.evidence, self.wanted = (
            torch.from_numpy(np.load(examples / f"{name}.npy")) for name in ("recent", "evidence", "wanted")
        )
        self.size = len(self.wanted)
        self.criterion = LOSSES[loss]
        self.model = PrefetchingModel(self.recent.shape[2], self.evidence.shape[2], hidden, output_len)

    def loss(self, examples: Tensor) -> Tensor:
        turns = self.wanted[examples]
        choices = self.model(self.recent[examples], self.evidence[examples], turns >= 0)
        # Only the first M requested ids are wanted, or a long run would spread the steps thinly over all of it.
        # Pointing at a later one is no mistake, and counts as pointing at none.
        later = turns > choices.shape[1]
        at_later = choices[:, :, :-1] * later.unsqueeze(1)
        choices = choices + torch.cat([-at_later, at_later.sum(2, keepdim=True)], 2)
        return self.criterion(choices, ((turns > 0) & ~later).float())
