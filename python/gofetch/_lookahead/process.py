"""The scout: a confined fork of the job, in which its sampler and dataset can be run without leaving a mark.

preload/scout does the confining. This is the only place where GoFetch forks.
"""

import _imp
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
from .._runtime.patching import ignoring
from . import limits

WORK_SECONDS = 10
"""A scout stops by itself after this long, since every page that the job writes meanwhile is copied."""

_LIFETIME_SECONDS = 30
_STUCK_SECONDS = 10
_HANDLER_FAILURE_LIMIT = 2
_IN_SCOUT, _READY, _NOT_STARTED, _NO_SECCOMP, _WRITES_ON_FUSE = range(5)


class Outcome(enum.IntEnum):
    RUNNING = 0
    MORE = 1  # it stopped, and there is more to plan
    END = 2  # it planned to the end
    NOTHING = 3  # the dataset reads no files that a plan could name
    FAILED = 4
    SPOILED = 5  # an abort left its copy of the dataset unable to open anything
    INTERRUPTED = 6  # it was ended through no fault of the dataset's


class Unsafe(Exception):
    """No scout may be started at present. The text completes "since ..."."""


class _Shared(ctypes.Structure):
    """What job and scout both see. It begins with `struct start` of preload/scout/scout.h."""

    _fields_ = (
        ("state", ctypes.c_uint32),
        ("pid", ctypes.c_int32),
        ("dismissed", ctypes.c_int64),
        ("handlers_began", ctypes.c_int64),
        ("short_of", ctypes.c_int64),
        ("written", ctypes.c_int64),
        ("outcome", ctypes.c_int64),
        ("active_at", ctypes.c_double),
        ("planned", ctypes.c_int64),
        ("passed", ctypes.c_int64),
        ("drawn", ctypes.c_int64),
        ("hash_count", ctypes.c_int64),
    )


class _Terms(ctypes.Structure):
    """As in preload/scout/scout.h."""

    _fields_ = (
        ("call", ctypes.c_void_p),
        ("lock_imports", ctypes.py_object),
        ("unlock_imports", ctypes.py_object),
        ("after_fork", ctypes.c_void_p),
        ("lifetime", ctypes.c_int64),
        ("gauges", ctypes.POINTER(limits.Gauge)),
        ("gauge_count", ctypes.c_int64),
        ("threads", ctypes.c_bool),
        ("yields", ctypes.c_bool),
        ("handlers", ctypes.c_bool),
    )


class Scout:
    """One scout, as the job and as the scout itself see it.

    It leaves a hash of each batch or file that it predicts, for the job to compare with what really comes.
    """

    inside: ClassVar[bool] = False
    """Whether this process is a scout."""
    last_cost: ClassVar[float] = 0.0
    """How long the job waited for the last one to start."""
    _confinable: ClassVar[bool] = True
    _handler_failures: ClassVar[int] = 0  # scouts in a row that did not get through the libraries' fork handlers

    def __init__(
        self, work: Callable[["Scout"], Outcome], hash_limit: int, planned: int, job_forks: bool, yields: bool
    ) -> None:
        """Raises Unsafe where a scout could harm the job. If it `yields`, the job goes before it on the cores."""
        self.began = time.monotonic()
        self._limits = limits.current()
        self._check_safety(job_forks)
        size = ctypes.sizeof(_Shared)
        self._memory = mmap.mmap(-1, size + 8 * hash_limit)
        self.shared = _Shared.from_buffer(self._memory)
        self.hashes = memoryview(self._memory)[size:].cast("q")
        self.shared.planned, self.shared.active_at = planned, self.began

        terms, random_state = self._terms(yields), random.getstate()
        state = native.fork_scout(ctypes.byref(terms), ctypes.byref(self.shared))
        if state == _IN_SCOUT:
            self._live(work, random_state)
        Scout.last_cost = time.monotonic() - self.began
        if state == _WRITES_ON_FUSE:
            with ignoring(OSError):
                native.log(f"no scout while {os.readlink(f'/proc/self/fd/{self.shared.written}')} is being written")
            raise Unsafe("the job was writing a file on a FUSE mount, which a fork would have flushed")
        if state == _NO_SECCOMP:
            Scout._confinable = False
            self._check_safety(job_forks)
        if state == _NOT_STARTED:
            native.log("a scout could not be started")
            self.shared.outcome = Outcome.FAILED

    def _check_safety(self, job_forks: bool) -> None:
        if not Scout._confinable:
            raise Unsafe("this kernel or sandbox does not allow seccomp")
        if "t" in sys.abiflags:
            raise Unsafe("a free-threaded Python cannot be copied while its other threads run")
        if not job_forks and limits.pins_memory_unsafely():
            raise Unsafe("the job has pinned memory, which this kernel does not keep safe in a fork")
        for limit in self._limits:
            if limit.room() < limit.need:
                raise Unsafe(_near(limit))

    def _terms(self, yields: bool) -> _Terms:
        call, after_fork = (
            ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p)
            for name in ("PyObject_CallNoArgs", "PyOS_AfterFork_Child")
        )
        return _Terms(
            call=call,
            lock_imports=_imp.acquire_lock,
            unlock_imports=_imp.release_lock,
            after_fork=after_fork,
            lifetime=_LIFETIME_SECONDS * 10**9,
            gauges=(limits.Gauge * len(self._limits))(*(limit.gauge for limit in self._limits)),
            gauge_count=len(self._limits),
            threads=limits.allow_threads(self._limits),
            yields=yields,
            handlers=Scout.runs_fork_handlers(),
        )

    @classmethod
    def runs_fork_handlers(cls) -> bool:
        """Whether scouts run the libraries' fork handlers. They stop doing so where one aborts or hangs."""
        return cls._handler_failures < _HANDLER_FAILURE_LIMIT

    def _live(self, work: Callable[["Scout"], Outcome], random_state: tuple[object, ...]) -> NoReturn:
        outcome = Outcome.FAILED
        try:
            Scout.inside = True
            gc.freeze()
            sys.settrace(None)
            sys.setprofile(None)
            random.setstate(random_state)  # Python reseeds it in a fork
            sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
            outcome = work(self)
        except Exception as error:
            native.log(f"a scout failed: {error!r}")
        finally:
            self.shared.outcome = outcome
            os._exit(0)

    def predict(self, value: int) -> bool:
        """In the scout: adds a hash, and says whether there is room for another."""
        self.hashes[self.shared.hash_count] = value
        self.shared.hash_count += 1
        return bool(self.shared.hash_count < len(self.hashes))

    def carry_on(self) -> bool:
        """In the scout: shows a sign of life, and says whether more work is wanted."""
        self.shared.active_at = now = time.monotonic()
        return now - self.began < WORK_SECONDS and not self.shared.dismissed

    def pause(self) -> None:
        select.select([], [], [], 0.005)  # a scout's sleeps return at once

    def outcome(self) -> Outcome:
        """In the job: how the scout stands. One that crashed or hangs has failed."""
        shared = self.shared
        if shared.outcome == Outcome.RUNNING:
            silent = time.monotonic() - shared.active_at
            if shared.short_of or silent > _STUCK_SECONDS or (silent > 0.2 and not self._alive()):
                shared.outcome = shared.outcome or self._cause_of_end()
                self.dismiss()
        elif shared.outcome != Outcome.INTERRUPTED and Scout.runs_fork_handlers():
            Scout._handler_failures = 0
        return Outcome(shared.outcome)

    def _alive(self) -> bool:
        with ignoring(OSError):
            return bool(os.readlink(f"/proc/{self.shared.pid}/cwd"))
        return False

    def _cause_of_end(self) -> Outcome:
        if self.shared.short_of:
            report_absence(_near(self._limits[self.shared.short_of - 1]))
        elif self.shared.handlers_began and not self.shared.dismissed:
            native.log("a scout ended in a library's fork handler")
            Scout._handler_failures += 1
        else:
            return Outcome.FAILED
        return Outcome.INTERRUPTED

    def dismissal(self) -> "ctypes._Pointer[ctypes.c_int64]":
        """The word that `dismiss` sets."""
        return ctypes.pointer(ctypes.c_int64.from_buffer(self._memory, _Shared.dismissed.offset))

    def dismiss(self) -> None:
        self.shared.dismissed = 1


def _near(limit: limits.Limit) -> str:
    return f"a copy of the job could have taken it to its limit on {limit.resource}"


def report_absence(reason: str) -> None:
    native.note(
        f"the dataset was not run ahead of the job, since {reason}; only a plain list of paths could be planned"
    )
