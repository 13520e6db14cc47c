"""Waits for the job to import its DataLoader and decoders. Every Python loads this, so it imports nothing new."""

from __future__ import annotations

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


def install() -> None:
    """Patches what is loaded now, and the rest as soon as it is."""
    for name in PATCHES:
        if sys.modules.get(name) is not None:
            _patch(name, sys.modules[name])
    if not any(type(finder).__name__ == _GoFetchFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _GoFetchFinder())


def _patch(name: str, module: ModuleType) -> None:
    ours, function = PATCHES[name]
    try:
        from . import native

        if native.attach():
            getattr(__import__(f"{_ROOT}._integrations.{ours}", fromlist=[function]), function)(module)
    except Exception as error:  # the job must go on
        _report(f"the hooks for {name} could not be attached: {error!r}", error)


def stalled() -> None:
    """Called by preload/redirect/stalls.c, between any two steps of the main thread."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = frame.f_globals.get("__package__")
        if package == "importlib" or (type(package) is str and package.startswith(_ROOT + "._")):
            return  # what this needs may be half imported, or in use
        frame = frame.f_back
    try:
        __import__(f"{_ROOT}._lookahead.loops", fromlist=["stalled"]).stalled()
    except Exception as error:  # the job must go on
        _report(f"the list that the job reads from could not be looked for: {error!r}", error)


def _report(message: str, error: Exception) -> None:
    try:
        from . import native, patching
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
