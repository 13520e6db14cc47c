"""Follows one pass over a sampler: when to plan, in which way, and whether what was predicted comes true."""

import collections
import functools
import time
from collections.abc import Callable
from typing import Any

from .._runtime import abi_gen, native
from .._runtime.patching import ignoring
from .._scout import map_style
from .batch_hash import batch_hash
from .history import CAUTIOUS_AFTER, FAILURE_LIMIT, HORIZON, History, loader_draws, new_plan_id
from .plan_end import PlanEnd
from .process import Outcome, Scout
from .protocol import LoaderAdapter
from .replay import Replayer

_HORIZON_LIMIT = 1 << 19
_CRASH_LIMIT = 4


class Epoch:
    """An integration makes one for each pass, and calls `drew`, `count_received` and `end`.

    The reader is the loader's iterator, to which it keeps only a weak reference.
    """

    def __init__(self, history: History, reader: object, source: int) -> None:
        self.source = source
        self._history, self._end = history, PlanEnd(reader)
        self._began = time.monotonic()
        self._plan = native.Plan(history.name, "ordered", new_plan_id())
        self._replayer: Replayer | None = None
        self._scout: Scout | None = None
        self._first = 0  # the batch that the scout's first hash stands for
        self._unchecked: collections.deque[tuple[int, int]] = collections.deque(maxlen=1024)
        self._drawn = self._received = self._samples = 0

    def count_received(self) -> tuple[int, int]:
        """Called when the loop gets a batch. Returns the plan's id, and how many batches that makes."""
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
        self._replayer = None
        self._end.now()

    def drew(self, batch: Any, adapt: Callable[[], LoaderAdapter]) -> None:
        """Called with each batch of indices that the real sampler has just given."""
        history, number = self._history, self._drawn
        self._drawn += 1
        loader_draws()
        self._samples += len(batch) if type(batch) is list else 1
        if history.engine_is_new():
            self._forget()
            history.background_position = 0
            history.start_over()
        if history.unordered:
            self._plan_background(adapt)
            return
        if self._replayer is not None:
            with ignoring(LookupError, TypeError):  # the job has changed its dataset
                if self._replayer.drew(batch):
                    return
            self._forget()
            history.replayable = False
        if self._scout is not None:
            self._scout.shared.drawn = number
            self._unchecked.append((number, batch_hash(batch)))
            self._check(self._scout)
        if self._due(number) and history.may_plan():
            loader = adapt()
            if not self._replay(loader, batch, number, exact=True) and not self._send_scout(loader, batch, number):
                self._replay(loader, batch, number, exact=False)

    def _replay(self, loader: LoaderAdapter, batch: Any, number: int, exact: bool) -> bool:
        history = self._history
        if not history.replayable:
            return False
        with ignoring(LookupError, TypeError, AttributeError):  # the loader is not what it looked like
            if (replay := loader.replay(exact)) is None:
                return False
            self._forget()
            history.begin_plan()
            self._end.follow(self._plan.id)
            self._replayer = Replayer(replay, loader.indices, self._plan, batch, number)
            return True
        history.replayable = False
        return False

    def _send_scout(self, loader: LoaderAdapter, batch: Any, number: int) -> bool:
        planned = max(number, self._scout.shared.planned) if self._scout else number
        horizon = self._horizon()
        work = functools.partial(map_style.plan_epoch, loader, self._care(), self._plan, batch, number, horizon)
        if (scout := self._history.send(work, horizon + 1, planned, loader.forks)) is None:
            return False
        self._scout, self._first, scout.shared.drawn = scout, number, number
        self._end.follow(self._plan.id, scout)
        self._unchecked.clear()
        return True

    def _care(self) -> map_style.Care:
        history = self._history
        history.fragile |= history.scout is not None and history.scout.shared.outcome == Outcome.SPOILED
        return map_style.Care(history.cautious, history.fragile)

    def _forget(self) -> None:
        if self._scout is not None:
            self._scout.dismiss()
        if self._scout is not None or self._replayer is not None:
            native.drop(self._plan.id)
            self._end.follow(0)
        self._scout = self._replayer = None
        self._plan = native.Plan(self._history.name, "ordered", new_plan_id())

    def _check(self, scout: Scout) -> None:
        while self._unchecked and self._unchecked[0][0] - self._first < scout.shared.hash_count:
            number, real = self._unchecked.popleft()
            if scout.hashes[number - self._first] != real:
                # Workers are handed their first batches at once, so those match even where nothing later will.
                self._failed(number - self._first < self._drawn - self._received + 16)
                return
        if self._drawn - self._first > 256:
            self._history.failures = 0

    def _failed(self, quickly: bool) -> None:
        history = self._history
        self._forget()
        history.failures = history.failures + 1 if quickly else 0
        if history.failures >= FAILURE_LIMIT:
            history.unordered = True
            history.start_over()
            native.note("a sampler's order could not be known ahead, so its dataset was fetched as room allowed")

    def _due(self, number: int) -> bool:
        scout, history = self._scout, self._history
        if scout is None:
            useless = history.scout is not None and history.scout.shared.outcome == Outcome.NOTHING
            return not (useless or history.unordered or history.crashes >= _CRASH_LIMIT)
        outcome = scout.outcome()
        if outcome == Outcome.INTERRUPTED:
            return True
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
            history.crashes = CAUTIOUS_AFTER if history.cautious else 0
        return outcome == Outcome.MORE and 2 * (number - self._first) >= scout.shared.planned - self._first

    def _horizon(self) -> int:
        """Far enough that forking takes a hundredth of the time."""
        rate = self._samples / max(time.monotonic() - self._began, 1)
        return int(min(max(HORIZON, 200 * rate * Scout.last_cost), _HORIZON_LIMIT))

    def _plan_background(self, adapt: Callable[[], LoaderAdapter]) -> None:
        history, last = self._history, self._history.scout
        if last is not None:
            if (outcome := last.outcome()) in (Outcome.MORE, Outcome.INTERRUPTED):
                history.background_position = last.shared.planned
            elif outcome != Outcome.SPOILED:
                return
        if native.background_state() == abi_gen.BACKGROUND_WANTED and history.may_plan():
            loader, plan = adapt(), native.Plan(history.name + ":background", "background", new_plan_id())
            work = functools.partial(map_style.plan_background, loader, self._care(), plan, HORIZON)
            history.send(work, 1, history.background_position, loader.forks)
