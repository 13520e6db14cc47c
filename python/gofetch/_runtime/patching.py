"""Wrappers for hooks, which leave the job's names and tracebacks as they would be without GoFetch."""

import ctypes
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

_T = TypeVar("_T")
_ROOT = __name__.partition(".")[0]


def unseen(hook: Callable[..., _T], original: Any) -> Callable[..., _T]:
    """Wraps a hook so that it has the original's name, and its frames are left out of tracebacks."""

    def wrapper(*arguments: Any, **keywords: Any) -> _T:
        try:
            return hook(*arguments, **keywords)
        except BaseException as error:
            frames = error.__traceback__
            while frames is not None and _is_ours(frames.tb_frame):
                frames = frames.tb_next
            error.__traceback__ = frames
            if sys.version_info < (3, 11):  # where a bare raise takes its traceback from the thread's state
                _set_handled(error)
            raise

    functools.update_wrapper(wrapper, original, updated=())
    wrapper._gofetch = True  # type: ignore[attr-defined]
    return wrapper


def _is_ours(frame: FrameType) -> bool:
    package = frame.f_globals.get("__package__")
    return isinstance(package, str) and (package == _ROOT or package.startswith(_ROOT + "._"))


def hooked(function: object) -> bool:
    return hasattr(function, "_gofetch")


def _set_handled(error: BaseException) -> None:
    parts = [ctypes.py_object(part) for part in (type(error), error, error.__traceback__)]
    for part in parts:
        ctypes.pythonapi.Py_IncRef(part)  # the call steals them
    ctypes.pythonapi.PyErr_SetExcInfo(*parts)
