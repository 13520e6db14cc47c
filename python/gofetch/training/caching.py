"""The caching model. internal/embedding/evict/keepmodel.go must compute the same."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .seq2seq import Seq2Seq

SPANS = 16


class CachingModel(nn.Module):
    """Reads N requests, and says for each of the last M whether OPT keeps its id until the next use.

    A prediction is split over spans of time: logit k is for "kept, and used in span k" given that no earlier
    span had the use. Eviction needs this to tell an id that is due soon from one that is overdue.
    """

    def __init__(self, features: int, hidden: int, output_len: int) -> None:
        super().__init__()
        self.output_len = output_len
        self.core = Seq2Seq(features, hidden)
        self.head = nn.Linear(hidden, SPANS)

    def forward(self, features: Tensor) -> Tensor:
        """Logits, batch x M x SPANS. Each depends only on its own request and earlier ones."""
        embedded, memory = self.core.encode(features)
        length = features.shape[1]
        first = length - self.output_len
        start = memory[:, first - 1] if first else torch.zeros_like(memory[:, 0])
        unseen = torch.ones(self.output_len, length, dtype=torch.bool).triu(first + 1)
        logits: Tensor = self.head(self.core.decode(embedded[:, first:], start, memory, unseen))
        return logits


def keep_probability(logits: Tensor) -> Tensor:
    """The chance that OPT keeps the id for a use in any span."""
    return 1 - torch.sigmoid(-logits).prod(-1)


def keep_loss(logits: Tensor, kept: Tensor, spans: Tensor) -> Tensor:
    """Negative log-likelihood of `spans` spans without a hit, then a hit where `kept` is 1."""
    span = torch.arange(SPANS)
    hit = (span == spans.unsqueeze(-1)) * kept.unsqueeze(-1)
    known = (span < spans.unsqueeze(-1)) + hit
    return functional.binary_cross_entropy_with_logits(logits, hit, known, reduction="none").sum(-1).mean()


class CachingTask:
    """An example is a window of N consecutive requests. The last `held_out` requests are in none."""

    batch_size = 128

    def __init__(self, examples: Path, input_len: int, output_len: int, hidden: int, held_out: int) -> None:
        self.features, self.kept, self.spans = (
            torch.from_numpy(np.load(examples / f"{name}.npy")) for name in ("features", "kept", "spans")
        )
        self.window = torch.arange(input_len)
        self.size = len(self.features) - held_out - input_len + 1
        self.model = CachingModel(self.features.shape[1], hidden, output_len)

    def loss(self, examples: Tensor) -> Tensor:
        read = examples.unsqueeze(1) + self.window
        judged = read[:, -self.model.output_len :]
        return keep_loss(self.model(self.features[read]), self.kept[judged], self.spans[judged])
