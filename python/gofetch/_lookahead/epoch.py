"""The job's side of looking ahead: when to send a scout, and whether what it foresaw comes true."""

import collections
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from .._runtime import abi_gen, native
from .._scout import iterable, map_style
from .plan_end import PlanEnd
from .process import Outcome, Scout

_HORIZON, _HORIZON_LIMIT = 1 << 16, 1 << 19  # samples that one scout looks ahead
_FAILURE_LIMIT = 3
_CAUTIOUS_AFTER, _CRASH_LIMIT = 2, 4


def _new_plan_id() -> int:
    return time.monotonic_ns()


class History:
    """What earlier epochs have shown about one loader."""

    def __init__(self, number: int) -> None:
        self.name = f"{os.getpid()}:{number}"
        self.scout: Scout | None = None
        self.incarnation = 0  # the engine that the last scout spoke to
        self.failures = 0  # scouts in a row that were of no use
        self.crashes = 0  # scouts in a row that died or hung
        self.background_position = 0
        self.unordered = False
        self.fragile = False

    def send(self, work: Callable[[Scout], Outcome], mark_limit: int, planned: int) -> Scout:
        if self.scout is not None:
            self.scout.dismiss()
        self.incarnation = native.incarnation()
        self.scout = Scout(work, mark_limit, planned)
        return self.scout

    def may_send(self) -> bool:
        first = self.scout is None
        return (first or not native.resting()) and Scout.affordable(first)

    @property
    def cautious(self) -> bool:
        """Whether scouts are to run no more of a sample than comes before its first open."""
        return self.crashes >= _CAUTIOUS_AFTER

    def engine_is_new(self) -> bool:
        return bool(self.scout is not None and self.incarnation != native.incarnation())


class Epoch:
    """Follows one pass over a sampler."""

    def __init__(self, history: History, reader: object, source: int) -> None:
        self._end = PlanEnd(reader)
        self.source = source
        self._history = history
        self._began = time.monotonic()
        self._plan = native.Plan(history.name, "ordered", _new_plan_id())
        self._scout: Scout | None = None
        self._first = 0  # the batch that the scout's first mark stands for
        self._unchecked: collections.deque[tuple[int, int]] = collections.deque(maxlen=1024)
        self._drawn = self._received = self._samples = 0

    def count_received(self) -> tuple[int, int]:
        self._received += 1
        if self._scout is not None:
            shared = self._scout.shared
            shared.passed = self._received
            if shared.outcome == Outcome.END and self._received >= shared.planned:
                self._end.spare_scout()
        return self._plan.id, self._received

    def end(self, exhausted: bool = False) -> None:
        """Called when the reader will take no more batches of this pass."""
        if exhausted:
            self._end.spare_scout()
        self._end.now()

    def drew(self, batch: Any, describe: Callable[[], map_style.Loader]) -> None:
        """Called with each batch of indices that the real sampler has just given."""
        history, number = self._history, self._drawn
        self._drawn += 1
        self._samples += len(batch) if type(batch) is list else 1
        if history.engine_is_new():
            self._forget()
            history.background_position, history.scout = 0, None
        if history.unordered:
            self._plan_background(describe)
            return
        if self._scout is not None:
            self._scout.shared.drawn = number
            self._unchecked.append((number, map_style.fingerprint(batch)))
            self._check(self._scout)
        if self._due(number) and history.may_send():
            planned = max(number, self._scout.shared.planned) if self._scout else number
            horizon = self._horizon()
            work = functools.partial(map_style.plan_epoch, self._loader(describe), self._plan, batch, number, horizon)
            self._scout, self._first = history.send(work, horizon + 1, planned), number
            self._scout.shared.drawn = number
            self._end.follow(self._plan.id, self._scout)
            self._unchecked.clear()

    def _loader(self, describe: Callable[[], map_style.Loader]) -> map_style.Loader:
        history = self._history
        history.fragile |= history.scout is not None and history.scout.shared.outcome == Outcome.SPOILED
        return dataclasses.replace(describe(), cautious=history.cautious, fragile=history.fragile)

    def _forget(self) -> None:
        if self._scout is not None:
            self._scout.dismiss()
            native.drop(self._plan.id)
            self._end.follow(0)
        self._scout, self._plan = None, native.Plan(self._history.name, "ordered", _new_plan_id())

    def _check(self, scout: Scout) -> None:
        while self._unchecked and self._unchecked[0][0] - self._first < scout.shared.mark_count:
            number, mark = self._unchecked.popleft()
            if scout.marks[number - self._first] != mark:
                # Workers are handed their first batches at once, so those match even where nothing later will.
                self._failed(number - self._first < self._drawn - self._received + 16)
                return
        if self._drawn - self._first > 256:
            self._history.failures = 0

    def _failed(self, quickly: bool) -> None:
        history = self._history
        self._forget()
        history.failures = history.failures + 1 if quickly else 0
        if history.failures >= _FAILURE_LIMIT:
            history.unordered, history.scout = True, None
            native.note("a sampler's order could not be known ahead, so its dataset was fetched as room allowed")

    def _due(self, number: int) -> bool:
        scout, history = self._scout, self._history
        if scout is None:
            useless = history.scout is not None and history.scout.shared.outcome == Outcome.NOTHING
            return not (useless or history.unordered or history.crashes >= _CRASH_LIMIT)
        outcome = scout.outcome()
        if outcome == Outcome.SPOILED:
            self._forget()
            return True
        if outcome == Outcome.FAILED:
            self._forget()
            history.crashes += 1
            if history.crashes == _CRASH_LIMIT:
                native.note("a sampler or dataset failed or hung when it was run ahead of the job")
            return history.crashes < _CRASH_LIMIT
        if outcome != Outcome.RUNNING:
            history.crashes = _CAUTIOUS_AFTER if history.cautious else 0
        return outcome == Outcome.MORE and 2 * (number - self._first) >= scout.shared.planned - self._first

    def _horizon(self) -> int:
        """Far enough that forking takes a hundredth of the time."""
        rate = self._samples / max(time.monotonic() - self._began, 1)
        return int(min(max(_HORIZON, 200 * rate * Scout.last_cost), _HORIZON_LIMIT))

    def _plan_background(self, describe: Callable[[], map_style.Loader]) -> None:
        history, last = self._history, self._history.scout
        if last is not None:
            if (outcome := last.outcome()) == Outcome.MORE:
                history.background_position = last.shared.planned
            elif outcome != Outcome.SPOILED:
                return
        if native.background_state() == abi_gen.BACKGROUND_WANTED and history.may_send():
            plan = native.Plan(history.name + ":background", "background", _new_plan_id())
            history.send(
                functools.partial(map_style.plan_background, self._loader(describe), plan, _HORIZON),
                1,
                history.background_position,
            )


class Stream:
    """Follows one pass over an IterableDataset, in the process that reads it."""

    def __init__(self, number: int, reader: object) -> None:
        self._history = History(number)
        self._end = PlanEnd(reader)
        self._first_count = self._count = native.opened_count()
        self._astray = False  # the job has opened a file that the scout has not named
        self._position = 0  # how many of the scout's files the job has gone through

    def fetching(self, iterator: Iterator[Any]) -> None:
        """Called before each batch is taken from the dataset's iterator."""
        history = self._history
        if history.failures < _FAILURE_LIMIT and self._due() and history.may_send():
            plan = native.Plan(history.name, "stream", _new_plan_id(), reader=os.getpid())
            self._count = native.opened_count()
            work = functools.partial(iterable.plan_stream, iterator, plan, self._count > self._first_count)
            self._end.follow(plan.id, history.send(work, _HORIZON, 0))
            history.failures += self._astray
            self._position, self._astray = 0, False

    def end(self) -> None:
        """Called when the dataset's iterator is exhausted."""
        self._end.now()

    def _due(self) -> bool:
        scout = self._history.scout
        if scout is None or self._astray or self._history.engine_is_new():
            return True
        outcome, named = scout.outcome(), scout.shared.mark_count
        if opens := native.opened_count() - self._count:
            coming = scout.marks[self._position : min(named, self._position + opens)].tolist()
            if (opened := native.last_opened()) in coming:
                self._position += coming.index(opened) + 1
                self._count += opens
                self._history.failures = 0
            elif self._position and scout.marks[self._position - 1] == opened:
                self._count += opens
            else:
                self._astray = outcome != Outcome.RUNNING or len(coming) == opens
        return self._astray or (outcome == Outcome.MORE and self._position > 0 and 2 * self._position >= named)
