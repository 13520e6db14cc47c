"""The lookups as PyTorch operators, so that torch.compile and torch.export take each as one step.

Both give a tensor for each group of features: `lengths` rows with the width, type and device of its `like`.
"""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from ._batch import EQUAL_BAGS, NO_PADDING, UNPOOLED, Batch, Group
from ._cache import Cache
from ._table import about

# How a feature's bags are given. PyTorch checks the last two kinds, and such a feature is a group's only one.
MATRIX, STARTS, BOUNDS, OWN_STARTS, OWN_BOUNDS = range(5)

_library: Any = torch.library.Library("gofetch", "DEF")  # type: ignore[no-untyped-call]
_library.define(
    "lookup(Tensor cache, Tensor[] like, SymInt[] lengths, bool training, int[] layout, Tensor[] inputs) -> Tensor[]"
)
_library.define(
    "lookup_jagged(Tensor cache, Tensor[] like, SymInt[] lengths, bool training, int[] layout,"
    " Tensor values, Tensor offsets, Tensor? weights, SymInt[] bags) -> Tensor[]"
)


def _lookup(
    handle: Tensor, like: list[Tensor], lengths: list[int], training: bool, layout: list[int], inputs: list[Tensor]
) -> list[Tensor]:
    """`layout` has each group's mode, padding index, features and use of weights, then each feature's table and form.

    `inputs` has each feature's indices, offsets and weights, as far as it has them.
    """
    batch, words, at = Batch(), iter(layout), 0
    segments, values, length = batch.segments, batch.values, 0
    for mode in words:
        padding_idx, features, weighted = next(words), next(words), next(words)
        all_indices, all_bags, weights, own = 0, 0, [], None
        for position in range(features):
            table, form, indices = next(words), next(words), inputs[at]
            start, count, bags, offsets_at, has_end = length, indices.numel(), 0, EQUAL_BAGS, form == BOUNDS
            values.append(indices.reshape(-1) if form == MATRIX else indices)
            length += count
            if has_end or form == STARTS:
                values.append(inputs[at + 1])
                offsets_at, bags = length, values[-1].numel() - has_end
                length += bags + has_end
                if bags < 0:
                    name = Cache._find(handle)._latest.tables[table].name
                    raise ValueError(about(name, "the offsets lack the end of the last bag"))
            elif form != MATRIX:
                own = inputs[at + 1]
            elif mode != UNPOOLED:
                bags = len(indices)
            at += 1 + (form != MATRIX) + weighted
            if weighted:
                weights.append(inputs[at - 1].reshape(-1))
            segments += (table, start, count, bags, offsets_at, 0, has_end, position > 0)
            all_indices, all_bags = all_indices + count, all_bags + bags
        batch.length = length
        padding = _padding(indices, padding_idx)
        batch.groups.append(
            Group(table, mode, all_indices, all_bags, _joined(weights), padding, own, form == OWN_BOUNDS)
        )
    return _run(handle, training, batch)


def _lookup_jagged(
    handle: Tensor,
    like: list[Tensor],
    lengths: list[int],
    training: bool,
    layout: list[int],
    values: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    bags: list[int],
) -> list[Tensor]:
    """`layout` has each group's mode, padding index and features, then each one's table and key. `bags` is by key."""
    batch, words = Batch(), iter(layout)
    batch.values, offsets_at = [values, offsets.cpu()], len(values)
    batch.length = offsets_at + len(offsets)
    first_bags = [0, *accumulate(bags)]
    bounds = key_bounds(batch.values[1], first_bags, offsets_at)
    for mode in words:
        padding_idx, all_indices, all_bags, parts = next(words), 0, 0, []
        for position in range(next(words)):
            table, key = next(words), next(words)
            start, end = bounds[key], bounds[key + 1]
            batch.segments += (
                table,
                start,
                end - start,
                bags[key],
                offsets_at + first_bags[key],
                start,
                1,
                position > 0,
            )
            all_indices, all_bags = all_indices + end - start, all_bags + bags[key]
            if weights is not None:
                parts.append(weights[start:end])
        padding = _padding(values[start:end], padding_idx)
        batch.groups.append(Group(table, mode, all_indices, all_bags, _joined(parts), padding))
    return _run(handle, training, batch)


def key_bounds(offsets: Tensor, first_bags: list[int], values: int) -> list[int]:
    """Where each key's indices begin in a keyed jagged batch, and where the last one's end."""
    if len(offsets) != first_bags[-1] + 1:
        raise ValueError(f"the batch has {len(offsets)} offsets for {first_bags[-1]} bags")
    bounds: list[int] = offsets.cpu().numpy()[first_bags].tolist()
    if any(start > end for start, end in pairwise([0, *bounds, values])):
        raise ValueError(f"the batch's offsets must rise from 0 to at most its {values} indices")
    return bounds


def _padding(indices: Tensor, padding_idx: int) -> Tensor | None:
    """A feature with a padding index is its group's only one."""
    return None if padding_idx == NO_PADDING else indices.reshape(-1) == padding_idx


def _joined(weights: list[Tensor]) -> Tensor | None:
    with torch._C._DisableAutocast():
        return torch.cat(weights) if len(weights) > 1 else weights[0] if weights else None


def _run(handle: Tensor, training: bool, batch: Batch) -> list[Tensor]:
    cache = Cache._find(handle)
    if training:
        cache._warn_frozen()
    return cache._version().lookup(batch, cache._stats)


def _shapes(handle: Tensor, like: list[Tensor], lengths: list[int], *_: object) -> list[Tensor]:
    return [each.new_empty(length, each.shape[1]) for each, length in zip(like, lengths, strict=True)]


for _name, _kernel in ("lookup", _lookup), ("lookup_jagged", _lookup_jagged):
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gofetch::{_name}", _shapes, lib=_library)

lookup = torch.ops.gofetch.lookup.default
lookup_jagged = torch.ops.gofetch.lookup_jagged.default
