"""Stored samples: self-checking byte strings under a key. docs/cache-format.md has the layout."""

import ctypes
import json
import struct
import threading
from collections.abc import Iterable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_uint8, c_void_p
from typing import Any, NamedTuple

from .._runtime.native import _blocking, _declare, _quick
from .._runtime.patching import ignoring

MEASURES, LOOKS, STORES = 1, 2, 4
DECODED, PREPARED = b"GfD1", b"GfP1"
LIMIT = 256 << 20

_HEADER = struct.Struct("<16x4sI16s16sq")
_KEPT_BUFFER = 32 << 20

wanted = _declare(_quick, "samples_wanted", c_int)
set_counter = _declare(_quick, "set_counter", None, c_uint8, c_int64)
usable = _declare(_quick, "sample_usable", c_bool, c_char_p, c_int64)
_read = _declare(_blocking, "sample_read", c_int64, c_char_p, c_void_p, c_int64, c_int64)
_write = _declare(_blocking, "sample_write", c_bool, c_void_p, c_int64, c_bool, c_int64)

_thread = threading.local()
_parse = json.JSONDecoder().raw_decode


class Entry(NamedTuple):
    cost: int
    """Nanoseconds of processor time that it took to make."""
    description: Any
    payload: memoryview
    """Good until this thread's next read."""


def charge(payload: int) -> int:
    """About what an entry takes of the budget: whole pages, and a record in the index."""
    return (payload + 256 + 4095) // 4096 * 4096 + 256


def address(memory: memoryview | bytearray) -> Any:
    return ctypes.byref(ctypes.c_char.from_buffer(memory))


def read(kind: bytes, key: bytes, most_uses: int = 0, room: memoryview | None = None) -> Entry | None:
    """The entry, if there is one that is whole. It is read into the end of the room, if one is given and it fits."""
    # Memory that is used again costs no page faults, which would take longer than the read.
    room = room or getattr(_thread, "room", None) or memoryview(bytearray(1))
    while (size := _read(key, address(room), len(room), most_uses)) > len(room):
        room = memoryview(bytearray(size + size // 4))
        if size <= _KEPT_BUFFER:
            _thread.room = room
    if not size:
        return None
    found, length, _, _, cost = _HEADER.unpack_from(room, len(room) - size)
    body = room[len(room) - size + _HEADER.size :]
    with ignoring(ValueError, RecursionError):
        return Entry(cost, _parse(str(body[:length], "ascii"))[0], body[length:]) if found == kind else None
    return None


def write(
    kind: bytes, key: bytes, content: bytes, cost: int, description: Any, parts: Iterable[Any], uses: int = 0
) -> bool:
    """Offers an entry to the cache, and says whether there was room."""
    text = json.dumps(description).encode()
    entry = bytearray().join([_HEADER.pack(kind, len(text), key, content, cost), text, *parts])
    return bool(_write(address(entry), len(entry), kind == PREPARED, uses))
