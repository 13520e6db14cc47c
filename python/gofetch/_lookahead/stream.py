"""Follows one pass over a dataset that has no sampler, in the process that reads it."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from .._runtime import native
from .._scout import iterable
from .history import FAILURE_LIMIT, HORIZON, History, new_plan_id
from .plan_end import PlanEnd
from .process import Outcome


class Stream:
    """An integration makes one for each pass. `enter_scout` is as a LoaderAdapter's."""

    def __init__(self, number: int, reader: object, enter_scout: Callable[[], None]) -> None:
        self._history, self._end, self._enter_scout = History(number), PlanEnd(reader), enter_scout
        self._first_count = self._count = native.opened_count()
        self._diverged = False  # the job has opened a file that the scout has not named
        self._position = 0  # how many of the scout's files the job has gone through

    def fetching(self, iterator: Iterator[Any]) -> None:
        """Called before each batch is taken from the dataset's iterator."""
        history = self._history
        if history.failures < FAILURE_LIMIT and self._due() and history.may_plan():
            plan = native.Plan(history.name, "stream", new_plan_id(), reader=os.getpid())
            self._count = native.opened_count()
            under_way = self._count > self._first_count
            work = functools.partial(iterable.plan_stream, iterator, self._enter_scout, plan, under_way)
            if scout := history.send(work, HORIZON, 0, job_forks=False):
                self._end.follow(plan.id, scout)
                history.failures += self._diverged
            self._position, self._diverged = 0, False

    def end(self) -> None:
        """Called when the dataset's iterator is exhausted."""
        self._end.now()

    def _due(self) -> bool:
        scout = self._history.scout
        if scout is None or self._diverged or self._history.engine_is_new():
            return True
        outcome, named = scout.outcome(), scout.shared.hash_count
        if outcome == Outcome.INTERRUPTED and not named:
            return True
        if opens := native.opened_count() - self._count:
            coming = scout.hashes[self._position : min(named, self._position + opens)].tolist()
            if (opened := native.last_opened()) in coming:
                self._position += coming.index(opened) + 1
                self._count += opens
                self._history.failures = 0
            elif self._position and scout.hashes[self._position - 1] == opened:
                self._count += opens
            else:
                self._diverged = outcome != Outcome.RUNNING or len(coming) == opens
        more = outcome in (Outcome.MORE, Outcome.INTERRUPTED)
        return self._diverged or (more and self._position > 0 and 2 * self._position >= named)
