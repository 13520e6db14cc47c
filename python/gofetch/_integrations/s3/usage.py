"""Joins the requests for one object into an open, as the scheduler counts them, and reports how much of it was used.

A download in ranges is one open. Each process keeps its own account. It is a hint, which threads may garble.
"""

import dataclasses
import os
import time
from collections.abc import Callable

from ..._runtime import abi_gen, objects
from .names import LONG_RANGE, Range

Progress = Callable[[], tuple[int, bool]]
"""Gives the bytes that have been taken from a response's body, and whether that is all that will be."""

_MOST_OPENS = 32
_MOST_HEADS = 4096  # fsspec sends up to 1,280 before the first of their GETs
_REQUEST_COST, _PAY_FACTOR = 128 << 10, 2  # as in the scheduler
_LONGEST_PAUSE = 30  # seconds between the blocks of a download


@dataclasses.dataclass
class Open:
    size: int
    waited: bool = False
    """Whether its HEAD had to wait for the copy."""
    as_file: bool = False
    """Whether it began as a file's reader does, with a HEAD or a first block. Its ranges then have no names."""
    counted: bool = False
    """False while only a HEAD has been seen."""
    download: bool = False
    asked: int = 0
    starts: set[int] = dataclasses.field(default_factory=set)
    end: int = -1
    runs: int = 0
    used: int = 0
    bodies: list[Progress] = dataclasses.field(default_factory=list)
    at: float = dataclasses.field(default_factory=time.monotonic)

    def goes_on_with(self, wanted: Range | None) -> bool:
        if wanted is None or not self.counted or self.asked >= self.size:
            return False
        start, length = wanted.within(self.size)
        block = self.download and start not in self.starts and (wanted.long or start + length == self.size)
        return start == self.end or block

    def add(self, start: int, length: int, body: Progress) -> None:
        self.download |= length >= LONG_RANGE if self.asked or start == 0 else False
        self.runs += start != self.end and not (self.download and self.runs)
        self.asked, self.end, self.at = self.asked + length, start + length, time.monotonic()
        if self.download:
            self.starts.add(start)
        self.bodies.append(body)

    def settle(self) -> bool:
        """Takes in the bodies that have ended, and says whether no more is to come."""
        for body in list(self.bodies):
            taken, over = body()
            if over:
                self.bodies.remove(body)
                self.used += taken
        paused = self.download and self.asked < self.size and time.monotonic() - self.at < _LONGEST_PAUSE
        return self.counted and not self.bodies and not paused


_opens: dict[bytes, Open] = {}
_heads: dict[bytes, Open] = {}
_paid: dict[bytes, int] = {}
_all_small: dict[tuple[str, str, str], bool] = {}  # by bucket, folder and suffix
os.register_at_fork(after_in_child=_opens.clear)
os.register_at_fork(after_in_child=_heads.clear)


def under_way(name: bytes, wanted: Range | None) -> Open | None:
    """Returns the open that a request belongs to, if there is one, and reports those that are over."""
    own = _opens.get(name)
    if own is not None and own.counted and not own.goes_on_with(wanted):
        _end(name)
        own = None
    for other, state in list(_opens.items()):
        if state.settle() and state is not own:
            _end(other)
    return own or _heads.get(name)


def note_head(name: bytes, size: int, waited: bool) -> None:
    _end(name)
    if len(_heads) >= _MOST_HEADS:
        for oldest in list(_heads)[: _MOST_HEADS // 2]:
            _heads.pop(oldest, None)
    _heads[name] = Open(size, waited, as_file=True)


def begin(name: bytes, state: Open) -> Open:
    _heads.pop(name, None)
    if _opens.get(name) is not state:
        _end(name)
        for oldest in list(_opens)[:-_MOST_OPENS]:
            _end(oldest)
        _opens[name] = state
    return state


def note_size(bucket: str, key: str, size: int) -> None:
    """Takes a listed object's, or that of a large one which has been read. An empty one may only mark a folder."""
    if not size:
        return
    if len(_all_small) >= 1 << 16:
        _all_small.clear()
    family = _family(bucket, key)
    _all_small[family] = size <= abi_gen.SMALL_FILE_LIMIT and _all_small.get(family, True)


def listed_as_small(bucket: str, key: str) -> bool:
    """A reader that has an object's size from a listing sends no HEAD, and asks for all of it as a range."""
    return _all_small.get(_family(bucket, key), False)


def _family(bucket: str, key: str) -> tuple[str, str, str]:
    return bucket, key.rpartition("/")[0], os.path.splitext(key)[1]


def pays_for_copy(name: bytes, length: int, size: int) -> bool:
    """Takes a range that was read at the store, and says whether such reads have now cost as much as a copy."""
    paid = _paid.pop(name, 0) + _PAY_FACTOR * (length + _REQUEST_COST)
    if size <= max(paid, abi_gen.SMALL_FILE_LIMIT):
        return True
    if len(_paid) >= 1 << 16:
        _paid.clear()
    _paid[name] = paid
    return False


def _end(name: bytes) -> None:
    state = _opens.pop(name, None)
    if state is not None and state.counted and state.size > abi_gen.SMALL_FILE_LIMIT:
        objects.used(name, state.used + sum(body()[0] for body in state.bodies), state.runs)
