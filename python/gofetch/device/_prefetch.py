"""Keeps a loader's next batches ready on the device."""

import collections
import copy
import dataclasses
import operator
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader

from .._integrations.torch import rng as _chance
from .._runtime import abi_gen
from . import _depth, _lanes, _sharing
from ._wrapper import LoaderWrapper

_T = TypeVar("_T")

_WATCHED_BATCHES = 3  # of an unknown loader, for draws and reused memory; the first may draw a seed
_MEASURE_MEMORY_EVERY = 32
_MEMORY_SHARE = 4  # the queue takes at most one part in so many of what is free
_EXIT_PATIENCE = 1.0


@dataclasses.dataclass
class Statistics:
    """What a Prefetcher has done, over all its epochs."""

    batches: int = 0
    bytes: int = 0
    stall_seconds: float = 0.0
    """How long the loop waited."""
    transfer_seconds: float = 0.0
    depth: int = 0
    """Batches kept ready now, and 0 while the loader is not read ahead."""
    reason: str | None = None
    """Why it is not."""


class Prefetcher(LoaderWrapper, Generic[_T]):
    """A loader whose batches arrive on a device. Other attributes, such as `dataset`, are the loader's."""

    loader: Iterable[_T]
    _OWN = "loader", "device", "statistics"

    def __init__(
        self, loader: Iterable[_T], lane: _lanes.Lane, depth: _depth.Depth, memory: int | None, ahead: bool | None
    ) -> None:
        self.loader, self.device, self.statistics = loader, lane.device, Statistics()
        self._lane, self._depth, self._memory, self._ahead = lane, depth, memory, ahead
        self._last: _Pump | None = None
        # For a loader that goes on where it stopped: its open epoch, and what was taken for one that ended early.
        self._resumes = False
        self._open: weakref.ref[Batches[_T]] | None = None
        self._unused: collections.deque[_lanes.Parcel | BaseException] = collections.deque()
        self._sending = threading.Lock()  # two epochs may be open at once, and share the lane's buffers

    def __bool__(self) -> bool:
        return bool(self.loader)

    def __getstate__(self) -> dict[str, Any]:
        if self._resumes and (self._last is not None or self._unused):
            raise TypeError("an iterator that has been read ahead cannot be copied, since the copy would skip batches")
        running = "_lane", "_last", "_open", "_unused", "_sending"
        return {name: value for name, value in vars(self).items() if name not in running}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy has the same settings, with buffers and statistics of its own."""
        vars(self).update(state)
        lane = _lanes.lane_to(self.device)
        Prefetcher.__init__(self, self.loader, lane, copy.copy(self._depth), self._memory, self._ahead)

    def __iter__(self) -> "Batches[_T]":
        self._resumes = _sharing.resumes(self.loader)
        if self._resumes and self._open and (batches := self._open()) is not None and not batches._ended:
            return batches
        # A loader may hand out the same iterator again, which the last epoch's thread must have let go of.
        same = isinstance(self.loader, Iterator) or getattr(self.loader, "persistent_workers", False)
        if self._last is not None and (self._last.stopped or same):
            self._last.stop(patience=None)
            self._unused += self._last.queue
            self._last = None
        batches = Batches(self, iter(self.loader))
        self._open = weakref.ref(batches)
        return batches

    def _next(self, source: Iterator[_T]) -> _T:
        self._lane.give_back()
        return next(source)

    def _send(self, batch: _T) -> _lanes.Parcel:
        with self._sending:
            return self._lane.send(batch)


def prefetch(
    loader: Iterable[_T],
    device: torch.device | str | int | None = None,
    *,
    depth: int | None = None,
    memory: int | None = None,
    ahead: bool | None = None,
) -> Prefetcher[_T]:
    """Wraps a loader so that its batches are copied to a device while the loop works on earlier ones.

    Args:
        loader: a DataLoader, or any iterable of tensors or of containers of them.
        device: by default the current GPU, or the CPU where there is none.
        depth: batches to keep ready, from 1 to 8. By default it follows the loop's stalls and the free memory.
        memory: the most bytes that they may take. One batch is always allowed.
        ahead: whether a thread may take batches before the loop asks. By default it does only where that cannot
            change a batch or a random number; `statistics.reason` says when it does not.
    """
    if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
        raise TypeError(f"prefetch takes a loader or another iterable, not {type(loader).__name__}")
    if depth is not None and not _depth.LEAST <= operator.index(depth) <= _depth.MOST:
        raise ValueError(f"depth is {depth}; give {_depth.LEAST} to {_depth.MOST} batches, or None to let it adapt")
    if memory is not None and operator.index(memory) < 0:
        raise ValueError(f"memory is {memory}; give a number of bytes, or None for a quarter of what is free")
    limits = _depth.Depth(depth, depth) if depth else _depth.Depth()
    return Prefetcher(loader, _lanes.lane_to(_lanes.choose(device)), limits, memory, ahead)


class _Pump:
    """The thread that reads a loader. It holds no reference to the iterator that it feeds, so a `break` can end it."""

    def __init__(self, source: Iterator[Any], owner: Prefetcher[Any]) -> None:
        self.stopped = self._asked = False
        self._keeps = owner._resumes  # whether the queue outlasts a stop
        self.queue: collections.deque[_lanes.Parcel | BaseException] = collections.deque()
        self._changed = threading.Condition()
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self._thread = threading.Thread(target=self._run, args=(source, owner, *modes), name="gofetch", daemon=True)
        self._thread.start()

    def _run(self, source: Iterator[Any], owner: Prefetcher[Any], gradients: bool, inference: bool) -> None:
        try:
            owner._lane.enter_thread()
            with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
                while self._wait_for_room(owner._depth):
                    item: _lanes.Parcel | Exception
                    try:
                        item = owner._send(owner._next(source))
                    except Exception as error:
                        item = error
                    self._put(item)
                    if isinstance(item, StopIteration):
                        return
                    # A DataLoader can go on after an error, but only if the loop does.
                    if isinstance(item, Exception):
                        self._wait_until_asked()
                    del item
        except BaseException as error:
            self._put(error)
            self._put(StopIteration())

    def _wait_for_room(self, depth: _depth.Depth) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self.stopped or len(self.queue) < depth.value)
            return not self.stopped

    def _wait_until_asked(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.stopped or (self._asked and not self.queue))

    def _put(self, item: _lanes.Parcel | BaseException) -> None:
        with self._changed:
            if self._keeps or not self.stopped:
                self.queue.append(item)
            self._changed.notify_all()

    def take(self) -> tuple[_lanes.Parcel | BaseException, int]:
        """The next item, and how many were ready."""
        with self._changed:
            ready, self._asked = len(self.queue), True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.queue or self.stopped)
            self._asked = False
            self._changed.notify_all()
            return StopIteration() if self.stopped else self.queue.popleft(), ready

    def stop(self, patience: float | None) -> None:
        with self._changed:
            self.stopped = True
            if not self._keeps:
                self.queue.clear()
            self._changed.notify_all()
        if self._thread is not threading.current_thread():
            self._thread.join(patience)


class Batches(Generic[_T]):
    """One epoch of a Prefetcher."""

    def __init__(self, owner: Prefetcher[_T], source: Iterator[_T]) -> None:
        self._owner, self._source = owner, source
        self._pump: _Pump | None = None
        self._ended = False
        self._taken, self._largest, self._room = 0, 1, 0
        self._returned_at = time.perf_counter()
        self._watched = 0
        self._seen: dict[int, Any] = {}  # the watched batches' tensors by address, held so that no other gets it
        reason = "ahead=False" if owner._ahead is False else None
        if owner._ahead is None:
            reason = _sharing.obstacle(owner.loader) or owner._lane.obstacle()
            # A DataLoader with an __iter__ of its own may do anything to its batches.
            stock = isinstance(owner.loader, DataLoader) and type(source).__module__.startswith("torch.")
            if reason is None and not stock and type(owner.loader) not in (list, tuple):
                self._watched = _WATCHED_BATCHES
        self._reason = owner.statistics.reason = reason

    def __iter__(self) -> "Batches[_T]":
        return self

    def __len__(self) -> int:
        return len(self._source)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self._source)

    def __getattr__(self, name: str) -> Any:
        if name == "_source" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def __next__(self) -> _T:
        if self._ended:
            raise StopIteration
        asked_at, unused = time.perf_counter(), self._owner._unused
        if self._pump is None and self._reason is None and self._taken >= self._watched and not unused:
            self._pump = self._owner._last = _Pump(self._source, self._owner)
            weakref.finalize(self, self._pump.stop, _EXIT_PATIENCE)
        item, ready = self._pump.take() if self._pump else (unused.popleft() if unused else self._take_now(), 0)
        if isinstance(item, BaseException):
            if isinstance(item, StopIteration) and self._pump is not None:
                self._ended = True
                self._pump.stop(_EXIT_PATIENCE)
            try:
                raise item
            finally:
                del item  # or the error and this frame would keep each other, and the workers, alive
        batch: _T = self._owner._lane.receive(item)
        self._record(item.size, ready, asked_at)
        return batch

    def _take_now(self) -> _lanes.Parcel:
        watched = self._taken < self._watched
        before = _chance.state() if watched and self._taken else None
        batch = self._owner._next(self._source)
        if watched:
            places = _sharing.places(batch)
            if before is not None and _chance.state() != before:
                self._reason = self._owner.statistics.reason = "it draws from the loop's random generators"
            elif places.keys() & self._seen:
                self._reason = self._owner.statistics.reason = "it puts its batches in the memory of earlier ones"
            self._seen = self._seen | places if self._taken + 1 < self._watched else {}
        return self._owner._send(batch)

    def _record(self, size: int, ready: int, asked_at: float) -> None:
        owner, statistics, now = self._owner, self._owner.statistics, time.perf_counter()
        if self._pump is not None:
            if not self._room or self._taken % _MEASURE_MEMORY_EVERY == 0:
                self._room = max(owner._lane.free_memory() // _MEMORY_SHARE, 1)
            self._largest = max(self._largest, size)
            room = self._room if owner._memory is None else min(self._room, owner._memory)
            stall, interval = now - asked_at, now - self._returned_at
            owner._depth.observe(ready=ready, stall=stall, interval=interval, affordable=room // self._largest)
        _report(size, owner._lane.seconds - statistics.transfer_seconds)
        self._taken, self._returned_at = self._taken + 1, now
        statistics.batches += 1
        statistics.bytes += size
        statistics.stall_seconds += now - asked_at
        statistics.transfer_seconds = owner._lane.seconds
        statistics.depth = owner._depth.value if self._pump else 0

    def close(self) -> None:
        """Ends the epoch and its thread. Dropping the iterator does the same."""
        if self._pump is not None:
            self._pump.stop(_EXIT_PATIENCE)
        self._source, self._ended = iter(()), True


def _report(size: int, seconds: float) -> None:
    """Tells the engine, if this job has one."""
    hooks = sys.modules.get("_gofetch._runtime.native") or sys.modules.get("gofetch._runtime.native")
    if hooks is not None and hooks.attach():
        hooks.count(abi_gen.TRANSFER_BYTES, size)
        hooks.count(abi_gen.TRANSFER_TIME, int(seconds * 1e9))
