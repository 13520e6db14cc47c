"""In a scout: runs a sample to its end without waiting for storage, and tells what it would have read.

A file that is local already is the real one. Any other has a stand-in: the first file that was opened at that place in
the code, unless that is large and of another size. Reads of a large file give zeros and are recorded, but for small
ones that are repeated, as of a header.
"""

import errno
import os
import resource
from collections.abc import Callable
from typing import NamedTuple

from .._runtime import native
from .intercept import Watcher, reopen, suffix_of
from .open_files import INDEX_READ, LARGE, Part, merge, take_touches

_RERUNS = 4
_RECENT = 64
# Ranges are given up once samples in a row have read so much from files that they read nearly whole.
# Less may be only some short recordings among long ones.
_MOST_WHOLE = 8 * LARGE
# A first file of at least this size may be a short one among large ones, so the sizes of a few more are asked for.
_NEARLY_LARGE, _DOUBTS = LARGE // 8, 8


class _File(NamedTuple):
    fd: int
    size: int
    watch: int
    """The number of its watch if its reads give zeros, or -1."""
    header: list[tuple[int, int]]


def _size(path: bytes) -> int | None:
    try:
        return os.stat(path).st_size
    except OSError:
        return None  # as for an object in a bucket


class StandIns(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.opens = self.unready = 0
        self.hopeless = False
        """Whether samples read so much of files with no copy that to run them would be to read the source twice."""
        self.paths: dict[bytes, _File | None] = {}
        """Those of the last run."""
        self._stand_ins: dict[object, _File] = {}
        self._own: dict[bytes, _File] = {}  # large files that several samples have read
        self._recent: dict[bytes, _File] = {}  # the latest others that no stand-in would do for
        self._named: set[bytes] = set()
        self._room = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 16384)
        self._given: dict[bytes, _File] = {}  # in this run, to an open or a stat
        self._passing: list[int] = []  # descriptors that last for one run
        self._standing_for: dict[int, bytes] = {}  # by watch
        self._touched: list[Part] = []
        self._whole, self._doubts = 0, _DOUBTS
        self._blank, self._real, self._by_folder, self._new = True, False, False, False

    def reads(self, code: Callable[[], object], again: Callable[[], object]) -> list[Part]:
        """`again` is as `code`, but first undoes its draws."""
        self._new = False
        self.run_once(code)
        if self._standing_for:
            self._settle(again)
        if self.error is not None and not self._standing_for and self.paths:  # a stand-in may have been refused
            self._real = True
            self._by_folder |= self.run_once(again)
            self._real = False
        self._named.update(path for path, file in self.paths.items() if file and file.watch >= 0)
        headers = [(path, *part) for path, file in self.paths.items() if file for part in file.header]
        return [(path, 0, 0) for path in self.paths] + merge(self._touched + headers)

    def run_once(self, code: Callable[[], object]) -> bool:
        while self._passing:
            os.close(self._passing.pop())
        self.paths, self._given, self._standing_for, self._touched = {}, {}, {}, []
        self.run(code)
        self._collect()
        return self.error is None

    def _settle(self, again: Callable[[], object]) -> None:
        """Runs a sample until the headers of its new files have been read. Then judges whether ranges are of use."""
        for _ in range(_RERUNS if self._new else 0):
            before, failed = self._touched, self.error is not None
            mended = self.run_once(again) and failed
            for path, offset, length in set(before) - set(self._touched):
                if 0 < length <= INDEX_READ and (file := self.paths.get(path)):
                    file.header.append((offset, length))
            if mended or set(self._touched) <= set(before):
                break
        size = sum(file.size for file in self.paths.values() if file and file.watch >= 0)
        lengths = [length for _, _, length in self._touched]
        self._whole = self._whole + sum(lengths) if 2 * sum(lengths) >= size else 0
        if 0 in lengths or self._whole >= _MOST_WHOLE:  # a mapping has no length
            self._passing += (file.fd for file in (*self._own.values(), *self._recent.values()))
            self._blank, self._own, self._recent = False, {}, {}
            self._stand_ins = {place: file for place, file in self._stand_ins.items() if file.watch < 0}
            self.run_once(again)

    def _collect(self) -> None:
        for watch, offset, length in take_touches() if self._standing_for else ():
            if watch in self._standing_for:
                self._touched.append((self._standing_for[watch], offset, length))

    def opening(self, path: bytes) -> int:
        file = self._file_for(path)
        if isinstance(file, int):
            return file
        self.opens += 1
        self.paths[path] = file
        if file.watch < 0:
            return reopen(file.fd)
        self._collect()
        self._standing_for[file.watch] = path
        return os.dup(file.fd)

    def stand_in_for_stat(self, path: bytes) -> int | None:
        file = self._file_for(path)
        return None if isinstance(file, int) else file.fd

    def _doubt(self, place: object, path: bytes) -> None:
        """Lets a large file take a place over from a small one."""
        first = self._stand_ins.get(place)
        if self._doubts and self._blank and first is not None and _NEARLY_LARGE <= first.size < LARGE:
            self._doubts -= 1
            if (_size(path) or 0) >= LARGE:
                self._stand_ins[place, "small"] = self._stand_ins.pop(place)

    def _file_for(self, path: bytes) -> _File | int:
        """The file that a path means in this run, or minus an error number."""
        if file := self._given.get(path) or self._own.get(path) or self._recent.get(path):
            return file
        ready = native.is_ready(path)
        self.unready += not ready
        frames = [frame for frame in self.callers() if frame.f_globals.get("__package__") != __package__]
        lines = tuple([(id(frame.f_code), frame.f_lineno) for frame in frames])
        place: object = suffix_of(path), lines, self._by_folder and os.path.dirname(path)
        self._doubt(place, path)
        stand_in, unlike = self._stand_ins.get(place), False
        if stand_in is not None and stand_in.watch >= 0 and (size := _size(path)) is not None:
            if size < LARGE:
                stand_in = self._stand_ins.get(place := (place, "small"))
            else:
                unlike = size != stand_in.size  # where a recording is cropped depends on its length
        second = path in self._named and self._blank and len(self._own) < self._room
        if stand_in is not None and not (ready or second or unlike or self._real):
            return self._given.setdefault(path, stand_in)
        fd: int = native.open_data(path) if self._blank else native.open_stand_in(path, LARGE)
        if fd < 0:
            self.hopeless |= fd == -errno.EFBIG
            if fd == -errno.ENOENT:
                self.found_missing(path)
            return fd
        size = os.fstat(fd).st_size
        blank = size >= LARGE and self._blank and not ready
        file = self._given[path] = _File(fd, size, native.watch_descriptor(fd, True) if blank else -1, [])
        self._new |= blank
        if stand_in is None and (blank or size < LARGE or not self._blank):
            self._stand_ins[place] = file
        elif blank and second:
            self._own[path] = file
        elif blank:
            self._recent[path] = file
            if len(self._recent) > _RECENT:
                self._passing.append(self._recent.pop(next(iter(self._recent))).fd)
        else:
            self._passing.append(fd)
        return file
