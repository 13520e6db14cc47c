"""Tells the engine which files of weights are about to be loaded whole, and waits for their copies.

From outside, that looks just like a peek at one tensor, for which nobody should wait.
"""

import ctypes
import functools
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from .._runtime import native
from .._runtime.patching import hooked, ignoring, unseen

_LEAST_SIZE = 8 << 20
_LEAST_SPEED = 5e6  # bytes a second, below which a copy counts as stuck
_SHARD = re.compile(rb"(.*-)(\d+)(-of-)(\d+)(\.[^/]*)")


def _next_shard(path: bytes) -> bytes | None:
    match = _SHARD.fullmatch(path)
    if match is None or int(match[2]) >= int(match[4]):
        return None
    return b"".join([match[1], b"%0*d" % (len(match[2]), int(match[2]) + 1), *match.groups()[2:]])


def _fetch(files: Iterable[Any]) -> None:
    """Waits for each file's copy, while the next shard's is being made too. A file that is open cannot move to one."""
    with ignoring(OSError, ValueError, TypeError):
        for path in (os.fsencode(file) for file in files if isinstance(file, (str, os.PathLike))):
            if (size := os.stat(path).st_size) < _LEAST_SIZE:
                continue
            native.intercept()
            began, deadline = ctypes.c_int64(), time.monotonic() + 10 + size / _LEAST_SPEED
            native.expect_entire(path, ctypes.byref(began), False)
            if following := _next_shard(path):
                native.expect_entire(following, ctypes.byref(ctypes.c_int64()), False)
            # Each wait is short, so that the job's signal handlers run.
            while native.expect_entire(path, ctypes.byref(began), True) and time.monotonic() < deadline:
                pass


def _hook(module: Any, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(module, name, None)
    if original is not None and not hooked(original):
        setattr(module, name, unseen(functools.partial(hook, original), original))


def _open_checkpoint(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    caller = sys._getframe(2)
    # A mapped checkpoint, or one that is loaded with no data, may only be looked at.
    if (
        caller.f_code.co_name == "load"
        and not caller.f_locals.get("mmap")
        and str(caller.f_locals.get("map_location")) != "meta"
    ):
        _fetch(arguments[:1])
    return original(*arguments, **keywords)


def patch_torch(serialization: Any) -> None:
    """Goes beneath `torch.load`, so that its warnings still name the job's line."""
    _hook(serialization, "_open_file_like", _open_checkpoint)


def _load_file(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    _fetch(arguments[:1] or [keywords.get("filename")])
    return original(*arguments, **keywords)


def patch_safetensors(module: Any) -> None:
    _hook(module, "load_file", _load_file)


def _resolve_files(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    found = original(*arguments, **keywords)
    if isinstance(found, tuple) and found and isinstance(found[0], list):
        _fetch(found[0])
    return found


def patch_transformers(modeling: Any) -> None:
    """`from_pretrained` opens its files by `safe_open`, which says nothing of how much will be read."""
    _hook(modeling, "_get_resolved_checkpoint_files", _resolve_files)
