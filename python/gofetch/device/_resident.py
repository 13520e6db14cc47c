"""Keeps a small, deterministic dataset on the device, and makes its batches there."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils import data

from .._integrations.torch import rng as _chance
from .._sample_cache import serialize as _freezing
from . import _lanes, _nests
from ._wrapper import LoaderWrapper

_CHUNK = 256
_READ_TWICE_ONE_IN = 16
_MEMORY_SHARE = 2


class _Checked(data.Dataset[Any]):
    """A dataset that refuses to give a sample that could be different another time."""

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    # A worker_init_fn finds this in the dataset's place.
    def __getattr__(self, name: str) -> Any:
        if name == "_dataset" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def _get(self, indices: list[int]) -> Any:
        together = getattr(self._dataset, "__getitems__", None)
        return together(indices) if together else [self._dataset[index] for index in indices]

    def __getitems__(self, indices: list[int]) -> Any:
        before = _chance.state()
        samples = self._get(indices)
        again = slice(None, None, _READ_TWICE_ONE_IN)
        if _chance.state() != before or _freezing.freeze(self._get(indices[again])) != _freezing.freeze(samples[again]):
            raise ValueError(
                "the dataset's samples are random, so keeping them would change training;"
                " keep it without its augmentation, and augment each batch on the device"
            )
        return samples


def _join(chunks: list[Any]) -> Any:
    """One collated batch of all the samples."""
    first = _columns(chunks[0])
    columns = [list(_in_order_of(first, _columns(chunk))) for chunk in chunks]
    joined = iter(zip(*columns, strict=True))

    def join(_: Any) -> Any:
        parts = next(joined)
        if isinstance(parts[0], _Texts):
            return _Texts([text for part in parts for text in part.values], parts[0].kind)
        if len({(part.shape[1:], part.dtype) for part in parts}) != 1:
            raise ValueError("the dataset's samples differ in shape or type, so they cannot be kept as one tensor")
        return torch.cat(parts)

    return _nests.apply(join, first)


def _in_order_of(first: Any, chunk: Any) -> Iterator[Any]:
    """A chunk's columns in the order of the first chunk's, since samples may list the same keys in any order."""
    if isinstance(first, Mapping) and isinstance(chunk, Mapping) and set(first) == set(chunk):
        for key in first:
            yield from _in_order_of(first[key], chunk[key])
    elif isinstance(first, list | tuple) and isinstance(chunk, list | tuple) and len(first) == len(chunk):
        for parts in zip(first, chunk, strict=True):
            yield from _in_order_of(*parts)
    elif type(first) is type(chunk) and not isinstance(first, Mapping | list | tuple):
        yield from _nests.leaves(chunk)
    else:
        raise ValueError("the dataset's samples do not all have the same parts")


class _Texts:
    """Strings, which collating leaves as a sequence with one for each sample."""

    def __init__(self, values: list[Any], kind: type) -> None:
        self.values, self.kind = values, kind


def _columns(batch: Any) -> Any:
    def whole(value: Any) -> bool:
        return type(value) in (list, tuple) and bool(value) and all(isinstance(item, str | bytes) for item in value)

    return _nests.apply(lambda leaf: _Texts(list(leaf), type(leaf)) if whole(leaf) else leaf, batch, stop=whole)


def _check_collating(loader: data.DataLoader[Any]) -> None:
    if loader.collate_fn is not data.default_collate:
        raise ValueError("resident needs the default collate_fn, since another may treat each batch differently")


class Resident(LoaderWrapper):
    """A DataLoader whose dataset is on a device. Other attributes, such as `sampler`, are the loader's."""

    loader: data.DataLoader[Any]
    _OWN = "loader", "device", "bytes"

    def __init__(self, loader: data.DataLoader[Any], device: torch.device, memory: int) -> None:
        self.loader, self.device = loader, device
        self._begun = False
        chunks, self.bytes = [], 0
        reader = data.DataLoader(
            _Checked(loader.dataset),
            batch_size=_CHUNK,
            num_workers=loader.num_workers,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            generator=torch.Generator(),  # so that the job's own generators do not move
        )
        for done, chunk in enumerate(reader, 1):
            self.bytes += sum(_nests.size(leaf) for leaf in _nests.leaves(chunk) if isinstance(leaf, torch.Tensor))
            total = len(reader.dataset)  # type: ignore[arg-type]
            if (expected := self.bytes * total // min(done * _CHUNK, total)) > memory:
                raise ValueError(
                    f"the dataset would take {expected:,} bytes on {device}, and {memory:,} are allowed;"
                    " raise `memory`, or use prefetch"
                )
            # Cloned, since a worker's tensor holds a descriptor.
            chunks.append(_nests.apply(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, chunk))
        joined = _join(chunks) if chunks else None
        self._all = _nests.apply(lambda leaf: leaf.to(device) if isinstance(leaf, torch.Tensor) else leaf, joined)

    def __iter__(self) -> Iterator[Any]:
        """Draws the random numbers that the loader would, and when it would, so that a seeded job is unchanged."""
        loader = self.loader
        _check_collating(loader)  # it may have been assigned since
        order = iter(loader.batch_sampler)  # type: ignore[arg-type]
        if not (loader.persistent_workers and self._begun):
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)  # the workers' seed
            if loader.num_workers:  # torch asks twice, and a sampler may draw each time
                order = iter(loader.batch_sampler)  # type: ignore[arg-type]
        self._begun = True
        lead = loader.num_workers * (loader.prefetch_factor or 0)
        return self._batches(order, [indices for _, indices in zip(range(lead), order, strict=False)])

    def _batches(self, order: Iterator[Any], drawn: list[Any]) -> Iterator[Any]:
        while True:
            if (indices := next(order, None)) is not None:
                drawn.append(indices)
            if not drawn:
                return
            yield self._gather([operator.index(index) for index in drawn.pop(0)])

    def _gather(self, indices: list[int]) -> Any:
        length = len(self.loader.dataset)  # type: ignore[arg-type]
        if indices and not -length <= min(indices) <= max(indices) < length:  # on a GPU this would end the process
            raise IndexError(f"the sampler gave an index outside the dataset's {length:,} samples")
        rows = torch.tensor(indices, dtype=torch.int64, device="cpu").to(self.device, non_blocking=True)

        def pick(column: Any) -> Any:
            return column.kind(column.values[i] for i in indices) if isinstance(column, _Texts) else column[rows]

        return _nests.apply(pick, self._all)


def resident(
    loader: data.DataLoader[Any], device: torch.device | str | int | None = None, *, memory: int | None = None
) -> Resident:
    """Reads a DataLoader's whole dataset onto a device now, and returns a loader with the same batches.

    Args:
        loader: one with a map-style dataset, a batch size and the default `collate_fn`.
        device: by default the current GPU, or the CPU where there is none.
        memory: the most bytes to take; by default half of what is free.

    Raises:
        ValueError: if the samples are random, differ in shape or do not fit, or the loader is of another kind.
    """
    if not isinstance(loader, data.DataLoader):
        raise TypeError(f"resident takes a DataLoader, not {type(loader).__name__}")
    if isinstance(loader.dataset, data.IterableDataset) or loader.batch_sampler is None:
        raise ValueError("resident needs a dataset with indices, and a loader with a batch size")
    _check_collating(loader)
    chosen = _lanes.choose(device)
    return Resident(loader, chosen, _lanes.lane_to(chosen).free_memory() // _MEMORY_SHARE if memory is None else memory)
