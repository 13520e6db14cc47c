"""Follows a loop that has no loader, from the files that it has waited for."""

import functools
import itertools
import os

from .._runtime import native
from .._scout import lists
from .history import HORIZON, History, loader_is_active, new_plan_id
from .process import Outcome

_LEAST_STALLS, _MOST_STALLS = 24, 1 << 16  # between two looks
_SHORT_PLAN = 64
_BELIEF_LIMIT = 8


class _Loop:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self._history = History(0)
        self._patience = _LEAST_STALLS
        self._opened = self._believed = 0

    def stalled(self) -> int:
        """Returns how many more stalls are to pass before the next call."""
        history, scout = self._history, self._history.scout
        names = list(itertools.takewhile(bool, map(native.opened_name, itertools.count())))
        if scout is not None and scout.outcome() == Outcome.RUNNING:
            return _LEAST_STALLS
        if scout is not None and not history.engine_is_new() and self._follows(names):
            return 4 * _LEAST_STALLS  # the engine knows these files, and is behind
        useful = scout is None or scout.shared.hash_count >= _SHORT_PLAN
        self._patience = _LEAST_STALLS if useful else min(4 * self._patience, _MOST_STALLS)
        if history.may_plan() and not loader_is_active():
            self._opened = native.opened_count()
            plan = native.Plan(history.name, "stream", new_plan_id(), reader=self.pid)
            history.send(functools.partial(lists.plan_loop, names, plan), HORIZON, 0, job_forks=False)
        return self._patience

    def _follows(self, names: list[bytes]) -> bool:
        """Whether the job is getting on through the last plan. It may have been dropped, so belief has a limit."""
        scout = self._history.scout
        planned = scout.hashes[: scout.shared.hash_count].tolist() if scout else []
        run = lists.run_in(planned, {native.key(name) for name in names[:16]})
        opens = native.opened_count() - self._opened  # far more than the plan has led to, if its order has begun again
        follows = run is not None and opens <= 2 * run.end + 4 * _LEAST_STALLS and self._believed < _BELIEF_LIMIT
        self._believed = self._believed + 1 if follows else 0
        return follows


_loop = _Loop()


def stalled() -> None:
    global _loop
    if _loop.pid != os.getpid():
        _loop = _Loop()
    native.call_after_stalls(_loop.stalled() if native.plans_wanted() else _MOST_STALLS)
