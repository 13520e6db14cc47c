"""Tells the engine when a plan's reader has stopped."""

import ctypes
import functools
import os
import weakref

from .._runtime import native
from .process import Scout


class _Ending(ctypes.Structure):
    """As in preload/python_api.c."""

    _fields_ = (("owner", ctypes.c_int64), ("plan", ctypes.c_int64), ("dismissed", ctypes.POINTER(ctypes.c_int64)))


class PlanEnd:
    """Ends a reader's current plan, and its scout, when that is asked for or the reader is collected.

    No Python code runs at the collection, where the exception of a signal handler would be discarded.
    """

    def __init__(self, reader: object) -> None:
        self._ending = _Ending(owner=os.getpid())
        self._end = functools.partial(native.end_plan, ctypes.byref(self._ending))
        self._reader = weakref.ref(reader, self._end)

    def follow(self, plan: int, scout: Scout | None = None) -> None:
        self._ending.plan = plan
        self._ending.dismissed = None if scout is None else scout.dismissal()

    def spare_scout(self) -> None:
        """Lets the scout outlive the reader, to plan the start of the next epoch."""
        self._ending.dismissed = None

    def now(self) -> None:
        self._end(None)
