"""Decides whether a loader can be read ahead of its loop with no change to what either of them draws."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from . import _nests

# These draw nothing once their first index is out, which is before `iter(loader)` returns.
_DRAW_FIRST = (data.SequentialSampler, data.DistributedSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


def obstacle(loader: Any) -> str | None:
    """Why a loader's batches must be taken only as the loop asks for them, if that can be told beforehand."""
    if hasattr(loader, "state_dict"):
        return "its checkpoints would count batches that the loop has not had"
    if not isinstance(loader, data.DataLoader):
        return None
    if loader.num_workers == 0:
        return "it has no workers, so its dataset shares the loop's random generators"
    if loader.persistent_workers:
        return "after an early break its persistent workers would have drawn more random numbers"
    if isinstance(loader.dataset, data.IterableDataset):
        return None
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    if type(sampler) in (*_DRAW_FIRST, list, tuple, range):
        return None
    if type(sampler) is data.RandomSampler and sampler.generator is None:
        return None
    return f"its {type(sampler).__name__} may draw from a generator, or read state, that the loop shares"


def resumes(loader: Any) -> bool:
    """Whether a second loop over it goes on where the first stopped, as over a generator."""
    if not isinstance(loader, Iterator):
        return False
    code = getattr(type(loader).__iter__, "__code__", None)
    return code is None or code.co_code == (lambda self: self).__code__.co_code  # any other may rewind it


def places(batch: Any) -> dict[int, Any]:
    """A batch's tensors and arrays, by the address of their numbers."""
    found = {}
    for leaf in _nests.leaves(batch):
        if type(leaf) is torch.Tensor and _nests.size(leaf):
            found[leaf.data_ptr()] = leaf
        elif (type(leaf).__module__, type(leaf).__name__) == ("numpy", "ndarray") and leaf.size:
            found[leaf.ctypes.data] = leaf
    found.pop(0, None)  # a meta tensor's
    return found
