"""Follows one worker through one pass, where its samples draw at random what they read.

Only the worker has its generators, and whatever else its copy of the dataset has come to hold. So it sends a scout of
its own, which makes its coming batches. That is all of a worker's work again, so it is done only while it pays.
"""

import collections
import functools
import os
import time
from collections.abc import Callable
from typing import Any

from .._runtime import abi_gen, native
from .._scout import worker
from .forecast import Forecast
from .history import FAILURE_LIMIT, History, new_plan_id
from .plan_end import PlanEnd
from .process import Outcome, Scout
from .protocol import WorkerAdapter, fingerprint

_LEAD_SECONDS, _LEAST_LEAD = 2, 3  # batches
_TRIAL_SECONDS, _TRIAL_BATCHES = 4, 16
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 600
_BLOCKED = 1.25  # times a batch's processor time
_HASH_LIMIT = 1 << 18


class Draws:
    """An integration calls `making` and `made` round each batch. The worker makes every `stride`th from `first` on."""

    def __init__(self, forecast: Forecast, first: int, stride: int, reader: object, in_loop: bool) -> None:
        """`in_loop` says that the training loop runs between its batches, and may draw from the same generators."""
        self._forecast, self._first, self._stride, self._in_loop = forecast, first, stride, in_loop
        self._history, self._end = History(id(self)), PlanEnd(reader)
        self._plan: native.Plan | None = None
        self._made = self._first_planned = 0
        self._unplanned = native.unplanned()
        self._wanted = self._blocked = False
        self._rest_until, self._pause = 0.0, _FIRST_PAUSE
        self._adapter: WorkerAdapter | None = None
        self._left: list[Any] | None = None  # the generators' states after the last batch
        self._begun: collections.deque[float] = collections.deque()  # the latest batches' times
        self._opened = 0
        self._record, self._recorded = 0, 0  # a place in the scout's hashes, and the batch that it is for
        self._cost_alone = 0.0  # of a batch with no plan
        self._trial_began, self._trial_costs = 0.0, list[float]()

    def making(self, batch: Any, adapt: Callable[[], WorkerAdapter]) -> None:
        if self._plan is None and not (self._blocked and self._needed()):
            self._adapter = None
            return
        adapter = self._adapter = self._adapter or adapt()
        self._opened, now = native.opened_count(), time.monotonic()
        self._begun.append(now)
        while self._begun[0] < now - _LEAD_SECONDS:
            self._begun.popleft()
        lead = max(len(self._begun), _LEAST_LEAD)
        if self._due(lead) and (self._left is not None or not self._in_loop):
            self._send(adapter, batch)
        if (scout := self._history.scout) is not None:
            scout.shared.drawn = self._made + lead

    def made(self, seconds: float, processor_seconds: float) -> None:
        self._made += 1
        self._blocked, self._left = seconds > _BLOCKED * processor_seconds, None
        if self._adapter is not None and self._in_loop:
            self._left = [source.save() for source in self._adapter.random_sources()]
        if self._plan is None or (scout := self._history.scout) is None:
            self._cost_alone = seconds
            return
        native.progress(self._plan.id, self._made)
        if self._diverged(scout):
            self._failed(quickly=self._made - self._first_planned <= 2 * _LEAST_LEAD)
        else:
            self._judge(seconds)

    def _needed(self) -> bool:
        if not self._wanted:
            head = self._forecast.head()
            self._wanted = head is not None and (head.drawn or native.unplanned() != self._unplanned)
        return self._wanted and time.monotonic() >= self._rest_until and not native.resting()

    def _due(self, lead: int) -> bool:
        scout = self._history.scout
        if self._history.engine_is_new():
            self._drop()
        if self._plan is None or scout is None:
            return True
        outcome = scout.outcome()
        if outcome == Outcome.FAILED:
            self._failed(quickly=True)
        elif outcome == Outcome.NOTHING:
            self._rest()
        return outcome in (Outcome.MORE, Outcome.INTERRUPTED) and scout.shared.planned <= self._made + lead

    def _send(self, adapter: WorkerAdapter, batch: Any) -> None:
        history, head = self._history, self._forecast.head()
        number = self._first + self._stride * self._made
        if head is None or not head.first - self._stride < number < head.end - self._stride or not history.may_plan():
            return
        plan, planned = self._plan, history.scout.shared.planned if history.scout else 0
        if plan is None:
            id = new_plan_id()
            plan, planned = native.Plan(f"{history.name}:{id}", "ordered", id, reader=os.getpid()), self._made
            self._first_planned, self._trial_began, self._trial_costs = self._made, time.monotonic(), []
        start = worker.Start(batch, self._made, number, self._stride, self._left)
        work = functools.partial(worker.plan_draws, adapter, self._forecast, start, plan)
        if (scout := history.send(work, _HASH_LIMIT, planned, job_forks=False, yields=True)) is None:
            self._rest()
            return
        self._plan, self._record, self._recorded = plan, 0, self._made
        self._end.follow(plan.id, scout)

    def _diverged(self, scout: Scout) -> bool:
        """Compares the batch just made with the scout's, if that has come so far. `worker._Maker` has the format."""
        hashes, count = scout.hashes, scout.shared.hash_count
        while self._record < count and (end := self._record + 2 + hashes[self._record]) <= count:
            state, *keys = hashes[self._record + 1 : end].tolist()
            self._record, self._recorded = end, self._recorded + 1
            if self._recorded == self._made:
                if state and self._adapter is not None:
                    return state != fingerprint(self._adapter.random_sources())
                return native.opened_count() != self._opened and native.last_opened() not in keys
        return False

    def _judge(self, seconds: float) -> None:
        self._trial_costs.append(seconds)
        if len(self._trial_costs) >= _TRIAL_BATCHES and time.monotonic() - self._trial_began > _TRIAL_SECONDS:
            costs = sorted(self._trial_costs)[:-1]  # the slowest may have met a stall of the machine
            pays = sum(costs) < 0.9 * self._cost_alone * len(costs)
            self._trial_began, self._trial_costs = time.monotonic(), []
            if pays:
                self._pause = _FIRST_PAUSE
            else:
                self._rest()

    def _failed(self, quickly: bool) -> None:
        history = self._history
        history.failures = history.failures + 1 if quickly else 0
        native.log(f"a worker parted from its scout before its batch {self._made}", abi_gen.LEVEL_INFO)
        self._drop()
        if history.failures >= FAILURE_LIMIT:
            native.note("what a dataset draws at random could not be known ahead, so those reads were not planned")
            self._rest()

    def _rest(self) -> None:
        self._drop()
        self._rest_until, self._pause = time.monotonic() + self._pause, min(4 * self._pause, _LONGEST_PAUSE)

    def _drop(self) -> None:
        if self._history.scout is not None:
            self._history.scout.dismiss()
        if self._plan is not None:
            native.drop(self._plan.id)
        self._end.follow(0)
        self._history.start_over()
        self._plan = None
