"""A batch as the Go process is told of it, and how its bags are then pooled."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from . import _int8
from ._server import MAX_INDICES, SEGMENT_WORDS

MODES = ("sum", "mean", "max")
SUM, UNPOOLED = 0, len(MODES)
NO_PADDING = -1
EQUAL_BAGS = -1


class Group(NamedTuple):
    """Features whose rows are of one type and width, and which are pooled in one call."""

    table: int  # of any of them
    mode: int  # an index in MODES, or UNPOOLED
    indices: int
    bags: int  # whose offsets come from the Go process
    weights: Tensor | None
    padding: Tensor | None  # which indices are the padding index, if it has one
    # The user's own offsets, as PyTorch takes them.
    offsets: Tensor | None = None
    has_end: bool = False

    def needs_own_rows(self, rows: Tensor) -> bool:
        """Whether `pool` copies the rows, so that it should be given only those that the batch names."""
        return self.padding is not None or (rows.dtype == torch.uint8 and self.mode not in (SUM, UNPOOLED))

    def pool(self, rows: Tensor, slots: Tensor, offsets: Tensor) -> Tensor:
        weights, padding_idx = self.weights, None
        if self.offsets is not None:
            slots, offsets = slots.to(self.offsets.dtype), self.offsets
        if not rows.is_cpu or not offsets.is_cpu or weights is not None:
            slots, offsets = slots.to(rows.device), offsets.to(rows.device)
            weights = (
                None
                if weights is None
                else weights.to(rows.device, rows.dtype if rows.is_floating_point() else torch.float32)
            )
        if rows.dtype == torch.uint8:
            if self.mode == SUM and self.padding is None:
                return _int8.pooled(rows, slots, offsets, weights, self.has_end)
            if self.mode == UNPOOLED:
                return _int8.unpacked(rows, slots)
            rows = _int8.unpacked(rows, torch.arange(len(rows), device=rows.device))
        if self.mode == UNPOOLED:
            return rows.index_select(0, slots)
        if self.padding is not None:
            # PyTorch sums in another order when it has a padding index, so it gets one even if nothing names it.
            padding_idx, rows = len(rows), functional.pad(rows, (0, 0, 0, 1))
            slots = slots.masked_fill(self.padding.to(rows.device), padding_idx)
        options = {"per_sample_weights": weights, "include_last_offset": self.has_end, "padding_idx": padding_idx}
        return functional.embedding_bag(slots, rows, offsets, mode=MODES[self.mode], **options)  # type: ignore[arg-type]


class Batch:
    """Its segments are Segment in internal/embedding/table/request.go, and point into its values laid end to end."""

    def __init__(self) -> None:
        self.values: list[Tensor] = []  # vectors of indices and offsets
        self.length = 0  # of them all
        self.segments: list[int] = []
        self.groups: list[Group] = []

    def check_size(self) -> None:
        for kind, field in ("indices", 2), ("bags", 3):
            if (count := sum(self.segments[field::SEGMENT_WORDS])) > MAX_INDICES:
                raise ValueError(f"a batch has {count} {kind}, over the limit of {MAX_INDICES}")
