"""In a scout: finds the files that an IterableDataset will open, by running its iterator on stand-ins.

An empty shard sends the iterator straight on to the next. Where a format has no empty form, the first real file stands
in for the others, until the list that the code is looping over has been found to tell the rest. An iterator that draws
from a map-style dataset is run for its indices alone.
"""

import collections
import copy
import errno
import gzip
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._lookahead.process import Outcome, Scout
from .._runtime import native
from . import iterator_walk
from .file_finder import FileFinder
from .intercept import ABORT, Watcher, reopen, suffix_of
from .open_files import Containers

_LARGE = 1 << 20  # running through such a file for each name would cost as much as the job's own reading
_MOST_AT_SOURCE = 8 << 20  # on a bucket mount, two readers of one file also break each other's streams
_PATIENCE = 0.25  # seconds of running on stand-ins before a list is believed instead
_SHARD_LIMIT = 1024  # far enough ahead, where shards are drawn without end
_SILENT_ITEMS = 64
_EMPTY_TAR = bytes(10240)
_EMPTY_FORMS = {
    (b".tar",): _EMPTY_TAR,
    (b".tar.gz", b".tgz"): gzip.compress(_EMPTY_TAR),
    (b".jsonl.gz", b".txt.gz"): gzip.compress(b""),
    (b".jsonl", b".ndjson", b".tfrecord", b".tfrecords"): b"",
}


def _empty_form(path: bytes) -> int | None:
    for suffixes, content in _EMPTY_FORMS.items():
        if path.endswith(suffixes):
            fd = os.open("/empty", os.O_WRONLY | os.O_CREAT)  # in a scout, a file in memory
            os.write(fd, content)
            return fd
    return None


class _Names:
    """Sends the coming files to the engine, and leaves their hashes for the job."""

    def __init__(self, plan: native.Plan, scout: Scout) -> None:
        self._plan, self._scout = plan, scout
        self._unsent: list[bytes] = []
        self._recent: collections.deque[bytes] = collections.deque(maxlen=4)
        self._sent_at = 0.0
        self.count = 0
        self.stopped = False

    def add(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            if path not in self._recent and not self.stopped:
                self._recent.append(path)
                self._unsent.append(path)
                self.count += 1
                self.stopped = not self._scout.predict(native.key(path))
        if len(self._unsent) >= 1024 or time.monotonic() - self._sent_at > 0.005:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._plan.send((0, 0, 0, path) for path in self._unsent)
            self._unsent, self._sent_at = [], time.monotonic()

    def wanted(self) -> bool:
        self.stopped = self.stopped or not self._scout.carry_on() or bool(native.resting())
        return not self.stopped


class _Indices:
    """Takes the place of a map-style dataset's `__getitem__`: notes each index, and gives one real sample for all."""

    def __init__(self, dataset: Any) -> None:
        self.waiting: list[Any] = []
        self._sample: list[Any] = []
        real = type(dataset).__getitem__
        self._finder = FileFinder(lambda index: real(dataset, index))

        def get(owner: Any, index: Any) -> Any:
            if owner is not dataset:
                return real(owner, index)
            if not self._sample:
                self._sample.append(real(owner, index))
            else:
                self.waiting.append(index)
            return copy.copy(self._sample[0])

        type(dataset).__getitem__ = get

    def files(self) -> Iterator[list[bytes]]:
        waiting, self.waiting = self.waiting, []
        return map(self._finder.files, waiting)


class _StreamFinder(Watcher):
    def __init__(self, names: _Names, iterators: list[Any], trusting: bool) -> None:
        super().__init__()
        self._names, self._iterators, self._trusting = names, iterators, trusting
        self._began, self._large = time.monotonic(), False
        self._stand_ins: dict[bytes, int] = {}
        self._limit: int | None = None
        self._listed: list[bytes] = []
        self._confirmed = 0  # how many opens have followed the list
        self.indices: _Indices | None = None

    def opening(self, path: bytes) -> int:
        names, before = self._names, self._names.count
        names.add([path])
        names.stopped |= self._limit is not None and names.count >= self._limit
        if not names.wanted():
            return ABORT
        if not before:
            names.flush()
            self._look_at_the_loop(path)
        elif names.count > before and self._listed:
            self._confirmed += 1
            if self._listed[self._confirmed - 1 : self._confirmed] != [path]:
                self._listed = []
            elif self.list_suffices():
                return ABORT
        kind = suffix_of(path)
        if self.indices is not None:
            return int(native.open_data(path))
        if kind not in self._stand_ins:
            names.flush()
            if (fd := _empty_form(path)) is not None:
                self._limit = _SHARD_LIMIT
            elif os.path.isfile(path) and os.path.getsize(path) > native.memory_budget():
                return ABORT  # to run through it would be to read it twice
            elif (fd := native.open_stand_in(path, _MOST_AT_SOURCE)) == -errno.EFBIG:
                return ABORT  # likewise
            elif fd < 0:
                return int(fd)
            self._stand_ins[kind], self._large = fd, os.fstat(fd).st_size >= _LARGE
        return reopen(self._stand_ins[kind])

    def _look_at_the_loop(self, path: bytes) -> None:
        getters = [frame for frame in self.callers() if frame.f_code.co_name == "__getitem__"]
        if getters and getters[-1].f_code.co_argcount == 2:
            self.indices = _Indices(getters[-1].f_locals[getters[-1].f_code.co_varnames[0]])
        else:
            self._listed = iterator_walk.rest_of_list(path, self._iterators)

    def list_suffices(self) -> bool:
        """Asked between samples and between files: whether going on would cost much and only bear out the list."""
        if not self._listed or self._limit is not None:
            return False
        if self._confirmed < 2:
            return self._large and self._trusting
        return self._large or time.monotonic() - self._began > _PATIENCE

    def rest_of_list(self) -> list[bytes]:
        return self._listed[self._confirmed :]

    def stand_in_for_stat(self, path: bytes) -> int | None:
        return self._stand_ins.get(suffix_of(path))

    def is_real(self, path: bytes) -> bool:
        return suffix_of(path) not in self._stand_ins


def plan_stream(
    iterator: Iterator[Any], enter: Callable[[], None], plan: native.Plan, under_way: bool, scout: Scout
) -> Outcome:
    """Plans from where the iterator stands, which is inside some file if it is under way."""
    enter()
    names, containers, iterators = _Names(plan, scout), Containers(plan.owner), iterator_walk.inner_iterators(iterator)
    finder = _StreamFinder(names, iterators, trusting=not under_way)
    containers.watch()

    def drain(source: Iterator[Any]) -> None:
        for count, _ in enumerate(source):
            if count < 8:
                containers.report()
            silent = count >= _SILENT_ITEMS and not names.count and not under_way
            indices = finder.indices is not None and len(finder.indices.waiting) >= 32
            if silent or indices or finder.list_suffices() or not names.wanted():
                return

    for reader in iterator_walk.readers(iterators):
        finder.run(drain, reader)
    if not names.count:
        finder.run(drain, iterator)
    while finder.indices and finder.indices.waiting and names.wanted():
        for paths in finder.indices.files():
            names.add(paths)
        finder.run(drain, iterator)
    names.add(finder.rest_of_list())  # also where a stand-in was refused
    names.flush()
    if names.stopped:
        return Outcome.MORE
    return Outcome.END if names.count else Outcome.NOTHING
