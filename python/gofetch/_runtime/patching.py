"""Tools for hooks, which leave the job's names, objects, tracebacks and signals as they would be without GoFetch."""

import ctypes
import functools
import signal
import sys
import weakref
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_ROOT = __name__.partition(".")[0]


def unseen(hook: Callable[..., _T], original: Any) -> Callable[..., _T]:
    """Wraps a hook so that it has the original's name, and its frames are left out of tracebacks."""

    def wrapper(*arguments: Any, **keywords: Any) -> _T:
        try:
            return hook(*arguments, **keywords)
        except BaseException as error:
            # A local that held the traceback would make a cycle, and keep all that its frames hold alive.
            error.__traceback__ = _after_ours(error.__traceback__)
            if sys.version_info < (3, 11):  # where a bare raise takes its traceback from the thread's state
                _set_handled(error)
            raise

    functools.update_wrapper(wrapper, original, updated=())
    wrapper._gofetch = True  # type: ignore[attr-defined]
    return wrapper


def _after_ours(frames: TracebackType | None) -> TracebackType | None:
    while frames is not None and _is_ours(frames.tb_frame):
        frames = frames.tb_next
    return frames


def _is_ours(frame: FrameType) -> bool:
    package = frame.f_globals.get("__package__")
    return isinstance(package, str) and (package == _ROOT or package.startswith(_ROOT + "._"))


def hooked(function: object) -> bool:
    return hasattr(function, "_gofetch")


def from_signal_handler(error: BaseException) -> bool:
    """Whether an error is the job's: its signal handlers run in whatever code is running, GoFetch's included."""
    frames = error.__traceback__
    if frames is None or frames.tb_next is None:
        return False
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "__func__", handler), "__code__", None) for handler in handlers}
    while frames is not None:
        frame, frames = frames.tb_frame, frames.tb_next
        if frames is not None and (frames.tb_frame.f_code in codes or _was_given(frames.tb_frame, frame)):
            return True
    return False


def _was_given(callee: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts, which tells one that is wrapped or is no longer installed."""
    values = callee.f_locals.values()
    return any(part is caller for value in values for part in (value if type(value) is tuple else [value]))


class ignoring:
    """As `contextlib.suppress`, for code that runs in the job: what a signal handler raises goes through."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> bool:
        return isinstance(error, self._kinds) and not from_signal_handler(error)


class Beside(Generic[_T]):
    """State kept for the job's objects without touching them: no attribute, no `__hash__`, no strong reference."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[weakref.ref[Any], _T]] = {}

    def get(self, owner: object) -> _T | None:
        item = self._items.get(id(owner))
        return item[1] if item else None

    def put(self, owner: object, value: _T) -> _T:
        number, items = id(owner), self._items
        # The callback is no Python code, in which the exception of a signal handler would be discarded.
        with ignoring(TypeError):  # such as a list used as a sampler
            items[number] = weakref.ref(owner, functools.partial(items.pop, number)), value
        return value


def _set_handled(error: BaseException) -> None:
    parts = [ctypes.py_object(part) for part in (type(error), error, error.__traceback__)]
    for part in parts:
        ctypes.pythonapi.Py_IncRef(part)  # the call steals them
    ctypes.pythonapi.PyErr_SetExcInfo(*parts)
