"""What earlier passes have shown about a loader, and whether it may be planned again now."""

import math
import os
import time
from collections.abc import Callable

from .._runtime import native
from .process import Outcome, Scout, Unsafe, report_absence

HORIZON = 1 << 16
"""How many samples ahead a plan reaches, at the least."""
FAILURE_LIMIT = 3
CAUTIOUS_AFTER = 2

_START_COST = 0.02  # a scout's own start takes a core from the job for about this many seconds
_RETRY_SECONDS = 1

_since = time.monotonic()
_spent = 0.0
_loader_seen = -math.inf


def new_plan_id() -> int:
    return time.monotonic_ns()


def loader_draws() -> None:
    global _loader_seen
    _loader_seen = time.monotonic()


def loader_is_active() -> bool:
    """Whether this process's reads are likely to be those of a loader that is being followed."""
    return time.monotonic() - _loader_seen < _RETRY_SECONDS


class History:
    def __init__(self, number: int) -> None:
        self.name = f"{os.getpid()}:{number}"
        self.scout: Scout | None = None
        self.failures = 0  # scouts in a row that were of no use
        self.crashes = 0  # scouts in a row that died or hung
        self.background_position = 0
        self.unordered = False
        self.fragile = False
        self.replayable = True  # until a replay has been wrong
        self._incarnation: int | None = None  # of the engine that was last sent a plan
        self._retry_at = 0.0

    def may_plan(self) -> bool:
        """Keeps the starts of plans to a twentieth of the run, however short the epochs or large the process.

        A loader's first may take a tenth, so that a busy loader cannot keep a new one waiting.
        """
        first, now = self._incarnation is None, time.monotonic()
        allowance = (1 + 0.05 * (now - _since)) * (2 if first else 1)
        return (first or not native.resting()) and _spent < allowance and now >= self._retry_at

    def begin_plan(self) -> None:
        global _spent
        if self.scout is not None:
            self.scout.dismiss()
        self._incarnation = native.incarnation()
        _spent += _START_COST

    def send(
        self, work: Callable[[Scout], Outcome], hash_limit: int, planned: int, job_forks: bool, yields: bool = False
    ) -> Scout | None:
        """Starts a scout in place of the last one, or reports why that is not safe."""
        global _spent
        self.begin_plan()
        began = time.monotonic()
        try:
            self.scout = Scout(work, hash_limit, planned, job_forks, yields)
        except Unsafe as reason:
            report_absence(str(reason))
            self.scout, self._retry_at = None, time.monotonic() + _RETRY_SECONDS
        _spent += time.monotonic() - began
        return self.scout

    def start_over(self) -> None:
        self.scout = self._incarnation = None

    @property
    def cautious(self) -> bool:
        """Whether scouts are to run no more of a sample than comes before its first open."""
        return self.crashes >= CAUTIOUS_AFTER

    def engine_is_new(self) -> bool:
        """Whether the engine has been replaced, or has asked for plans again, since the last was sent."""
        return self._incarnation not in (None, native.incarnation())
