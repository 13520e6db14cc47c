"""What all decoders' hooks share: the key, the look in the cache, and the count of what each way costs."""

import itertools
import os
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int64, c_void_p
from hashlib import blake2b, shake_128
from time import thread_time_ns
from typing import Any

from .._lookahead.process import Scout
from .._runtime import abi_gen
from .._runtime.native import _declare, _quick, count, counter
from .._runtime.patching import ignoring
from . import store

LEAST_PIXELS = 64 * 64
"""A smaller image is decoded sooner than a file is opened."""
LARGEST_FILE = 64 << 20
SMALLEST_FILE = 1024
"""A smaller file is not worth a look, where its size in pixels is not known beforehand."""

# While nothing is cached, one decode in so many is timed. A prime, so that images and their masks both are.
_TIMED_ONE_IN = 7
_turns = itertools.count()


def build(module: Any, *versions: object) -> str:
    """Names a decoder's build: its versions, and the size of its library, which tells a wheel from a local build."""
    path = getattr(module, "__file__", None)
    return repr((versions, os.uname().machine, os.path.getsize(path) if path else 0))


_compress = _declare(_quick, "compress", None, c_char_p, c_int64, c_char_p, c_void_p)
_BLOCK = 1024
_UNSEEDED = shake_128().digest(_BLOCK)


def _digest(encoded: bytes, seed: str, recipe: str = "") -> bytes:
    """A hash that is twenty times as fast as BLAKE2 alone.

    Files can be crafted to collide under a seed that is known, as the key's is. So an entry also holds the digest
    under a seed that was drawn as it was stored, and such a file is merely a miss.
    """
    sums = bytearray(16 * (len(encoded) // _BLOCK + 1))
    secret = shake_128(seed.encode(errors="replace")).digest(_BLOCK) if seed else _UNSEEDED
    _compress(encoded, len(encoded), secret, store.address(sums))
    return blake2b(sums + f"{len(encoded)} {recipe}".encode(errors="backslashreplace"), digest_size=16).digest()


class Attempt:
    """One image's way through the cache."""

    __slots__ = ("_began", "_encoded", "_key", "_stores", "_weight", "looks")

    def __init__(self, wanted: int) -> None:
        self.looks = bool(wanted & store.LOOKS)
        self._stores = bool(wanted & store.STORES)
        self._weight = 1 if self.looks else _TIMED_ONE_IN
        self._began = thread_time_ns()
        self._key = self._encoded = b""

    def find(self, encoded: bytes, recipe: str, room: memoryview | None = None) -> store.Entry | None:
        """The recipe is all else that the pixels depend on."""
        self._encoded, self._key = encoded, _digest(encoded, "", recipe)
        entry = store.read(store.DECODED, self._key, room=room)
        match entry and entry.description:
            case [str(seed), proof, description] if entry and _digest(encoded, seed).hex() == proof:
                entry = store.Entry(entry.cost, description, entry.payload)
            case _:
                entry = None
        if entry is None:
            count(abi_gen.DECODED_MISSES, 1)
            count(abi_gen.MISS_TIME, thread_time_ns() - self._began)
        return entry

    def hit(self, entry: store.Entry) -> None:
        count(abi_gen.DECODED_HITS, 1)
        count(abi_gen.HIT_TIME, thread_time_ns() - self._began)
        count(abi_gen.SAVED_TIME, entry.cost)
        count(abi_gen.PIXEL_BYTES, store.charge(len(entry.payload)))

    def decoded(self, cost: int, size: int, pack: Callable[[], tuple[Any, Any] | None]) -> None:
        """Counts a decode, and stores it if that is wanted. `pack` gives a description and the pixels, or None."""
        count(abi_gen.DECODES, self._weight)
        count(abi_gen.DECODE_TIME, self._weight * cost)
        count(abi_gen.PIXEL_BYTES, self._weight * store.charge(size))
        if self._stores and self._key and size < store.LIMIT:
            began = thread_time_ns()
            try:
                if packed := pack():
                    seed = os.urandom(16).hex()
                    content = blake2b(self._encoded, digest_size=16).digest() if counter(abi_gen.SHARING) else b""
                    description = [seed, _digest(self._encoded, seed).hex(), packed[0]]
                    store.write(store.DECODED, self._key, content, cost, description, [packed[1]])
            except MemoryError:
                pass
            count(abi_gen.STORE_TIME, thread_time_ns() - began)


def attempt() -> Attempt | None:
    """None if the image is simply to be decoded."""
    wanted = store.wanted()
    if not wanted or Scout.inside or (wanted == store.MEASURES and next(_turns) % _TIMED_ONE_IN):
        return None
    return Attempt(wanted)


def through_cache(
    attempt: Attempt,
    encoded: Any,
    recipe: str,
    decode: Callable[[], Any],
    pack: Callable[[Any], tuple[Any, Any] | None],
    unpack: Callable[[Any, memoryview], Any],
) -> Any:
    entry = attempt.find(encoded, recipe) if attempt.looks else None
    if entry is not None:
        with ignoring(ValueError, TypeError):
            image = unpack(entry.description, entry.payload)
            attempt.hit(entry)
            return image
    began = thread_time_ns()
    image = decode()
    cost = thread_time_ns() - began
    if image is not None and image.nbytes >= LEAST_PIXELS:
        attempt.decoded(cost, image.nbytes, lambda: pack(image))
    return image


def loaded(name: str) -> Any:
    """A module that the job has imported."""
    return sys.modules[name]
