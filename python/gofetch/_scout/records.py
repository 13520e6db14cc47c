"""In a scout: finds the ranges that samples read from large files which they open themselves.

A sample runs on descriptors whose reads give zeros, and are recorded. A small read that is repeated is real, so a
file's first sample runs until its reads stay the same: it has then read the header or index that it needs.
To open each file would cost the scout as much as it costs the job. So a file that only one sample has named is taken
to be read where the first few of its suffix all were.
"""

import os
import resource
from typing import Any, NamedTuple

from .._runtime import native
from .file_finder import FileFinder
from .intercept import suffix_of
from .open_files import INDEX_READ, Part, merge, take_touches

_LEAST_SIZE = 1 << 20
_RERUNS = 4
_TRIALS = 2  # samples whose files are opened although no other has named them


class _File(NamedTuple):
    fd: int
    watch: int
    size: int
    header: list[Part]
    """The parts that are planned again for each of its samples."""


class Records:
    def __init__(self, finder: FileFinder) -> None:
        self._finder = finder
        self._files: dict[bytes, _File | None] = {}  # with None for one that is small or cannot be opened
        self._paths: dict[int, bytes] = {}  # by watch
        self._named: set[bytes] = set()
        self._room = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 16384)
        self._usual: dict[bytes, set[tuple[int, int]]] = {}  # by suffix: offsets and lengths
        self._trials = _TRIALS
        self._useless = False
        self.draws = False
        """Whether samples read at places that they draw."""

    def has(self, fd: int) -> bool:
        return any(file is not None and file.fd == fd for file in self._files.values())

    def parts(self, index: Any, paths: list[bytes]) -> list[Part]:
        """The ranges of a sample that opens these files."""
        if self._finder.largest < _LEAST_SIZE:
            return []
        found = [] if self._useless else self._find(index, paths)
        unopened = [path for path in paths if self._useless or path not in self._files]
        return merge(found + [(path, *part) for path in unopened for part in self._usual.get(suffix_of(path), ())])

    def _find(self, index: Any, paths: list[bytes]) -> list[Part]:
        new = [path for path in paths if path not in self._files and (self._trials > 0 or path in self._named)]
        new = new[: self._room - len(self._files)]
        self._trials -= 1
        self._files.update((path, self._open(path)) for path in new)
        self._named.update(paths)
        files = {path: file for path in paths if (file := self._files.get(path))}
        if not files:
            return []
        found = self._study(index, files) if files.keys() & new else self._run(index, files)
        return [] if self._useless else found + self._headers(files)

    def _study(self, index: Any, files: dict[bytes, _File]) -> list[Part]:
        """Ranges are of no use for a file that is mapped, read at places that are drawn, or read nearly whole."""
        found = self._run(index, files)
        for _ in range(_RERUNS):
            before, found = found, self._run(index, files)
            # A file's header is read by every sample. Other small reads may be this sample's own.
            for path, offset, length in set(before) - set(found):
                if 0 < length <= INDEX_READ and (offset == 0 or not set(found) <= set(before)):
                    files[path].header.append((path, offset, length))
            if set(found) <= set(before):
                whole = 2 * sum(length for *_, length in before) >= sum(file.size for file in files.values())
                self._useless = whole or any(not length for *_, length in before)
                self._learn_usual(files, [] if self._useless else before + self._headers(files))
                return before
        self._useless = self.draws = True
        self._learn_usual(files, [*set(before) & set(found), *(part for part in self._headers(files) if not part[1])])
        return []

    @staticmethod
    def _headers(files: dict[bytes, _File]) -> list[Part]:
        return [part for file in files.values() for part in file.header]

    def _learn_usual(self, files: dict[bytes, _File], parts: list[Part]) -> None:
        """A sample that failed on zeros may go on to read all of a real file."""
        for path in files:
            places = {(at, length) for other, at, length in parts if other == path and self._finder.error is None}
            self._usual[suffix_of(path)] = places & self._usual.get(suffix_of(path), places)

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
        self._finder.finish_on(index, lambda path: files[path].fd if path in files else None)
        return [(self._paths[watch], at, length) for watch, at, length in take_touches() if watch in self._paths]
