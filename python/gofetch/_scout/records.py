"""In a scout: finds the ranges that samples read from large files which they open themselves.

A sample runs on descriptors whose reads give zeros, and are recorded. A small read that is repeated is real, so a
file's first sample runs until its reads stay the same: it has then read the header or index that it needs.
To open each file would cost the scout as much as it costs the job. So a file that only one sample has named is taken
to be read where the first two large ones of its suffix both were.
"""

import os
import resource
from typing import Any, NamedTuple

from .._runtime import native
from .file_finder import FileFinder
from .intercept import suffix_of
from .open_files import INDEX_READ, LARGE, Part, merge, take_touches

_RERUNS = 4
_TRIALS = 2  # files of one suffix
_SUFFIX_LIMIT = 8
_SMALL_LIMIT = 16  # files that are opened for a trial in vain


class _File(NamedTuple):
    fd: int
    watch: int
    size: int
    header: list[Part]
    """The parts that are planned again for each of its samples."""


class _Study(NamedTuple):
    parts: list[Part]
    """What the sample reads each time, apart from headers."""
    complete: bool
    """Whether that is all that it reads, and so little that ranges are of use."""


def _headers(files: dict[bytes, _File]) -> list[Part]:
    return [part for file in files.values() for part in file.header]


class Records:
    def __init__(self, finder: FileFinder) -> None:
        self._finder = finder
        self._files: dict[bytes, _File | None] = {}  # with None for one that is small or cannot be opened
        self._paths: dict[int, bytes] = {}  # by watch
        self._named: set[bytes] = set()
        self._room = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 16384)
        self._tried: dict[bytes, list[set[tuple[int, int]]]] = {}  # by suffix: each file's offsets and lengths
        self._small = 0
        self._useless = False
        self.draws = False
        """Whether samples read at places that they draw."""

    def has(self, fd: int) -> bool:
        return any(file is not None and file.fd == fd for file in self._files.values())

    def parts(self, index: Any, paths: list[bytes]) -> list[Part]:
        """The ranges of a sample that opens these files."""
        if self._useless or not self._finder.large_suffixes:
            return []
        own = [path for path in paths if path not in self._named]
        found = self._of_shared_files(index, [path for path in paths if path in self._named])
        self._named.update(own)
        return merge(found + [(path, *place) for path in own for place in self._usual_places(index, path)])

    def _of_shared_files(self, index: Any, paths: list[bytes]) -> list[Part]:
        new = [path for path in paths if path not in self._files][: self._room - len(self._files)]
        self._files.update((path, self._open(path)) for path in new)
        files = {path: file for path in paths if (file := self._files.get(path))}
        if not files.keys() & new:
            return self._run(index, files) + _headers(files) if files else []
        study = self._study(index, files)
        self._useless = not study.complete
        return study.parts + _headers(files) if study.complete else []

    def _usual_places(self, index: Any, path: bytes) -> set[tuple[int, int]]:
        suffix = suffix_of(path)
        if suffix not in self._tried and len(self._tried) >= _SUFFIX_LIMIT:
            return set()
        tried = self._tried.setdefault(suffix, [])
        if len(tried) < _TRIALS and all(tried):
            if file := self._open(path):
                tried.append(self._try(index, path, file))
            elif suffix in self._finder.large_suffixes and self._small < _SMALL_LIMIT:
                self._small += 1  # a short recording says nothing of the long ones
            else:
                tried.append(set())
        return set.intersection(*tried) if len(tried) == _TRIALS else set()

    def _try(self, index: Any, path: bytes, file: _File) -> set[tuple[int, int]]:
        study = self._study(index, {path: file})
        os.close(file.fd)
        # A sample that has failed on zeros may go on to read all of a real file.
        if self._finder.error is not None or not (study.complete or self.draws):
            return set()
        return {(offset, length) for _, offset, length in study.parts + file.header}

    def _study(self, index: Any, files: dict[bytes, _File]) -> _Study:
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
                return _Study(before, not whole and all(length for *_, length in before))
        # A reader of small pieces gets one further each time, and has drawn nothing.
        ends = {(path, offset + length) for path, offset, length in before}
        self.draws |= not any((path, offset) in ends for path, offset, _ in set(found) - set(before))
        return _Study([*set(before) & set(found)], complete=False)

    def _open(self, path: bytes) -> _File | None:
        if (fd := native.open_data(path)) < 0:
            return None
        size = os.fstat(fd).st_size
        if size < LARGE or (watch := native.watch_descriptor(fd, True)) < 0:
            os.close(fd)
            return None
        self._paths[watch] = path
        return _File(fd, watch, size, [])

    def _run(self, index: Any, files: dict[bytes, _File]) -> list[Part]:
        self._finder.finish_on(index, lambda path: files[path].fd if path in files else None)
        touches = [(self._paths.get(watch, b""), at, length) for watch, at, length in take_touches()]
        return [touch for touch in touches if touch[0] in files]
