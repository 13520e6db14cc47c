"""Waits for the job to import its DataLoader and decoders. Every Python loads this, so it imports nothing new."""

from __future__ import annotations

import _thread
import os
import sys

from .._integrations import PATCHES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any

_ROOT = __name__.partition(".")[0]
_STANDARD = os.path.dirname(os.__file__), *(folder for folder in sys.path if folder.endswith("lib-dynload"))
_importers: list[int] = []  # the threads that are importing the hooks


def install() -> None:
    """Patches what is loaded now, and the rest as soon as it is."""
    if not any(type(finder).__name__ == _GoFetchFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _GoFetchFinder())
    for name in PATCHES:
        if sys.modules.get(name) is not None:
            _patch(name, sys.modules[name])


def _patch(name: str, module: ModuleType) -> None:
    ours, function = PATCHES[name]
    _attempt(f"the hooks for {name} could not be attached", f"_integrations.{ours}", function, module)


def stalled() -> None:
    """Called by preload/redirect/stalls.c, between any two steps of the main thread."""
    try:
        if _may_interrupt(sys._getframe().f_back):
            _attempt("the list that the job reads from could not be looked for", "_lookahead.loops", "stalled")
    except BaseException as error:  # of one of the job's signal handlers
        frames = error.__traceback__
        while frames is not None and _is_ours(frames.tb_frame):
            frames = frames.tb_next
        error.__traceback__ = frames
        raise


def _may_interrupt(frame: FrameType | None) -> bool:
    """Not at exit, nor where what the hooks need may be half imported or in use."""
    running = frame is not None
    while frame is not None and not _is_ours(frame) and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return running and frame is None


def _is_ours(frame: FrameType) -> bool:
    package = frame.f_globals.get("__package__")
    return type(package) is str and package.startswith(_ROOT + "._")


def _attempt(failure: str, ours: str, function: str, *arguments: Any) -> None:
    try:
        if _imported("_runtime.native").attach():
            getattr(_imported(ours), function)(*arguments)
    except Exception as error:  # the job must go on
        _report(f"{failure}: {error!r}", error)


def _imported(ours: str) -> Any:
    _importers.append(_thread.get_ident())
    try:
        return __import__(f"{_ROOT}.{ours}", fromlist=["__name__"])
    finally:
        _importers.remove(_thread.get_ident())


def _refuse_the_jobs_own(name: str) -> None:
    """A file beside the job's script may have a standard module's name, and must not be run for the hooks' sake."""
    for finder in sys.meta_path:
        if getattr(finder, "__name__", "") == "PathFinder" and name not in sys.builtin_module_names:
            spec = finder.find_spec(name, None)
            if spec and spec.origin and not spec.origin.startswith(_STANDARD):
                raise ImportError(f"{spec.origin} hides a standard module")


def _report(message: str, error: Exception) -> None:
    try:
        native, patching = (_imported(f"_runtime.{name}") for name in ("native", "patching"))
    except Exception:  # such as in a Python without ctypes, which cannot reach the engine
        try:
            with open(os.environ["GOFETCH_LOG"], "a", errors="backslashreplace") as log:
                print(f"level=WARN msg={message!r} job_pid={os.getpid()}", file=log)
        except (KeyError, OSError):
            pass
        return
    if patching.from_signal_handler(error):
        raise error
    if native.attach():
        native.log(message)


class _GoFetchFinder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if _importers and name in sys.stdlib_module_names and _thread.get_ident() in _importers:
            _refuse_the_jobs_own(name)
        if name not in PATCHES or name in self._asking:  # another tool's finder may ask all the others too
            return None
        self._asking.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _PatchingLoader(spec.loader, name)  # type: ignore[assignment]
                    return spec
        finally:
            self._asking.discard(name)
        return None


class _PatchingLoader:
    def __init__(self, loader: Any, name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(self._name, module)
