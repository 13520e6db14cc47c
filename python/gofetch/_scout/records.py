"""In a scout: finds the ranges that samples read from large files which they open themselves.

A sample runs on descriptors whose reads give zeros, and are recorded. If it fails on the zeros of a small read, it runs
again with that read real, since it may be of a header or an index.
"""

import os
import resource
from typing import Any, NamedTuple

from .._runtime import native
from .file_finder import FileFinder
from .open_files import INDEX_READ, Part, merge, take_touches

_LEAST_SIZE = 1 << 20
_TRIALS = 3
_RERUNS = 8
_INDEX_PARTS = 8  # of a file, that are planned again for each of its samples


class _File(NamedTuple):
    fd: int
    watch: int
    size: int
    index: list[Part]


class Records:
    def __init__(self, finder: FileFinder) -> None:
        self._finder = finder
        self._files: dict[bytes, _File | None] = {}  # with None for one that is small or cannot be opened
        self._paths: dict[int, bytes] = {}  # by watch
        self._named: set[bytes] = set()
        self._room = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 16384)
        self._trials = 0
        self._useless = False

    def has(self, fd: int) -> bool:
        return any(file is not None and file.fd == fd for file in self._files.values())

    def parts(self, index: Any, paths: list[bytes]) -> list[Part]:
        """The ranges of a sample that opens these files. A file costs an open, so it must be a second sample's."""
        if self._useless or self._finder.largest < _LEAST_SIZE:
            return []
        for path in paths:
            if path in self._named and path not in self._files and len(self._files) < self._room:
                self._files[path] = self._open(path)
        self._named.update(paths)
        files = {path: file for path in paths if (file := self._files.get(path))}
        if not files:
            return []
        found = self._run(index, files)
        if self._trials < _TRIALS:
            self._trials += 1
            mapped, drawn = any(not length for *_, length in found), not set(self._run(index, files)) <= set(found)
            whole = 2 * sum(length for *_, length in found) >= sum(file.size for file in files.values())
            self._useless = mapped or drawn or whole
        return [] if self._useless else merge(found + [part for file in files.values() for part in file.index])

    def _open(self, path: bytes) -> _File | None:
        if (fd := native.open_data(path)) < 0:
            return None
        size = os.fstat(fd).st_size
        if size < _LEAST_SIZE or (watch := native.watch_descriptor(fd, True)) < 0:
            os.close(fd)
            return None
        self._paths[watch] = path
        return _File(fd, watch, size, [])

    def _run(self, index: Any, files: dict[bytes, _File]) -> list[Part]:
        found: list[Part] = []
        for _ in range(_RERUNS):
            done = self._finder.succeeds_on(index, lambda path: files[path].fd if path in files else None)
            touches = [(self._paths[n], offset, length) for n, offset, length in take_touches() if n in self._paths]
            found += touches
            if done or not touches or not 0 < touches[-1][2] <= INDEX_READ:
                break
            known = files[touches[-1][0]].index
            if len(known) < _INDEX_PARTS:
                known.append(touches[-1])
        return found
