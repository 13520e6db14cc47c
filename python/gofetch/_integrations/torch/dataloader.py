"""Patches the DataLoader's iterators and fetchers, to follow the sampler and to time the batches.

The real sampler iterator is never advanced, wrapped or replaced, and `DataLoader` itself is left alone.
"""

import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from ..._lookahead.draws import Draws
from ..._lookahead.epoch import Epoch
from ..._lookahead.forecast import Forecast
from ..._lookahead.history import History
from ..._lookahead.process import Scout
from ..._lookahead.stream import Stream
from ..._metrics import costs, loop
from ..._runtime import native
from ..._runtime.patching import Beside, from_signal_handler, hooked, unseen
from .. import litdata
from . import adapter, metrics

_ITERABLE = 1

_histories: Beside[History] = Beside()  # by index sampler, which lives as long as its loader
_epochs: Beside[Epoch] = Beside()  # by iterator
_generators: Beside[Any] = Beside()  # by iterator
_streams: Beside[Stream | litdata.Chunks] = Beside()  # by fetcher
_draws: Beside[Draws] = Beside()  # by fetcher
_epochs_begun: Beside[int] = Beside()  # by loader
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
            (dataloader._MultiProcessingDataLoaderIter, "__init__", _begin),  # the base's warnings name its caller
            (base, "_reset", _reset),
            (single, "__init__", _reset),
            (fetch._MapDatasetFetcher, "fetch", _fetch_by_index),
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
    native.log(f"the hooks for torch {version} were given up: {error!r}")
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
            if from_signal_handler(error):
                raise
            _give_up(error)


def _begin(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    _safely(loop.workers_start)
    return original(*arguments, **keywords)


def _reset(original: Callable[..., Any], iterator: Any, loader: Any, *arguments: Any, **keywords: Any) -> Any:
    _safely(_count_epoch, loader)
    result = original(iterator, loader, *arguments, **keywords)
    _safely(metrics.epoch_begins, loader)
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
    epoch.drew(index, lambda: adapter.DataLoaderAdapter(iterator, _generators.get(iterator)))


def _time_batches(kind: type) -> None:
    """Hooks `_next_data` rather than `__next__`, whose warnings name their caller."""

    def next_data(original: Callable[..., Any], iterator: Any, *arguments: Any, **keywords: Any) -> Any:
        began = time.monotonic_ns()
        if type(iterator) is kind:
            _safely(metrics.loop_asks, iterator)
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
            _safely(metrics.loop_receives, iterator, batch)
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


def _fetch_by_index(original: Callable[..., Any], fetcher: Any, *arguments: Any, **keywords: Any) -> Any:
    _safely(_making, fetcher, *arguments, *keywords.values())
    began, used = time.monotonic(), time.thread_time()
    try:
        return _fetch(original, fetcher, *arguments, **keywords)
    finally:
        if draws := _draws.get(fetcher):
            _safely(draws.made, time.monotonic() - began, time.thread_time() - used)


def _making(fetcher: Any, batch: Any) -> None:
    if native.plans_wanted():
        draws = _draws.get(fetcher) or _draws.put(fetcher, _follow_draws(fetcher))
        draws.making(batch, lambda: adapter.FetcherAdapter(fetcher))


def _follow_draws(fetcher: Any) -> Draws:
    worker, processes = sys.modules["torch.utils.data"].get_worker_info(), sys.modules["multiprocessing"]
    if worker is None or (parent := processes.parent_process()) is None:
        return Draws(Forecast(os.getpid(), id(fetcher.dataset)), 0, 1, fetcher, in_loop=True)
    first = processes.current_process()._identity[-1] - worker.id  # a loader's workers are numbered in a row
    return Draws(Forecast(parent.pid, first), worker.id, worker.num_workers, fetcher, in_loop=False)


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
        if (stream := _streams.get(fetcher)) is None:
            listed = litdata.chunks(id(fetcher.dataset), fetcher, fetcher.dataset_iter)
            stream = _streams.put(fetcher, listed or Stream(id(fetcher.dataset), fetcher, adapter.enter_scout))
        stream.fetching(fetcher.dataset_iter)
