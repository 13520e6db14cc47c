"""A live DataLoader iterator, as a LoaderAdapter."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._lookahead.forecast import Forecast
from ..._lookahead.process import Scout
from ..._lookahead.protocol import RandomSource, Replay
from ..._sample_cache import prepared
from .. import lhotse, thread_pools
from . import replay, rng


def enter_scout() -> None:
    if Scout.runs_fork_handlers():  # or torch would wait for the threads of its old pool
        sys.modules["torch"].set_num_threads(1)
    sys.modules["torch"].get_num_threads()  # a thread's first call sets OpenMP's number
    thread_pools.limit()


class DataLoaderAdapter:
    def __init__(self, iterator: Any, generator: Any) -> None:
        """The generator is the loader's own, or None."""
        self._iterator, self._generator = iterator, generator
        self._dataset, self._collate = iterator._dataset, iterator._collate_fn
        self._sampler, self._order = iterator._index_sampler, iterator._sampler_iter
        self._batched = bool(iterator._auto_collation)
        self.forecast = Forecast(
            os.getpid(), iterator._workers[0]._identity[-1] if iterator._num_workers else id(self._dataset)
        )
        self._set_next_epoch: Callable[[], object] = tuple
        self.indices: Callable[[Any], Iterable[Any]] = iter if self._batched else lhotse.samples_of

    @property
    def forks(self) -> bool:
        workers = getattr(self._iterator, "_workers", ())
        return any(type(getattr(w, "_popen", None)).__module__ == "multiprocessing.popen_fork" for w in workers)

    def replay(self, exact: bool) -> Replay | None:
        if exact and (getattr(self._iterator, "_worker_init_fn", None) is not None or prepared.enabled()):
            return None
        return replay.of(self._dataset, self._sampler, self._order, exact)

    def enter_scout(self) -> None:
        enter_scout()
        # The number is read now, since some samplers raise it themselves at their end.
        if (counter := _epoch_counter(self._sampler)) is not None:
            self._set_next_epoch = functools.partial(counter.set_epoch, counter.epoch + 1)

    def become_worker(self) -> None:
        """Makes a scout look like worker 0, since datasets often open their files in `worker_init_fn`."""
        iterator = self._iterator
        if iterator._num_workers:
            worker: Any = sys.modules["torch.utils.data._utils.worker"]
            worker._worker_info = worker.WorkerInfo(
                id=0, num_workers=iterator._num_workers, seed=iterator._base_seed, dataset=self._dataset
            )
            if iterator._worker_init_fn is not None:
                iterator._worker_init_fn(0)

    def batches(self) -> Iterator[Any]:
        order: Iterator[Any] = self._order
        return order

    def next_epoch(self) -> Iterable[Any]:
        self._set_next_epoch()
        if self._generator is not None and not self._iterator._persistent_workers:
            torch = sys.modules["torch"]  # a new iterator first draws its workers' seed
            torch.empty((), dtype=torch.int64).random_(generator=self._generator)
        sampler: Iterable[Any] = self._sampler
        return sampler

    def size(self) -> int:
        return len(self._dataset)

    def load(self, index: Any) -> Any:
        dataset = self._dataset
        many = self._batched and getattr(dataset, "__getitems__", None)
        samples = many([index]) if many else [dataset[index]] if self._batched else dataset[index]
        return _collated(self._collate, samples)

    def cached(self) -> Callable[[Any], bool]:
        return prepared.cached(self._dataset)

    def random_sources(self) -> list[RandomSource]:
        return rng.shared_sources()


class FetcherAdapter:
    """A worker's fetcher, as a WorkerAdapter. It keeps no reference to the fetcher."""

    def __init__(self, fetcher: Any) -> None:
        self._dataset, self._collate, self._batched = fetcher.dataset, fetcher.collate_fn, fetcher.auto_collation
        self._many = getattr(self._dataset, "__getitems__", None) if self._batched else None
        self._sources = [*rng.shared_sources(), *rng.own_sources(self._dataset)]

    def random_sources(self) -> list[RandomSource]:
        return self._sources

    def enter_scout(self) -> None:
        enter_scout()

    def units(self, batch: Any) -> Iterable[Any]:
        units: Iterable[Any] = batch if self._batched and not self._many else [batch]
        return units

    def load(self, unit: Any) -> Any:
        return self._many(unit) if self._many else self._dataset[unit]

    def collate(self, loaded: list[Any]) -> None:
        _collated(self._collate, loaded if self._batched and not self._many else loaded[-1])


def _collated(collate: Callable[[Any], Any], samples: Any) -> Any:
    """The job's own function may draw, or open the files that the dataset only names."""
    return samples if getattr(collate, "__module__", None) == "torch.utils.data._utils.collate" else collate(samples)


def _epoch_counter(sampler: Any) -> Any:
    """The sampler, or the one inside it, that is told the epoch."""
    for _ in range(8):
        if hasattr(sampler, "set_epoch") and type(getattr(sampler, "epoch", None)) is int:
            return sampler
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return None
