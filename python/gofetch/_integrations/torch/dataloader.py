"""Patches the DataLoader's iterators and fetchers, to follow the sampler and to time the batches.

The real sampler iterator is never advanced, wrapped or replaced, and `DataLoader` itself is left alone.
"""

import contextlib
import functools
import signal
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..._lookahead.epoch import Epoch, History, Stream
from ..._lookahead.process import Scout
from ..._metrics import costs, loop
from ..._runtime import native
from ..._runtime.patching import hooked, unseen
from ..._scout.map_style import Loader

_T = TypeVar("_T")
_ITERABLE = 1


class _Beside(Generic[_T]):
    """State kept for the job's objects without touching them: no attribute, no `__hash__`, no strong reference."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[weakref.ref[Any], _T]] = {}

    def get(self, owner: object) -> _T | None:
        item = self._items.get(id(owner))
        return item[1] if item else None

    def put(self, owner: object, value: _T) -> _T:
        number, items = id(owner), self._items
        # The callback is no Python code, in which the exception of a signal handler would be discarded.
        with contextlib.suppress(TypeError):  # such as a list used as a sampler
            items[number] = weakref.ref(owner, functools.partial(items.pop, number)), value
        return value


_histories: _Beside[History] = _Beside()  # by index sampler, which lives as long as its loader
_epochs: _Beside[Epoch] = _Beside()  # by iterator
_generators: _Beside[Any] = _Beside()  # by iterator
_streams: _Beside[Stream] = _Beside()  # by fetcher
_epochs_begun: _Beside[int] = _Beside()  # by loader
_timed: set[type] = set()
_broken = False


def patch() -> None:
    if not native.attach():
        return
    native.intercept()
    try:
        dataloader, fetch = sys.modules["torch.utils.data.dataloader"], sys.modules["torch.utils.data._utils.fetch"]
        base, single = dataloader._BaseDataLoaderIter, dataloader._SingleProcessDataLoaderIter
        hooks: list[tuple[type, str, Callable[..., Any]]] = [
            (base, "_next_index", _next_index),
            (base, "__init__", _begin),
            (base, "_reset", _reset),
            (single, "__init__", _reset),
            (fetch._MapDatasetFetcher, "fetch", _fetch),
            (fetch._IterableDatasetFetcher, "fetch", _fetch_from_stream),
        ]
        if hasattr(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers"):
            hooks.append((dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers", _close))
        if any(hooked(getattr(owner, name)) for owner, name, _ in hooks):
            return
        for iterator in single, dataloader._MultiProcessingDataLoaderIter:
            _time_batches(iterator)
    except (AttributeError, KeyError) as error:
        _give_up(error)
        return
    for owner, name, hook in hooks:
        _wrap(owner, name, hook)


def _give_up(error: Exception) -> None:
    global _broken
    _broken = True
    version = getattr(sys.modules.get("torch"), "__version__", "?")
    native.note(f"the DataLoader of torch {version} is not as GoFetch knows it ({error}), so its order was not read")


def _wrap(owner: type, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, unseen(functools.partial(hook, original), original))


def _safely(step: Callable[..., None], *arguments: Any) -> None:
    """Runs a step of GoFetch's own, whose failure must not reach the job."""
    if not _broken and not Scout.inside:
        try:
            step(*arguments)
        except Exception as error:
            # The job's signal handlers run in whatever code is running, and their errors are the job's.
            if _from_signal_handler(error):
                raise
            _give_up(error)


def _from_signal_handler(error: Exception) -> bool:
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "__func__", handler), "__code__", None) for handler in handlers}
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code not in codes:
        frames = frames.tb_next
    return frames is not None


def _begin(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    _safely(loop.workers_start)
    return original(*arguments, **keywords)


def _reset(original: Callable[..., Any], iterator: Any, loader: Any, *arguments: Any, **keywords: Any) -> Any:
    _safely(_count_epoch, loader)
    result = original(iterator, loader, *arguments, **keywords)
    _safely(loop.epoch_begins, loader)
    _safely(costs.epoch_begins, loader)
    _generators.put(iterator, getattr(loader, "generator", None))
    if epoch := _epochs.get(iterator):
        epoch.source = 0
        epoch.end()
    return result


def _close(original: Callable[..., Any], iterator: Any, finalizing: Callable[[], bool] = sys.is_finalizing) -> Any:
    """Also runs while the interpreter exits, when this module's names may be gone."""
    if not finalizing() and (epoch := _epochs.get(iterator)):
        epoch.end(exhausted=getattr(iterator, "_tasks_outstanding", None) == 0)
    return original(iterator)


def _count_epoch(loader: Any) -> None:
    number = _epochs_begun.get(loader) or 0
    native.epoch_begins(number)
    _epochs_begun.put(loader, number + 1)


def _next_index(original: Callable[..., Any], iterator: Any, *arguments: Any, **keywords: Any) -> Any:
    index = original(iterator, *arguments, **keywords)
    _safely(_drew, iterator, index)
    return index


def _drew(iterator: Any, index: Any) -> None:
    if type(iterator) not in _timed:
        _time_batches(type(iterator))
    if iterator._dataset_kind == _ITERABLE or not native.plans_wanted():
        return
    epoch = _epochs.get(iterator)
    if epoch is None or epoch.source != id(iterator._sampler_iter):
        if epoch is not None:
            epoch.end()
        sampler = iterator._index_sampler
        history = _histories.get(sampler) or _histories.put(sampler, History(id(sampler)))
        epoch = _epochs.put(iterator, Epoch(history, iterator, id(iterator._sampler_iter)))
    epoch.drew(index, lambda: _describe(iterator))


def _describe(iterator: Any) -> Loader:
    return Loader(
        dataset=iterator._dataset,
        sampler=iterator._index_sampler,
        order=iterator._sampler_iter,
        batched=iterator._auto_collation,
        collate=iterator._collate_fn,
        seeding=None if iterator._persistent_workers else _generators.get(iterator),
        become_worker=functools.partial(_become_worker, iterator),
    )


def _become_worker(iterator: Any) -> None:
    """Makes a scout look like worker 0, since datasets often open their files in `worker_init_fn`."""
    if iterator._num_workers:
        worker: Any = sys.modules["torch.utils.data._utils.worker"]
        worker._worker_info = worker.WorkerInfo(
            id=0, num_workers=iterator._num_workers, seed=iterator._base_seed, dataset=iterator._dataset
        )
        if iterator._worker_init_fn is not None:
            iterator._worker_init_fn(0)


def _time_batches(kind: type) -> None:
    """Hooks `_next_data` rather than `__next__`, whose warnings name their caller."""

    def next_data(original: Callable[..., Any], iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        began = time.monotonic_ns()
        if type(iterator) is kind:
            _safely(loop.loop_asks, iterator)
        try:
            batch = original(iterator, *arguments, **keywords)
        except StopIteration:
            if epoch := _epochs.get(iterator):
                epoch.end(exhausted=True)
            raise
        if type(iterator) is kind and not Scout.inside:  # and not a subclass, which has a hook of its own
            epoch = _epochs.get(iterator)
            native.received(*(epoch.count_received() if epoch else (0, 0)), time.monotonic_ns() - began)
            costs.charge()
            _safely(loop.loop_receives, iterator, batch)
        return batch

    _wrap(kind, "_next_data", next_data)
    _timed.add(kind)


def _fetch(original: Callable[..., Any], fetcher: Any, *arguments: Any, **keywords: Any) -> Any:
    native.intercept()
    _safely(_name_worker)
    queued = 0 if Scout.inside else loop.making()
    before = native.fetching(True)
    began, used = time.monotonic_ns(), time.thread_time_ns()
    try:
        batch = original(fetcher, *arguments, **keywords)
    finally:
        native.fetching(before)
    if not before and not Scout.inside:  # a loader inside a dataset is part of the outer one's sample
        indices = arguments[0] if arguments and getattr(fetcher, "auto_collation", False) else None
        samples = len(indices) if isinstance(indices, (list, tuple)) else 1
        native.made(samples, time.monotonic_ns() - began, time.thread_time_ns() - used)
        costs.charge()
        loop.made(queued)
    return batch


def _name_worker() -> None:
    if worker := sys.modules["torch.utils.data"].get_worker_info():
        native.worker(worker.id)


def _fetch_from_stream(original: Callable[..., Any], fetcher: Any, *arguments: Any, **keywords: Any) -> Any:
    _safely(_streaming, fetcher)
    exhausted = False
    try:
        return _fetch(original, fetcher, *arguments, **keywords)
    except StopIteration:
        exhausted = True
        raise
    finally:
        if (exhausted or getattr(fetcher, "ended", False)) and (stream := _streams.get(fetcher)):
            stream.end()


def _streaming(fetcher: Any) -> None:
    if not fetcher.ended and native.plans_wanted():
        stream = _streams.get(fetcher) or _streams.put(fetcher, Stream(id(fetcher.dataset), fetcher))
        stream.fetching(fetcher.dataset_iter)
