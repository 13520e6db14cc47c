"""In a scout: looks inside a running iterator for the loops that it is made of."""

import gc
import io
import os
import types
from collections.abc import Generator, Iterator
from typing import Any

_OBJECT_LIMIT = 4096
_SEQUENCE_ITERATORS: tuple[type, ...] = type(iter([])), type(iter(()))
_CONTAINERS = types.FrameType, types.CellType, list, tuple, dict


def inner_iterators(outer: Iterator[Any]) -> list[Any]:
    """The iterators that one draws from, directly or not, nearest first."""
    found: list[Any] = [outer]
    seen = {id(outer)}
    for holder in found:
        if type(holder) in _SEQUENCE_ITERATORS or (type(holder) in (list, tuple, dict) and len(holder) > 64):
            continue
        for item in gc.get_referents(holder):
            wanted = type(item) in _CONTAINERS or hasattr(type(item), "__next__")
            if wanted and id(item) not in seen and len(found) < _OBJECT_LIMIT and not _is_module(item):
                seen.add(id(item))
                found.append(item)
    return [item for item in found if type(item) not in _CONTAINERS]


def _is_module(item: Any) -> bool:
    return type(item) is dict and "__spec__" in item


def readers(iterators: list[Any]) -> list[Generator[Any, Any, Any]]:
    """The generators that hold an open file, innermost first. They get to the next file with no decoding on the way."""
    generators = (item for item in reversed(iterators) if type(item) is types.GeneratorType)
    return [g for g in generators if g.gi_frame and any(map(_is_open_for_reading, g.gi_frame.f_locals.values()))]


def _is_open_for_reading(value: Any) -> bool:
    try:
        return issubclass(type(value), io.IOBase) and value.readable() and value.fileno() > 2
    except Exception:
        return False


def rest_of_list(path: bytes, iterators: list[Any]) -> list[bytes]:
    """The paths that follow this one in a list that is being looped over, by those iterators or by any newer one."""
    best: list[bytes] = []
    for candidate in (*iterators, *gc.get_objects()):
        if type(candidate) not in _SEQUENCE_ITERATORS or len(state := candidate.__reduce__()) < 3 or state[2] < 1:
            continue
        items, at = state[1][0], state[2]
        if len(items) - at <= len(best) or not isinstance(items[at - 1], str | os.PathLike):
            continue
        head, found, tail = path.rpartition(_encoded(items[at - 1]) or b"\0")
        coming = items[at : at + (1 << 16)]
        if found and all(isinstance(item, str | os.PathLike) for item in coming):
            best = [head + _encoded(item) + tail for item in coming]
    return best


def _encoded(item: str | os.PathLike[str]) -> bytes:
    return os.fsencode(item).removeprefix(b"./")
