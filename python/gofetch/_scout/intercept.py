"""In a scout: runs the job's code and answers for each data file that it opens or asks about."""

import ctypes
import dataclasses
import errno
import os
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ClassVar

from .._runtime import abi_gen, native
from . import threads

GO_AHEAD, ABORT = -100000, -100001
ABORT_WITH = -200000
"""Less a descriptor: abort once the native call that is under way has finished on that file."""

_OPENS, _STATS, _STATS_LINK = range(3)
_MISSING_LIMIT = 6  # stats after which paths that were never there are taken for missing
_FOLDERS = abi_gen.NOT_DATA_FOLDERS + abi_gen.SYSTEM_FOLDERS


def is_data(path: bytes) -> bool:
    """Whether a plan may name the path. Source files may be a dataset's samples, so the system's suffixes pass."""
    if path.startswith(_FOLDERS) and not path.startswith(abi_gen.DATA_FOLDERS):
        return False
    return not path.endswith(abi_gen.NOT_DATA_SUFFIXES) and not any(map(path.__contains__, abi_gen.NOT_DATA_PARTS))


def suffix_of(path: bytes) -> bytes:
    """The part after the last dot, if it looks like a format's name rather than part of an id."""
    suffix = path.rpartition(b".")[2]
    return suffix if len(suffix) <= 8 and suffix.isalnum() and not suffix.isdigit() else b""


def reopen(fd: int) -> int:
    """A new descriptor for an open file, at its start."""
    return os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)


class _Abort(SystemExit):
    """Datasets catch an Exception and go on to another sample, and an event loop keeps any other kind for later."""


class _Escape:
    """A frame's tracer that gets an abort past a bare `except:`, by raising it again at the handler's first line."""

    _frame: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and Watcher.active is not None:
            self._frame = frame
            del self  # or the traceback would keep it alive
            raise _Abort

    def __del__(self) -> None:
        # Python drops a tracer that raises, and stops tracing. An outer handler may be bare too.
        if self._frame is not None and Watcher.active is not None:
            self._frame.f_trace = _Escape()
            sys.settrace(_trace_no_calls)


def _trace_no_calls(*_: object) -> None:
    return None


@dataclasses.dataclass
class _Kind:
    """What real calls have shown of the paths with one suffix and depth."""

    example: int | None = None
    missing: int = 0
    other: bool = False
    links: bool | None = None


class Watcher:
    """Calls `opening` in place of each open of a data file, by any library."""

    active: ClassVar["Watcher | None"] = None

    def __init__(self) -> None:
        self.real_stats = False
        self.error: BaseException | None = None
        self._kinds: dict[tuple[bytes, int], _Kind] = {}
        self._listings: dict[bytes, frozenset[bytes] | None] = {}
        self._any_missing = False
        self._aborts = self._modules = 0
        self._callback = native.Consultant(self._consult)
        self._addresses = [
            ctypes.cast(function, ctypes.c_void_p)
            for function in (self._callback, ctypes.pythonapi.PyErr_SetInterruptEx)
        ]
        signal.signal(signal.SIGUSR1, Watcher._abort)

    def opening(self, path: bytes) -> int:
        """Returns the descriptor that the open is to give, minus an error number, or ABORT."""
        raise NotImplementedError

    def stand_in_for_stat(self, path: bytes) -> int | None:
        """The file that the next open of this path would be given, since readers size their buffers by a stat."""
        return None

    def is_real(self, path: bytes) -> bool:
        """Whether the next open of this path would be given the file itself."""
        return False

    def run(self, code: Callable[..., Any], *arguments: Any) -> None:
        """Runs the code until it ends, fails or is aborted."""
        self.error, self._aborts = None, 0
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            threads.inline()
        try:
            try:
                Watcher.active = self
                native.consult(*self._addresses)
                code(*arguments)
            finally:
                Watcher.active = None
        except _Abort:
            Watcher.active = None
        except BaseException as error:
            self.error = error.with_traceback(None)
        native.consult(None, None)
        if self._aborts > 1:
            sys.settrace(None)

    def callers(self) -> Iterator[FrameType]:
        """The frames that `run` has led to, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not _RUN:
            yield frame
            frame = frame.f_back

    def call_site(self) -> tuple[int, ...]:
        """In `opening`: the functions that led to the open."""
        return tuple([id(frame.f_code) for frame in self.callers()])

    @staticmethod
    def _abort(_: int, __: FrameType | None) -> None:
        if (self := Watcher.active) is None:
            return
        self._aborts += 1
        if self._aborts > 1:
            for frame in list(self.callers())[1:]:
                frame.f_trace = frame.f_trace or _Escape()
            sys.settrace(_trace_no_calls)
        raise _Abort

    def _consult(self, call: int, path: bytes) -> int:
        try:
            if not is_data(path):
                return GO_AHEAD
            if self.is_missing(path):
                return -errno.ENOENT
            return self.opening(path) if call == _OPENS else self._stat(path, follow=call == _STATS)
        except BaseException:
            return ABORT

    def _kind(self, path: bytes) -> _Kind:
        key = suffix_of(path), path.count(b"/")
        return self._kinds.get(key) or self._kinds.setdefault(key, _Kind())

    def found_missing(self, path: bytes) -> None:
        self._any_missing = True
        self._kind(path).missing += 1

    def is_missing(self, path: bytes) -> bool:
        """Where only some paths exist, as when a dataset tries several suffixes, one listing answers for a folder."""
        if not self._any_missing:
            return False
        folder, _, name = path.rpartition(b"/")
        if folder not in self._listings:
            kind = self._kind(path)
            if not kind.missing or kind.other:
                return False
            if kind.example is None and len(self._listings) >= _MISSING_LIMIT and not self.real_stats:
                return False  # a listing for each sample would cost as much as the call that it saves
            try:
                self._listings[folder] = frozenset(os.listdir(folder or b"/"))
            except OSError as error:
                self._listings[folder] = frozenset() if error.errno == errno.ENOENT else None
        names = self._listings[folder]
        return names is not None and name not in names and name not in (b"", b".", b"..")

    def _stat(self, path: bytes, follow: bool) -> int:
        """Answers from the paths that are alike, since a real stat for each sample would cost a round trip."""
        kind = self._kind(path)
        if not follow and not kind.other and (kind.links is None or self.real_stats):
            kind.links = kind.links or os.path.islink(path)
        if kind.other or (kind.links and not follow):
            return GO_AHEAD
        unseen = kind.example is None and (kind.missing < _MISSING_LIMIT or path.rpartition(b"/")[0] in self._listings)
        if self.real_stats or unseen or self.is_real(path):
            try:
                kind.other = not stat.S_ISREG(os.stat(path).st_mode)
            except FileNotFoundError:
                self.found_missing(path)
                return -errno.ENOENT
            except OSError:
                return GO_AHEAD
            if kind.example is None and not kind.other:
                kind.example = os.open(path, os.O_PATH)
            if kind.other or self.stand_in_for_stat(path) is None:
                return GO_AHEAD
        if kind.example is None:
            return -errno.ENOENT
        stand_in = self.stand_in_for_stat(path)
        return kind.example if stand_in is None else stand_in


_RUN = Watcher.run.__code__
