"""Keyed batches and their outputs, as TorchRec has them. TorchRec itself is never imported."""

import sys
from itertools import accumulate
from typing import Any, Protocol

from torch import Tensor

from ._operators import key_bounds


class KeyedJagged(Protocol):
    """What is used of torchrec.KeyedJaggedTensor. It may also have stride_per_key and inverse_indices_or_none."""

    def keys(self) -> list[str]: ...
    def values(self) -> Tensor: ...
    def offsets(self) -> Tensor: ...
    def weights_or_none(self) -> Tensor | None: ...


class KeyedTensor:
    """Pooled features side by side, for a batch that is not TorchRec's own."""

    def __init__(self, keys: list[str], length_per_key: list[int], values: Tensor) -> None:
        self._keys, self._widths, self._values = keys, length_per_key, values

    def keys(self) -> list[str]:
        return self._keys

    def length_per_key(self) -> list[int]:
        return self._widths

    def values(self) -> Tensor:
        return self._values

    def to_dict(self) -> dict[str, Tensor]:
        return dict(zip(self._keys, self._values.split_with_sizes(self._widths, 1), strict=True))

    def __getitem__(self, key: str) -> Tensor:
        return self.to_dict()[key]


def output_type(batch: KeyedJagged) -> Any:
    torchrec = sys.modules.get("torchrec.sparse.jagged_tensor")
    return torchrec.KeyedTensor if torchrec and isinstance(batch, torchrec.KeyedJaggedTensor) else KeyedTensor


def bags_per_key(batch: Any) -> list[int]:
    if hasattr(batch, "variable_stride_per_key") and batch.variable_stride_per_key():
        return list(batch.stride_per_key())
    keys = len(batch.keys())
    return [(batch.offsets().shape[0] - 1) // max(keys, 1)] * keys


def expansions(batch: Any) -> dict[str, Tensor] | None:
    """For a batch that gives equal bags once: by key, the bag of each sample."""
    inverse = batch.inverse_indices_or_none() if hasattr(batch, "inverse_indices_or_none") else None
    return None if inverse is None else dict(zip(inverse[0], inverse[1].unbind(), strict=True))


def split(batch: KeyedJagged, weights: Tensor | None) -> dict[str, tuple[Tensor, Tensor, Tensor | None]]:
    """Each key's indices, offsets with their end, and weights."""
    first_bags, values, offsets = [0, *accumulate(bags_per_key(batch))], batch.values(), batch.offsets()
    bounds, features = key_bounds(offsets, first_bags, len(values)), {}
    for at, key in enumerate(batch.keys()):
        part, own_offsets = slice(bounds[at], bounds[at + 1]), offsets[first_bags[at] : first_bags[at + 1] + 1]
        features[key] = values[part], own_offsets - part.start, None if weights is None else weights[part]
    return features
