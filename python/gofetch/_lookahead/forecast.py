"""A loader's coming batches, which its scout leaves on the board for the scouts of its workers."""

import binascii
import ctypes
import pickle
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._runtime import abi_gen, native

# A scout can be killed as it writes, so a checksum covers the batches.
_HEAD = struct.Struct("?qqII")


class Head(NamedTuple):
    drawn: bool
    """Whether the dataset has been seen to draw what it reads."""
    first: int
    end: int
    """The numbers of the first batch, and of the one after the last."""
    length: int
    checksum: int


class Forecast:
    def __init__(self, *identity: int) -> None:
        """The numbers are any that a loader and its workers all know."""
        self._key = hash(identity) | 1

    def post(self, first: int, batches: Sequence[Any], drawn: bool) -> None:
        while len(body := pickle.dumps((first, batches))) > abi_gen.FORECAST_SIZE - _HEAD.size:
            batches = batches[: len(batches) * 3 // 4]
        message = _HEAD.pack(drawn, first, first + len(batches), len(body), binascii.crc32(body)) + body
        ctypes.memmove(native.forecast(self._key, True), message, len(message))

    def head(self) -> Head | None:
        address = native.forecast(self._key, False)
        return Head(*_HEAD.unpack(ctypes.string_at(address, _HEAD.size))) if address else None

    def batches(self) -> dict[int, Any]:
        """By number. It may run the job's code, and so is for scouts."""
        head, address = self.head(), native.forecast(self._key, False)
        if head is None or not address:
            return {}
        body = ctypes.string_at(address + _HEAD.size, min(head.length, abi_gen.FORECAST_SIZE - _HEAD.size))
        if binascii.crc32(body) != head.checksum:
            return {}
        first, batches = pickle.loads(body)
        return dict(enumerate(batches, first))
