"""The sequence-to-sequence core of both models. internal/ml/nn/seq2seq.go must compute the same."""

import math

import torch
from torch import Tensor, nn


class Seq2Seq(nn.Module):
    """A GRU encoder, and a GRU decoder that attends to the encoder's states."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Linear(features, hidden)
        self.encoder = nn.GRU(hidden, hidden, batch_first=True)
        self.decoder = nn.GRU(hidden, hidden, batch_first=True)
        self.mix = nn.Linear(3 * hidden, hidden)

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The embedded inputs and the encoder's states, both batch x N x hidden."""
        embedded = self.embed(features).relu()
        return embedded, self.encoder(embedded)[0]

    def decode(self, inputs: Tensor, start: Tensor, memory: Tensor, unseen: Tensor | None = None) -> Tensor:
        """One output an input. `unseen`, M x N, marks the states that a step may not attend to."""
        states = self.decoder(inputs, start.unsqueeze(0).contiguous())[0]
        scores = states @ memory.transpose(1, 2) / math.sqrt(memory.shape[2])
        if unseen is not None:
            scores = scores.masked_fill(unseen, -math.inf)
        mixed: Tensor = self.mix(torch.cat([states, scores.softmax(2) @ memory, inputs], 2))
        return mixed.relu()
