"""The interposer's functions (preload/python_api.c, redirect and scout), and the plan messages that they carry."""

import atexit
import ctypes
import json
import os
import struct
from collections.abc import Iterable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint32, c_void_p
from typing import Any, Literal

from . import abi_gen

LIBRARY = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "libgofetch.so")

_preloaded = hasattr(ctypes.CDLL(None), "gofetch_attach")
# Quick calls keep the GIL, so that they cause no thread switch that the job would not have had.
_quick = ctypes.PyDLL(None if _preloaded else LIBRARY)
_blocking = ctypes.CDLL(None if _preloaded else LIBRARY)


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library["gofetch_" + name]
    function.restype, function.argtypes = result, arguments
    return function


Consultant = ctypes.CFUNCTYPE(c_int, c_int, c_char_p)

incarnation = _declare(_quick, "incarnation", c_uint32)
resting = _declare(_quick, "resting", c_uint32)
background_state = _declare(_quick, "background_state", c_uint32)
unplanned = _declare(_quick, "unplanned", c_uint32)
memory_budget = _declare(_quick, "memory_budget", c_int64)
last_opened = _declare(_quick, "last_opened", c_int64)
opened_count = _declare(_quick, "opened_count", c_int64)
record_opens = _declare(_quick, "record_opens", c_int64)
key = _declare(_quick, "key", c_int64, c_char_p)
is_ready = _declare(_quick, "is_ready", c_bool, c_char_p)
forecast = _declare(_quick, "forecast", c_void_p, c_int64, c_bool)
opened_name = _declare(_quick, "opened_name", c_char_p, c_int)
call_after_stalls = _declare(_quick, "call_after_stalls", None, c_int64)
fetching = _declare(_quick, "fetching", c_bool, c_bool)
received = _declare(_quick, "received", None, c_int64, c_int64, c_int64)
end_plan = _declare(_quick, "end_plan", None, c_void_p, ctypes.py_object)
made = _declare(_quick, "made", None, c_int64, c_int64, c_int64)
workers = _declare(_quick, "workers", None, c_int64)
worker = _declare(_quick, "worker", None, c_int)
counter = _declare(_quick, "counter", c_int64, c_uint8)
count = _declare(_quick, "count", None, c_uint8, c_int64)
fork_scout = _declare(_quick, "scout", c_int, c_void_p, c_void_p)
number = _declare(_quick, "number", c_int64, c_char_p, c_char_p)
room = _declare(_quick, "room", c_int64, c_void_p)
consult = _declare(_quick, "consult", None, c_void_p, c_void_p)
watch_descriptor = _declare(_quick, "watch_descriptor", c_int, c_int, c_bool)
watch_mapping = _declare(_quick, "watch_mapping", c_int, c_size_t, c_size_t, c_int64, c_int, c_bool)
touches = _declare(_quick, "touches", c_int, c_void_p)
open_data = _declare(_blocking, "open", c_int, c_char_p)
open_stand_in = _declare(_blocking, "open_stand_in", c_int, c_char_p, c_int64)
expect_entire = _declare(_blocking, "expect_entire", c_bool, c_char_p, c_void_p, c_bool)
_attach = _declare(_quick, "attach", c_bool, c_char_p)
_adopt = _declare(_quick, "adopt", None)
_opened_keys = _declare(_quick, "opened_keys", None, c_void_p, c_int64, c_int64)
_post = _declare(_quick, "post", None, c_int, c_int64, c_int64, c_char_p)
_normalize = _declare(_quick, "normalize", c_size_t, c_char_p, c_char_p)
_send = _declare(_blocking, "send", c_bool, c_char_p, c_size_t)

# Freeing a framework takes a second or two, which storage has no part in.
atexit.register(_declare(_quick, "exiting", None))


def attach(address: str | None = None) -> bool:
    """Whether this process has a board. Nothing else here may be called unless it has."""
    return bool(_attach(os.fsencode(address or os.environ.get(abi_gen.BOARD_VARIABLE, ""))))


def intercept() -> None:
    """Without LD_PRELOAD, routes the opens of all that is loaded so far through the interposer."""
    if not _preloaded:
        _adopt()


def note(sentence: str) -> None:
    """Adds a line to the run's summary."""
    _post(abi_gen.NOTE, 0, 0, sentence.encode(errors="backslashreplace"))


def log(message: str, level: int = abi_gen.LEVEL_WARNING) -> None:
    """Adds a record to the engine's log, which only GOFETCH_LOG shows."""
    _post(abi_gen.LOG, level, 0, message.encode(errors="backslashreplace"))


def drop(plan: int) -> None:
    _post(abi_gen.DROP, plan, 0, b"")


def progress(plan: int, batches: int) -> None:
    """For an ordered plan whose batches are not a loop's, and so are not counted as `received`."""
    _post(abi_gen.PROGRESS, plan, batches, b"")


def epoch_begins(number: int) -> None:
    _post(abi_gen.EPOCH, number, 0, b"")


def plans_wanted() -> bool:
    """False if the user has chosen a learned predictor instead."""
    return not counter(abi_gen.MODE_WORD) & abi_gen.NO_PLANS


def opened_keys(start: int, stop: int) -> list[int]:
    """The keys of the opens between two values of `opened_count`, as far as `record_opens` has had them kept."""
    count = min(stop - start, record_opens())
    keys = (c_int64 * count)()
    _opened_keys(keys, stop - count, count)
    return keys[:]


def normalize(path: bytes) -> bytes:
    """A path as the board names it, or nothing if it cannot be a file's."""
    out = ctypes.create_string_buffer(abi_gen.NAME_LIMIT)
    return ctypes.string_at(out, _normalize(path, out))


Entry = tuple[int, int, int, bytes]
"""A coming read: batch, offset, length (0 for the whole file) and path."""

_ENTRY = struct.Struct(abi_gen.PLAN_ENTRY)


class Plan:
    """Where entries go. Ids rise, and a plan replaces its loader's earlier ones.

    It lasts no longer than its owner, which is this process unless another is named.
    """

    def __init__(
        self,
        loader: str,
        kind: Literal["ordered", "stream", "background", "open-files"],
        id: int,
        *,
        owner: int = 0,
        reader: int = 0,
        width: int = 0,
    ) -> None:
        self.id, self.owner = id, owner or os.getpid()
        self._header = {"loader": loader, "kind": kind, "plan": id, "owner": self.owner, "reader": reader}
        if width:
            self._header["width"] = width

    def send(self, entries: Iterable[Entry], end: int = 0) -> bool:
        parts = [json.dumps({**self._header, "sender": os.getpid(), "end": end}).encode(), b"\n"]
        for batch, offset, length, path in entries:
            parts += _ENTRY.pack(batch, offset, length, len(path)), path
        body = b"".join(parts)
        return bool(_send(struct.pack("<I", len(body)) + body, 4 + len(body)))
