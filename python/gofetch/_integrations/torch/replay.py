"""Reads the future of torch's own samplers, and the files of torchvision's folders, from their objects.

A stock sampler draws a whole pass into a list and then walks it. A copy of the list's iterator therefore gives the rest
of the pass, with no random number drawn and the real iterator left where it is.
"""

import bisect
import copy
import functools
import gc
import itertools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._lookahead import path_lists
from ..._lookahead.protocol import FilesOf, Replay
from ..._runtime.patching import ignoring

_SEQUENCES = list, tuple, range
_SEQUENCE_ITERATORS = type(iter([0])), type(iter((0,))), type(iter(range(0)))
_NEXT_EPOCH_LIMIT = 1 << 21  # samples; to draw a longer pass a second time would take too much of the job's memory
_ONE_FILE_LOADERS = "torchvision.datasets.folder", "torchvision.io.image"


def of(dataset: Any, sampler: Any, order: Iterator[Any], exact: bool) -> Replay | None:
    """`order` is the live iterator over the sampler."""
    if exact and _files(dataset, exact) is None:  # as for most loaders, whose samplers are then not looked at
        return None
    group: Callable[[Iterable[Any]], Iterator[Any]] = iter
    if type(sampler) is _data().BatchSampler:
        group = functools.partial(_batches, sampler.batch_size, sampler.drop_last)
        sampler, order = sampler.sampler, _inner(order)
    next_epoch = _next_epoch(sampler)
    rest = None if exact and next_epoch is None else _rest(sampler, order)
    if rest is None or (files := _files(dataset, exact)) is None:
        return None
    return Replay(group(rest), files, lambda: group(next_epoch() if next_epoch else ()))


def _data() -> Any:
    return sys.modules["torch.utils.data"]


def _batches(size: int, drop_last: bool, indices: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(indices)
    while (batch := list(itertools.islice(rest, size))) and not (drop_last and len(batch) < size):
        yield batch


def _inner(generator: Any) -> Any:
    """The one iterator that a suspended generator draws from, or None."""
    if type(generator) is not types.GeneratorType:
        return None
    parts = gc.get_referents(generator)
    parts += gc.get_referents(*(part for part in parts if type(part) is types.FrameType))  # before Python 3.11
    parts += gc.get_referents(*(part for part in parts if type(part) is types.CellType))  # where a closure shares it
    found = {id(part): part for part in parts if type(part) in (types.GeneratorType, *_SEQUENCE_ITERATORS)}
    return found.popitem()[1] if len(found) == 1 else None


def _rest(sampler: Any, order: Any) -> Iterator[Any] | None:
    """A copy of what a live iterator has yet to give."""
    data = _data()
    if type(sampler) is data.RandomSampler and (sampler.replacement or sampler.num_samples > len(sampler.data_source)):
        return None  # it draws as it goes
    if type(sampler) is data.SubsetRandomSampler:
        places = _rest(None, _inner(order))
        return map(sampler.indices.__getitem__, places) if places and type(sampler.indices) in _SEQUENCES else None
    while type(order) is types.GeneratorType:
        order = order.gi_yieldfrom if order.gi_frame else iter(())
    return copy.copy(order) if type(order) in _SEQUENCE_ITERATORS else None


def _next_epoch(sampler: Any) -> Callable[[], Iterable[Any]] | None:
    """Gives as much of the next pass as a scout could know. None where only a scout can tell."""
    data, kind = _data(), type(sampler)
    if kind in _SEQUENCES or kind is data.SequentialSampler:
        return lambda: sampler
    if kind in (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler):
        return tuple if sampler.generator is None else None
    if kind is data.DistributedSampler and sampler.total_size <= _NEXT_EPOCH_LIMIT:
        following = copy.copy(sampler)
        following.epoch += 1
        return lambda: following
    return None


def _files(dataset: Any, exact: bool) -> FilesOf | None:
    data = _data()
    if type(dataset) is data.Subset:
        inner, indices = _files(dataset.dataset, exact), dataset.indices
        return (lambda index: inner(indices[index])) if inner and type(indices) in _SEQUENCES else None
    if type(dataset) is data.ConcatDataset:
        parts = [files for part in dataset.datasets[:64] if (files := _files(part, exact))]
        starts = [0, *dataset.cumulative_sizes[:-1]]
        return functools.partial(_of_part, parts, starts) if len(parts) == len(starts) else None
    if _is_plain_folder(dataset):
        samples = dataset.samples
        return lambda index: [samples[index][0]]
    if not exact:
        with ignoring(Exception):
            return path_lists.find(dataset, len(dataset))
    return None


def _of_part(parts: list[FilesOf], starts: list[int], index: int) -> Any:
    at = bisect.bisect_right(starts, index) - 1
    return parts[at](index - starts[at])


def _is_plain_folder(dataset: Any) -> bool:
    """Whether it is an ImageFolder whose samples open the one file that is listed for each."""
    folder, kind = sys.modules.get("torchvision.datasets.folder"), type(dataset)
    return (
        folder is not None
        and getattr(kind, "__getitem__", None) is folder.DatasetFolder.__getitem__
        and not hasattr(kind, "__getitems__")
        and type(dataset.samples) is list
        and type(dataset.loader) is types.FunctionType
        and dataset.loader.__module__ in _ONE_FILE_LOADERS
        and dataset.target_transform is None
    )
