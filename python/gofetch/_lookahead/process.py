"""The scout: a confined fork of the job, in which its sampler and dataset can be run without leaving a mark.

preload/scout/*.c do the confining. This is the only place where GoFetch forks.
"""

import ctypes
import enum
import gc
import mmap
import os
import random
import select
import sys
import time
from collections.abc import Callable
from typing import ClassVar, NoReturn

from .._runtime import native

WORK_SECONDS = 10
"""A scout stops by itself after this long, since every page that the job writes meanwhile is copied."""

_LIFETIME_SECONDS = 30
_STUCK_SECONDS = 10
_FORK_HOOKS = "PyOS_BeforeFork", "PyOS_AfterFork_Parent", "PyOS_AfterFork_Child"


class Outcome(enum.IntEnum):
    RUNNING = 0
    MORE = 1  # it stopped, and there is more to plan
    END = 2  # it planned to the end
    NOTHING = 3  # the dataset reads no files that a plan could name
    FAILED = 4
    SPOILED = 5  # an abort left its copy of the dataset unable to open anything


class _Shared(ctypes.Structure):
    """What job and scout both see. The first three fields are preload/scout/fork.c's."""

    _fields_ = (
        ("state", ctypes.c_uint32),
        ("pid", ctypes.c_int32),
        ("dismissed", ctypes.c_int64),
        ("outcome", ctypes.c_int64),
        ("active_at", ctypes.c_double),
        ("planned", ctypes.c_int64),
        ("passed", ctypes.c_int64),
        ("drawn", ctypes.c_int64),
        ("mark_count", ctypes.c_int64),
    )


class Scout:
    """One scout, as the job and as the scout itself see it.

    Its marks are one number for each batch or file that it foresaw, for the job to compare with what really comes.
    """

    inside: ClassVar[bool] = False
    """Whether this process is a scout."""
    possible: ClassVar[bool] = True
    last_cost: ClassVar[float] = 0.0
    _spent: ClassVar[float] = 0.0
    _since: ClassVar[float] = time.monotonic()

    def __init__(self, work: Callable[["Scout"], Outcome], mark_limit: int, planned: int) -> None:
        size = ctypes.sizeof(_Shared)
        self._memory = mmap.mmap(-1, size + 8 * mark_limit)
        self.shared = _Shared.from_buffer(self._memory)
        self.marks = memoryview(self._memory)[size:].cast("q")
        self.shared.planned = planned
        self.began = self.shared.active_at = time.monotonic()

        hooks = (ctypes.c_void_p * 3)(
            *(ctypes.cast(getattr(ctypes.pythonapi, n), ctypes.c_void_p) for n in _FORK_HOOKS)
        )
        random_state = random.getstate()
        result = native.fork_scout(hooks, _LIFETIME_SECONDS * 10**9, ctypes.addressof(self.shared))
        if result == 0:
            self._live(work, random_state)
        Scout.last_cost = time.monotonic() - self.began
        Scout._spent += Scout.last_cost + 0.02  # a scout's own start takes a core from the job for about that long
        if result < 0:
            self.shared.outcome = Outcome.FAILED
            if self.shared.state == 2:  # the kernel refused, and will again
                Scout.possible = False
                native.note("this kernel or sandbox does not allow seccomp, so the order could not be read safely")

    @classmethod
    def affordable(cls, first: bool) -> bool:
        """Keeps forking to a twentieth of the run, however short the epochs or large the process.

        A loader's first scout may take a tenth, so that a busy loader cannot keep a new one waiting.
        """
        allowance = 1 + 0.05 * (time.monotonic() - cls._since)
        return cls.possible and cls._spent < (2 * allowance if first else allowance)

    def _live(self, work: Callable[["Scout"], Outcome], random_state: tuple[object, ...]) -> NoReturn:
        outcome = Outcome.FAILED
        try:
            Scout.inside = True
            gc.freeze()
            sys.settrace(None)
            sys.setprofile(None)
            random.setstate(random_state)  # Python reseeds it in a fork
            sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
            sys.modules["torch"].set_num_threads(1)
            outcome = work(self)
        finally:
            self.shared.outcome = outcome
            os._exit(0)

    def mark(self, value: int) -> bool:
        """In the scout: adds a mark, and says whether there is room for another."""
        self.marks[self.shared.mark_count] = value
        self.shared.mark_count += 1
        return bool(self.shared.mark_count < len(self.marks))

    def carry_on(self) -> bool:
        """In the scout: shows a sign of life, and says whether more work is wanted."""
        self.shared.active_at = now = time.monotonic()
        return now - self.began < WORK_SECONDS and not self.shared.dismissed

    def pause(self) -> None:
        select.select([], [], [], 0.005)  # a scout's sleeps return at once

    def outcome(self) -> Outcome:
        """In the job: how the scout stands. One that crashed or hangs has failed."""
        if self.shared.outcome == Outcome.RUNNING:
            silent = time.monotonic() - self.shared.active_at
            if silent > _STUCK_SECONDS or (silent > 0.2 and not os.path.exists(f"/proc/{self.shared.pid}/cwd")):
                self.dismiss()
                self.shared.outcome = self.shared.outcome or Outcome.FAILED
        return Outcome(self.shared.outcome)

    def dismissal(self) -> "ctypes._Pointer[ctypes.c_int64]":
        """The word that `dismiss` sets."""
        return ctypes.pointer(ctypes.c_int64.from_buffer(self._memory, _Shared.dismissed.offset))

    def dismiss(self) -> None:
        self.shared.dismissed = 1
