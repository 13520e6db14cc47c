"""A shuffle that reads in storage order."""

import random
from collections.abc import Iterator
from typing import Any, Generic, Protocol, TypeVar

from ._integrations.torch.workers import place, register_iterable

_Sample = TypeVar("_Sample", covariant=True)


class _Indexable(Protocol[_Sample]):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> _Sample: ...


class ShuffleBuffer(Generic[_Sample]):
    """Reads a dataset in runs of consecutive indices, and shuffles the samples in memory.

    For storage that is fast only when read in order, such as one large file on disks or in an object store. This
    changes training: samples that are stored together stay nearer to each other than under a full shuffle.

    If torch has been imported, it is an `IterableDataset`: give it to a DataLoader without `shuffle=True`. Workers and
    ranks divide the runs between them. Each epoch yields every sample once; with several ranks, the few that do not
    divide evenly are left out, so that all ranks take the same number of steps.

    Args:
        dataset: anything with `len` and integer indices, in the order in which it is stored.
        size: how many samples each worker holds in memory.
        run: how many consecutive samples are read at a time. The default, a sixteenth of `size`, has the buffer mix
            sixteen parts of the dataset.
        seed: with the epoch, it fixes the order. No global random stream is used.
        rank, world_size: this process's place in distributed training.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> "ShuffleBuffer[_Sample]":
        register_iterable(cls)
        return super().__new__(cls)

    def __init__(
        self,
        dataset: _Indexable[_Sample],
        size: int = 4096,
        *,
        run: int | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.run = max(1, size // 16) if run is None else run
        if size < 1 or self.run < 1:
            raise ValueError(f"size and run must be at least 1, and are {size} and {self.run}")
        if not 0 <= rank < world_size:
            raise ValueError(f"rank {rank} is not among {world_size} ranks")
        self.dataset, self.size, self.seed, self.rank, self.world_size = dataset, size, seed, rank, world_size
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch. Persistent workers, which never see the call, count epochs themselves."""
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.dataset) // self.world_size

    def __iter__(self) -> Iterator[_Sample]:
        epoch, self.epoch = self.epoch, self.epoch + 1
        return self._samples(epoch, *place())

    def _indices(self, epoch: int, first: int, end: int) -> Iterator[int]:
        """A stretch of the epoch's order of reading, which is the same in every worker and rank."""
        total = len(self.dataset)
        starts = list(range(0, total, self.run))
        random.Random(f"{self.seed} {epoch}").shuffle(starts)
        for start in starts:
            run = range(start, min(start + self.run, total))
            yield from run[max(first, 0) : max(end, 0)]
            first, end = first - len(run), end - len(run)

    def _samples(self, epoch: int, worker: int, workers: int) -> Iterator[_Sample]:
        first, end = (self.rank * len(self) + len(self) * part // workers for part in (worker, worker + 1))
        draw = random.Random(f"{self.seed} {epoch} {self.rank} {worker}")
        held: list[_Sample] = []
        for index in self._indices(epoch, first, end):
            held.append(self.dataset[index])
            if len(held) >= self.size:
                at = draw.randrange(len(held))
                held[at], held[-1] = held[-1], held[at]
                yield held.pop()
        draw.shuffle(held)
        yield from held
