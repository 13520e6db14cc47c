"""In a scout: finds the files that `dataset[index]` will open, by calling it.

A call is aborted at its first open, which takes microseconds and sees through any wrapper. To learn whether more files
follow, a few calls from each place in the code run for real. The rest then take the cheapest way that would have given
those calls' files: deriving the names from the first, running on with a stand-in for each file, or running on with
real files for the first few positions, as when one file names the next.
"""

import dataclasses
import mmap
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .._runtime.native import open_data
from . import name_rules
from .intercept import ABORT, ABORT_WITH, Watcher, reopen, suffix_of
from .open_files import LARGE

_EXAMPLES = 3  # real calls before a way is chosen
_EXAMPLE_LIMIT = 12
_REAL_OPENS = 8  # in one call; each is a round trip
_ABORT_TRIALS = 6
_FILE_LIMIT = 4096  # in one sample


class _Example(NamedTuple):
    key: Any
    paths: list[bytes]


@dataclasses.dataclass
class _Recipe:
    """How the samples that open their first file at one place in the code go on."""

    calls: int = 0
    examples: list[_Example] = dataclasses.field(default_factory=list)
    stand_ins: dict[int, tuple[bytes, int]] = dataclasses.field(default_factory=dict)
    """By position: the suffix and a descriptor."""
    drawn: set[int] = dataclasses.field(default_factory=set)
    """The positions whose names are drawn at random."""
    rules: list[name_rules.Rule] | None = None
    real: int = 0
    """Without rules, how many of a sample's files have to be the real ones."""
    last: int = _FILE_LIMIT
    """The position after which nothing more is to be learned."""
    abort_seconds: list[float] = dataclasses.field(default_factory=list)
    """How long the first aborted calls took: the even ones by an error, and the odd ones on a stand-in."""

    def abort(self, position: int, path: bytes) -> int:
        """An error ends most readers at once, but costs some milliseconds for a C++ backtrace."""
        times = self.abort_seconds
        gently = len(times) % 2 == 1 if len(times) < _ABORT_TRIALS else min(times[1::2]) < min(times[::2]) / 2
        stand_in = self.stand_in(position, path) if gently else None
        return ABORT if stand_in is None else ABORT_WITH - stand_in

    def stand_in(self, position: int, path: bytes) -> int | None:
        suffix, exact = suffix_of(path), self.stand_ins.get(position)
        if exact is not None and exact[0] == suffix:
            return exact[1]
        return next((fd for other, fd in self.stand_ins.values() if other == suffix), exact and exact[1])

    def keep(self, position: int, path: bytes, fd: int) -> None:
        if position in self.stand_ins:
            os.close(self.stand_ins[position][1])
        self.stand_ins[position] = suffix_of(path), os.dup(fd)

    def knowable(self, paths: list[bytes]) -> list[bytes]:
        return [path for position, path in enumerate(paths) if position not in self.drawn] if self.drawn else paths


class FileFinder(Watcher):
    """Gives the files that `get(index)` opens. With `first_only`, no call runs past its first open."""

    def __init__(self, get: Callable[[Any], Any], first_only: bool = False) -> None:
        super().__init__()
        self._get, self._first_only = get, first_only
        self._recipes: dict[object, _Recipe] = {}
        self._recipe = _Recipe()  # of the latest call that opened a file
        self._paths: dict[bytes, int] = {}
        self._real = self._last = self._calls = 0
        self._probing = self._placing = False
        self.reads_files = False
        """Whether some samples' first files have to be read to find the others."""
        self.obstacle = ""
        """The error with which a call failed before it opened anything."""
        self.large_suffixes: set[bytes] = set()
        """Those of the large files that real calls have opened."""
        self.real_bytes = 0
        """The room that all the real files which calls have opened take in the cache."""
        self._counted: set[bytes] = set()
        self._substitute: Callable[[bytes], int | None] | None = None

    def first_file(self, index: Any) -> list[bytes]:
        self._placing = True
        return self._call(index, real=0, last=0)

    def guesser(self, seconds: float) -> Callable[[Any], list[bytes]] | None:
        """A function that gives a sample's files by running it on stand-ins, apart from the last studied sample's.

        There is none unless that sample has several small files, and gives them again so within the processor time.
        """
        if not self._recipe.examples or self.large_suffixes:
            return None
        (index, paths), began = self._recipe.examples[-1], time.thread_time()
        last = len(paths) - 1
        if not last or self._call(index, 0, last) != paths or time.thread_time() - began > seconds:
            return None
        return lambda other: [path for path in self._call(other, 0, last) if path not in paths]

    def all_files(self, index: Any) -> list[bytes]:
        """Lets the call finish, on real files."""
        self.real_stats = True
        paths = self._call(index, _FILE_LIMIT, _FILE_LIMIT)
        self.real_stats = False
        return paths

    def finish_on(self, index: Any, substitute: Callable[[bytes], int | None]) -> None:
        """Lets the call finish on the descriptors that the function gives for paths, and otherwise on stand-ins."""
        self._substitute = substitute
        self._call(index, self._recipe.real, _FILE_LIMIT)
        self._substitute = None

    @property
    def only_aborted(self) -> bool:
        """Whether calls have opened files, but none did so again when it was to be studied."""
        return bool(self._recipes) and not any(recipe.calls for recipe in self._recipes.values())

    @property
    def draws(self) -> bool:
        """Whether some of a sample's files are drawn at random."""
        return any(recipe.drawn for recipe in self._recipes.values())

    def files(self, index: Any) -> list[bytes]:
        self._calls += 1
        self.real_stats = _due(self._calls)
        began = time.perf_counter()
        first = self.first_file(index)
        self.real_stats = False
        if not first or self._first_only:
            return first
        recipe = self._recipe
        recipe.calls += 1
        if recipe.calls <= _EXAMPLES or _due(recipe.calls):
            return recipe.knowable(self._study(recipe, index) or first)
        if len(recipe.abort_seconds) < _ABORT_TRIALS:
            recipe.abort_seconds.append(time.perf_counter() - began)
        return self._derive(recipe, first[0]) or recipe.knowable(self._run_on(recipe, index) or first)

    def _call(self, index: Any, real: int, last: int) -> list[bytes]:
        """Calls the dataset with so many real files and then stand-ins, up to the open at the last position."""
        self._paths, self._real, self._last = {}, real, last
        self.run(self._get, index)
        self._placing = False
        if self.error is not None and not self._paths:
            self.obstacle = type(self.error).__name__
        return list(self._paths)

    def opening(self, path: bytes) -> int:
        position = self._paths.setdefault(path, len(self._paths))
        if self._placing:
            site = self.call_site()
            self._recipe = self._recipes.get(site) or self._recipes.setdefault(site, _Recipe())
        recipe = self._recipe
        if position >= self._last:
            return recipe.abort(position, path)
        if self._substitute and (substitute := self._substitute(path)) is not None:
            return os.dup(substitute)
        if position >= self._real and (stand_in := recipe.stand_in(position, path)) is not None:
            return reopen(stand_in)
        fd: int = open_data(path)
        if fd < 0:
            del self._paths[path]
            self.found_missing(path)
            return fd
        size = os.fstat(fd).st_size
        if path not in self._counted:  # such as an index that every sample opens
            if len(self._counted) >= _FILE_LIMIT:
                self._counted.clear()
            self._counted.add(path)
            self.real_bytes += size + mmap.PAGESIZE
        if self._probing or position >= self._real:
            recipe.keep(position, path, fd)
            if size >= LARGE:
                self.large_suffixes.add(suffix_of(path))
        return fd

    def stand_in_for_stat(self, path: bytes) -> int | None:
        if self._substitute and (substitute := self._substitute(path)) is not None:
            return substitute
        # Before a call's first open the recipe is the last call's, which is the best guess.
        position = self._paths.get(path, len(self._paths))
        return None if position < self._real else self._recipe.stand_in(position, path)

    def is_real(self, path: bytes) -> bool:
        return self._paths.get(path, len(self._paths)) < min(self._real, self._last)

    def _derive(self, recipe: _Recipe, first: bytes) -> list[bytes]:
        if recipe.rules is None:
            return []
        paths = [first]
        for rule in recipe.rules:
            if (path := rule(first)) is None:
                return []
            if not self.is_missing(path):
                paths.append(path)
        return paths

    def _run_on(self, recipe: _Recipe, index: Any) -> list[bytes]:
        paths = self._call(index, recipe.real, recipe.last)
        if self.error is not None and len(paths) < min((len(paths) for _, paths in recipe.examples), default=0):
            return self._study(recipe, index)  # a stand-in was refused
        return paths

    def _study(self, recipe: _Recipe, index: Any) -> list[bytes]:
        """Runs one sample for real, and chooses a way anew unless the present one gives the same files."""
        chosen = recipe.calls > _EXAMPLES
        expected = chosen and recipe.rules is None and recipe.knowable(self._call(index, recipe.real, recipe.last))
        self._probing = self.real_stats = True
        paths = self._call(index, _REAL_OPENS, _FILE_LIMIT)
        self._probing = self.real_stats = False
        if paths and not (chosen and (expected or self._derive(recipe, paths[0])) == recipe.knowable(paths)):
            recipe.examples = [*recipe.examples[1 - _EXAMPLE_LIMIT :], _Example(index, paths)]
            if recipe.calls >= _EXAMPLES:
                self._choose(recipe)
        return paths

    def _choose(self, recipe: _Recipe) -> None:
        for index, paths in recipe.examples[-2:]:
            again = self._call(index, _REAL_OPENS, len(paths) - 1)
            recipe.drawn |= {at for at, (one, other) in enumerate(zip(paths, again, strict=False)) if one != other}
        examples = [_Example(index, recipe.knowable(paths)) for index, paths in recipe.examples]
        counts = {len(paths) for _, paths in recipe.examples}
        known = [position for position in range(max(counts)) if position not in recipe.drawn]
        recipe.last = max(known, default=0) if len(counts) == 1 else _FILE_LIMIT

        recipe.rules = None if 0 in recipe.drawn else name_rules.learn([paths for _, paths in examples])
        if recipe.rules is not None and all(self._derive(recipe, paths[0]) == paths for _, paths in examples):
            return
        recipe.rules = None

        def works(real: int) -> bool:
            runs = ((self._call(index, real, recipe.last), paths) for index, paths in examples[-_EXAMPLES:])
            return all(not found or recipe.knowable(found) == paths for found, paths in runs)  # a dataset may cache

        recipe.real = next((real for real in (0, 1, 2) if real >= recipe.real and works(real)), _REAL_OPENS)
        self.reads_files |= recipe.real > 0


def _due(count: int) -> bool:
    """True at 1, 4, 16, ... and then at every 4096th."""
    return count in (1, 4, 16, 64, 256, 1024) or count % 4096 == 0
