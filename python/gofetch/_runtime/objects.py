"""The interposer's functions for objects in buckets (preload/redirect/objects.c)."""

import ctypes
import json
import struct
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

from . import abi_gen
from .native import _blocking, _declare, _post, _quick

AT_SOURCE, AGAIN, NOT_DATA, ONLY_AT_SOURCE = -1, -2, -3, -4
PLANNED, EXISTING, FETCHED = range(3)
"""What the engine may be asked for if an object has no slot: nothing, a copy that exists already, or one to be made."""


class Lookup(ctypes.Structure):
    """`struct object_read`."""

    _fields_ = (
        *((name, c_int64) for name in ("want", "began", "asked_at", "damaged", "waited", "size", "header_length")),
        ("header", ctypes.c_char * abi_gen.HEADER_LIMIT),
    )

    def fields(self) -> list[tuple[str, str]]:
        """The header of a response for the whole object, once a copy has been found."""
        lines = self.header[: self.header_length].decode("latin-1").split("\n")[:-1]
        return [(name, value) for name, _, value in (line.partition(": ") for line in lines)]


try_copy = _declare(_quick, "object_open", c_int, c_char_p, c_void_p, c_bool)
await_copy = _declare(_blocking, "object_open", c_int, c_char_p, c_void_p, c_bool)
engine = _declare(_quick, "engine", c_uint32)
mention = _declare(_quick, "object_mention", None, c_char_p)
opened = _declare(_quick, "object_opened", None, c_char_p, c_bool, c_bool)
written = _declare(_quick, "object_written", None, c_char_p)
was_written = _declare(_quick, "object_was_written", c_bool, c_char_p)
scouting = _declare(_quick, "scouting", c_bool)
open_unwatched = _declare(_blocking, "open_unwatched", c_int, c_char_p)
_client = _declare(_blocking, "object_client", c_int, c_char_p, c_size_t)


def used(name: bytes, size: int, runs: int) -> None:
    _post(abi_gen.USED, size, runs, name)


def head_answered(name: bytes) -> None:
    _post(abi_gen.CHECKED, abi_gen.FROM_COPY, 0, name)


def tell(**client: Any) -> int:
    """Sends the engine the fields of a `protocol.Client`. Returns its answer, or 0 if none came."""
    body = json.dumps({"client": client}).encode()
    return int(_client(struct.pack("<I", len(body)) + body, 4 + len(body)))
