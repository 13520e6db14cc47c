"""In a scout: finds the open or mapped files that samples read from, and where in them each sample lies."""

import ctypes
import dataclasses
import mmap
import os
import stat
import struct
import time
from collections.abc import Callable, Iterator

from .._runtime import native
from .intercept import is_data, suffix_of

_TOUCH = struct.Struct("qqq")
_GAP = 1 << 16  # ranges that are nearer than this are read as one
INDEX_READ = 8192  # as in preload/scout/watch.c
LARGE = 1 << 20  # the least size of a file whose ranges are looked for
_RERUN_TRIALS, _RERUN_EVERY = 8, 32
_TRIAL = 2048  # samples after which it is clear whether their places can be found

Part = tuple[bytes, int, int]
"""A path, an offset and a length."""


@dataclasses.dataclass(frozen=True)
class _Handle:
    """A descriptor, or a mapping if it has an end."""

    path: bytes
    start: int
    end: int = 0
    offset: int = 0
    protection: int = 0

    def watch(self, blank: bool) -> int:
        if not self.end:
            return int(native.watch_descriptor(self.start, blank))
        return int(native.watch_mapping(self.start, self.end, self.offset, self.protection, blank))


def take_touches() -> list[tuple[int, int, int]]:
    """The watch's number, the offset and the length of each touch since the last call."""
    touches = ctypes.c_void_p()
    count = native.touches(ctypes.byref(touches))
    return list(_TOUCH.iter_unpack(ctypes.string_at(touches, count * _TOUCH.size))) if count else []


def _descriptors() -> Iterator[_Handle]:
    for name in os.listdir("/proc/self/fd"):
        try:
            path, mode = os.readlink(b"/proc/self/fd/" + name.encode()), os.fstat(int(name)).st_mode
        except OSError:
            continue
        if stat.S_ISREG(mode):
            yield _Handle(path, int(name))


def _mappings() -> Iterator[_Handle]:
    with open("/proc/self/maps", "rb") as maps:
        rows = [row for line in maps.read().splitlines() if len(row := line.split(None, 5)) == 6]
    programs = {path for _, rights, *_, path in rows if b"x" in rights}
    for span, rights, offset, _, _, path in rows:
        if path not in programs and rights.startswith(b"r"):
            start, end = (int(address, 16) for address in span.split(b"-"))
            yield _Handle(
                path, start, end, int(offset, 16), mmap.PROT_READ | (mmap.PROT_WRITE if b"w" in rights else 0)
            )


def _at_source(path: bytes) -> bool:
    own = b"/gofetch-1/" in path or path.endswith(b".board")
    return path.startswith(b"/") and is_data(path) and not path.endswith(b" (deleted)") and not own


class Containers:
    """The open or mapped files that a scout watches, and what samples have touched of them.

    `own` says whether a descriptor is the scout's and not the dataset's.
    """

    def __init__(self, owner: int, own: Callable[[int], bool] = lambda _: False) -> None:
        self._owner, self._own = owner, own
        self._watched: dict[int, _Handle] = {}
        self._reported: dict[bytes, int] = {}  # with their sizes
        self._blank: set[bytes] = set()
        self._mapped: set[bytes] = set()
        self._blank_mappings: set[_Handle] = set()
        self._extents: dict[bytes, int] = {}  # the longest stretch that a whole sample has been seen to read
        self._index_lengths: set[int] = set()  # of the reads that told where to read next
        self._fruitless = 0
        self._samples = 0
        self._places: set[object] = set()

    def watch(self) -> bool:
        """Watches all that is open or mapped, and returns whether any of it is new."""
        known = set(self._watched.values())
        before = len(self._watched)
        for handle in (*(handle for handle in _descriptors() if not self._own(handle.start)), *_mappings()):
            if _at_source(handle.path) and handle not in known and (number := handle.watch(blank=False)) >= 0:
                self._watched[number] = handle
        return len(self._watched) > before

    def _take(self) -> list[Part]:
        touches = take_touches() if self._watched else []
        return [(self._watched[n].path, offset, length) for n, offset, length in touches if n in self._watched]

    def report(self) -> bool:
        """Names the files that have been touched, and their like, since a few samples touch only some shards.

        Returns whether there were new ones.
        """
        if not (touches := self._take()):
            return False
        for path, _, length in merge(touches):
            self._extents[path] = max(self._extents.get(path, 0), length)
        touched = {path for path, _, _ in touches} - self._reported.keys()
        if not touched:
            return False
        suffixes = {suffix_of(path) for path in touched} - {b""}
        alike = {handle.path for handle in self._watched.values() if suffix_of(handle.path) in suffixes}
        paths = [*sorted(touched), *sorted(alike - touched - self._reported.keys())]
        native.Plan("", "open-files", time.monotonic_ns(), owner=self._owner).send((0, 0, 0, path) for path in paths)
        self._reported.update((path, _size(path)) for path in paths)
        return True

    @property
    def found(self) -> bool:
        return bool(self._reported)

    def blank_reported(self, blank: bool) -> None:
        """Says whether reads give zeros from the files that have been reported. A mapping then stays so."""
        for handle in set(self._watched.values()) - self._blank_mappings:
            if handle.path in self._reported.keys() - self._blank and (blank or not handle.end):
                self._watched[handle.watch(blank)] = handle
                if handle.end:
                    self._blank_mappings.add(handle)

    def blank_oversized(self) -> bool:
        """From now on reads give zeros from the files that do not fit in memory. Returns whether there are any."""
        room = native.memory_budget()
        if sum(self._reported.values()) <= room:
            return False
        self._blank = {path for path, size in self._reported.items() if size > room / (2 * len(self._reported))}
        for handle in set(self._watched.values()) - self._blank_mappings:
            if handle.path in self._blank and (number := handle.watch(blank=True)) >= 0:
                self._watched[number] = handle
                if handle.end:
                    self._blank_mappings.add(handle)
        self._mapped = {handle.path for handle in self._watched.values() if handle.end}
        return bool(self._blank)

    def ranges(self, succeeds: Callable[[], bool]) -> list[Part]:
        """The parts of those files that a sample reads.

        A sample that fails on the zeros of a small read is run again, when that read is real: it may be of an index.
        """
        found: list[Part] = []
        for _ in range(8):
            done = succeeds()
            touches = [touch for touch in self._take() if touch[0] in self._blank and touch[2] > 0]
            if found and touches:
                self._index_lengths.add(found[-1][2])
            elif found:
                self._fruitless += 1
            found += touches
            if done or not touches or not self._may_be_index(touches[-1]):
                break
        if found and not done:  # it was cut short, perhaps at a header
            path, offset, _ = found[-1]
            found.append((path, offset, self._extents.get(path, 0)))
        merged = merge(found)
        for path, _, length in merged:
            if done and path in self._mapped:
                self._extents[path] = max(self._extents.get(path, 0), length)
        self._samples += 1
        if len(self._places) < 2:
            self._places.add(tuple(merged))
        return merged

    def _may_be_index(self, part: Part) -> bool:
        path, _, length = part
        if path in self._mapped:  # a record's own header, for which each rerun waits: a few show how long records are
            return self._samples < _RERUN_TRIALS or self._samples % _RERUN_EVERY == 0
        return length <= INDEX_READ and (length in self._index_lengths or self._fruitless < _RERUN_TRIALS)

    def hopeless(self) -> bool:
        """Whether all samples start at one place, which means that the file has to be read to find them."""
        return self._samples >= _TRIAL and len(self._places) < 2


def merge(parts: list[Part]) -> list[Part]:
    merged: list[Part] = []
    for path, offset, length in sorted(parts):
        if merged and merged[-1][0] == path and offset <= merged[-1][1] + merged[-1][2] + _GAP:
            start = merged[-1][1]
            merged[-1] = path, start, max(merged[-1][2], offset + length - start)
        else:
            merged.append((path, offset, length))
    return merged


def _size(path: bytes) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
