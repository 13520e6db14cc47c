"""Plans Grain's reads. Its iterators count through a dataset that has been shuffled by index, so the order is known."""

import functools
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._lookahead.epoch import Epoch
from .._lookahead.history import History
from .._lookahead.process import Outcome, Scout
from .._lookahead.protocol import RandomSource
from .._runtime import native
from .._runtime.patching import Beside, from_signal_handler, hooked, unseen
from . import thread_pools

_GROUP = 16  # elements that count as one batch of a plan
_FRUITLESS_LIMIT = 4
_ONE_TO_ONE = "MapMapDataset", "MapWithIndexMapDataset", "_WithOptionsMapDataset", "_WithSeedMapDataset"


class _Adapter:
    """An iterator that has reached `start`, as a LoaderAdapter."""

    forks = False
    forecast = None

    def __init__(self, dataset: Any, start: int) -> None:
        self._start, self._length = start, len(dataset)
        self._dataset, self._size = _unbatched(dataset)
        self._maps: list[Callable[[Any], Any]] = []
        self.indices: Callable[[Any], Iterable[Any]] = functools.partial(_samples, self._size, len(self._dataset))

    def replay(self, exact: bool) -> None:
        return None

    def enter_scout(self) -> None:
        thread_pools.limit()
        self._maps = list(_later_maps()) if self._size == 1 else []

    def become_worker(self) -> None:
        pass

    def batches(self) -> Iterator[range]:
        return (_group(start, self._length) for start in range(self._start + _GROUP, self._length, _GROUP))

    def next_epoch(self) -> Iterable[Any]:
        return ()

    def size(self) -> int:
        return len(self._dataset)

    def load(self, index: int) -> Any:
        element = self._dataset[index]
        for function in self._maps:
            element = element if element is None else function(element)
        return element

    def cached(self) -> Callable[[Any], bool]:
        return lambda _: False

    def random_sources(self) -> list[RandomSource]:
        return []  # Grain seeds each element's generator from its index


def _later_maps() -> Iterator[Callable[[Any], Any]]:
    """In a scout: what the iterators that ask for this element will do to it. They may be the ones to read it."""
    callers: Iterator[Any] = (
        frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "__next__"
    )
    for iterator in callers:
        if (kind := type(iterator).__name__) == "_MapDatasetIterator":
            yield iterator._map_fn
        elif kind == "_RandomMapDatasetIterator":
            yield functools.partial(_map_at_random, iterator)
        elif kind != "_FilterDatasetIterator":
            return


def _map_at_random(iterator: Any, element: Any) -> Any:
    return iterator._map_fn(element, iterator._rng)


def _group(start: int, length: int) -> range:
    return range(start, min(start + _GROUP, length))


def _samples(size: int, length: int, group: range) -> range:
    return range(group.start * size, min(group.stop * size, length))


def _unbatched(dataset: Any) -> tuple[Any, int]:
    """The dataset of single samples beneath a batched one, and the size of a batch."""
    inner = dataset
    while type(inner).__name__ in _ONE_TO_ONE:
        inner = inner._parent
    return (inner._parent, inner._batch_size) if type(inner).__name__ == "BatchMapDataset" else (dataset, 1)


class _Pass:
    """One iterator's run through consecutive elements."""

    def __init__(self, iterator: Any, history: History) -> None:
        self.epoch = Epoch(history, iterator, 0)
        self.first = self.last = iterator._next_returned_index
        self._groups = 0

    def reach(self, iterator: Any, position: int) -> None:
        self.last, dataset = position, iterator._map_parent
        while (start := self.first + self._groups * _GROUP) <= position:
            if self._groups:
                native.progress(*self.epoch.count_received())
            self._groups += 1
            self.epoch.drew(_group(start, iterator._dataset_length), functools.partial(_Adapter, dataset, start))

    def finish(self) -> None:
        native.progress(*self.epoch.count_received())
        self.epoch.end(exhausted=True)


class _Passes:
    def __init__(self) -> None:
        self.broken = False
        self._by_iterator: Beside[_Pass] = Beside()
        self._histories: Beside[History] = Beside()  # by dataset
        self._latest: History | None = None
        self._fruitless = 0

    def advance(self, iterator: Any) -> None:
        position, current = iterator._next_returned_index, self._by_iterator.get(iterator)
        if current is not None and not current.last <= position <= current.last + 64 * _GROUP:  # its state was set
            current.epoch.end()
            current = None
        if position >= iterator._dataset_length:
            if current is not None and current.last < position:
                current.last = position
                current.finish()
        elif current is not None:
            current.reach(iterator, position)
        elif iterator._dataset_length > 1 and native.plans_wanted():
            self._by_iterator.put(iterator, _Pass(iterator, self._history(iterator._map_parent))).reach(
                iterator, position
            )

    def _history(self, dataset: Any) -> History:
        """An interleave makes a dataset of each shard. Once scouts find no files in those, ever fewer get one."""
        if history := self._histories.get(dataset):
            return history
        history, scout = History(id(dataset)), self._latest.scout if self._latest else None
        self._fruitless = self._fruitless + 1 if scout and scout.outcome() == Outcome.NOTHING else 0
        if self._fruitless > _FRUITLESS_LIMIT and self._fruitless.bit_count() > 1:
            history.scout = scout
        self._latest = self._histories.put(dataset, history)
        return history


_passes = _Passes()


def _stand_aside(error: Exception) -> None:
    _passes.broken = True
    version = getattr(sys.modules.get("grain"), "__version__", "?")
    native.note(
        f"the iterators of Grain {version} are not as GoFetch knows them ({error}), so their order was not read"
    )


def _next(original: Callable[..., Any], iterator: Any) -> Any:
    if not _passes.broken and not Scout.inside:
        try:
            _passes.advance(iterator)
        except Exception as error:
            if from_signal_handler(error):
                raise
            _stand_aside(error)
    before = native.fetching(True)  # with no threads, it makes the element itself
    try:
        return original(iterator)
    finally:
        native.fetching(before)


def _make(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    before, began, used = native.fetching(True), time.monotonic_ns(), time.thread_time_ns()
    try:
        return original(*arguments, **keywords)
    finally:
        native.fetching(before)
        if not Scout.inside:
            native.made(1, time.monotonic_ns() - began, time.thread_time_ns() - used)


def patch(prefetch: Any) -> None:
    native.intercept()
    try:
        kind = prefetch.PrefetchDatasetIterator
        original = kind.__next__
    except AttributeError as error:
        _stand_aside(error)
        return
    if not hooked(original):
        kind.__next__ = unseen(functools.partial(_next, original), original)
        if getter := getattr(prefetch, "_getitem", None):
            prefetch._getitem = unseen(functools.partial(_make, getter), getter)
