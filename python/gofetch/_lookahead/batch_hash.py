"""Lets the job compare the indices that its sampler gives with those that were predicted."""

import types
from typing import Any


def batch_hash(batch: Any, depth: int = 4) -> int:
    """A number that is equal for equal indices, in the job and in its scout. It calls no method of the job's."""
    kind = type(batch)
    if kind in (int, str, bytes, range) or (kind is float and batch == batch):
        return hash(batch)
    if kind in (list, tuple) and all(type(index) is int for index in batch):
        return hash(tuple(batch))
    if _is_native_array(kind):
        return batch_hash(batch.tolist(), depth)
    return hash(tuple(batch_hash(part, depth - 1) for part in _parts(batch))) if depth else 0


def _is_native_array(kind: type) -> bool:
    """Whether it has a `tolist` that is written in C, and is no subclass from another package."""
    method = getattr(kind, "tolist", None)
    home = method.__objclass__.__module__ if isinstance(method, types.MethodDescriptorType) else ""
    return home.partition(".")[0] == kind.__module__


def _parts(index: Any) -> list[Any]:
    kind = type(index)
    for base in list, tuple:
        if issubclass(kind, base):
            return list(base.__iter__(index))
    if issubclass(kind, dict):
        return list(dict.values(index))
    if kind is slice:
        return [index.start, index.stop, index.step]
    if "__dataclass_fields__" in vars(kind) and "__slots__" not in vars(kind):
        return list(object.__getattribute__(index, "__dict__").values())
    return []
