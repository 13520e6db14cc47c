"""In a scout: turns a sampler's coming indices into a plan."""

import contextlib
import dataclasses
import itertools
import math
import operator
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._lookahead.process import Outcome, Scout
from .._runtime import native
from .._sample_cache import prepared
from .file_finder import FileFinder
from .open_files import Containers, Part

_FIRST_SLICE, _LAST_SLICE = 128, 4096
_LEAD = 512  # samples by which a scout that reads their files may be ahead of the loader
_SILENT_LIMIT = 8  # samples in a row that open nothing
_WATCH_LIMIT = 4
_PLACES = 16  # at which such a dataset is then tried
_GUESS_SECONDS = 0.05

Sample = tuple[int, Any]
"""A batch's number and one index in it."""


@dataclasses.dataclass
class Loader:
    """The parts of a live DataLoader iterator that a scout needs."""

    dataset: Any
    sampler: Any
    order: Iterator[Any]
    batched: bool
    collate: Callable[[Any], Any]
    seeding: Any
    """The generator from which the next epoch's iterator will draw its workers' seed, if it is the loader's own."""
    become_worker: Callable[[], None]
    cautious: bool = False
    fragile: bool = False
    """Whether the dataset sets itself up in its first sample, which must then not be aborted."""

    def get(self, index: Any) -> Any:
        many = self.batched and getattr(self.dataset, "__getitems__", None)
        samples = many([index]) if many else [self.dataset[index]] if self.batched else self.dataset[index]
        stock = getattr(self.collate, "__module__", None) == "torch.utils.data._utils.collate"
        return samples if stock else self.collate(samples)  # some open the files that the dataset only names

    def samples(self, number: int, batch: Any) -> list[Sample]:
        return [(number, index) for index in batch] if self.batched else [(number, batch)]


def fingerprint(batch: Any, depth: int = 4) -> int:
    """A number that is equal for equal indices, in the job and in its scout. It calls no method of the job's."""
    kind = type(batch)
    if kind in (int, str, bytes, range) or (kind is float and batch == batch):
        return hash(batch)
    if kind in (list, tuple) and all(type(index) is int for index in batch):
        return hash(tuple(batch))
    if kind.__module__ in ("numpy", "torch") and hasattr(batch, "tolist"):
        return fingerprint(batch.tolist(), depth)
    return hash(tuple(fingerprint(part, depth - 1) for part in _parts(batch))) if depth else 0


def _parts(index: Any) -> list[Any]:
    kind = type(index)
    for base in list, tuple:
        if issubclass(kind, base):
            return list(base.__iter__(index))
    if issubclass(kind, dict):
        return list(dict.values(index))
    if kind is slice:
        return [index.start, index.stop, index.step]
    if "__dataclass_fields__" in vars(kind) and "__slots__" not in vars(kind):
        return list(object.__getattribute__(index, "__dict__").values())
    return []


def _random_sources() -> list[tuple[Callable[[], Any], Callable[[Any], None]]]:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy.random")
    sources = [(random.getstate, random.setstate), (torch.get_rng_state, torch.set_rng_state)]
    return [*sources, (numpy.get_state, numpy.set_state)] if numpy else sources


@contextlib.contextmanager
def _random_kept() -> Iterator[None]:
    """Keeps the dataset's draws out of the streams that the sampler may share."""
    saved = [(restore, save()) for save, restore in _random_sources()]
    try:
        yield
    finally:
        for restore, state in saved:
            restore(state)


def _random_state() -> bytes:
    states = [save() for save, _ in _random_sources()]
    return pickle.dumps([state.tolist() if hasattr(state, "tolist") else state for state in states])


class _Planner:
    """Finds the reads of samples, and sends them slice by slice, a small one first."""

    def __init__(self, loader: Loader, plan: native.Plan, scout: Scout, batch_size: int) -> None:
        self._loader, self._plan, self._scout = loader, plan, scout
        self._finder = FileFinder(loader.get, first_only=loader.cautious)
        self._containers = Containers(plan.owner)
        self._prepared = prepared.held(loader.dataset)
        self._known: dict[int, list[bytes]] = {}
        self._started = self._ranges = self._looked_around = False
        self._silent = self._watches = 0
        self._size = self._first_size = min(max(4 * batch_size, 16), _FIRST_SLICE)
        self._lead = _LEAD // batch_size + 1
        self._sent_at = 0.0
        self.end = 0
        self.outcome: Outcome | None = None

    def send(self, samples: Iterable[Sample], position: Callable[[Sample], int]) -> None:
        """Plans the samples, or as many as there is time for, in which case it sets the outcome."""
        samples = (sample for sample in samples if not self._prepared(sample[1]))
        while self.outcome is None and (part := list(itertools.islice(samples, self._size))):
            with _random_kept():
                done = self._send_slice(part)
            self._size = self._first_size if self._finder.reads_files else min(2 * self._size, _LAST_SLICE)
            if done:
                self._scout.shared.planned = max(self._scout.shared.planned, position(part[done - 1]))

    def _send_slice(self, part: list[Sample]) -> int:
        guessed: set[native.Entry] = set()
        if not self._started:
            self._start(part[0])
            guessed = self._send_first_files(part, _GUESS_SECONDS)
        elif self._finder.reads_files:
            # What is fetched before its turn may be evicted before it is used.
            while part[0][0] > self._scout.shared.drawn + self._lead and self._scout.carry_on():
                self._scout.pause()
            guessed = self._send_first_files(part, math.inf)
        entries: list[native.Entry] = []
        done = 0
        for number, index in part:
            if self.outcome is None and (not self._scout.carry_on() or native.resting()):
                self.outcome = Outcome.MORE
            if self.outcome is not None:
                break
            if guessed or number >= self._scout.shared.passed:  # or the first reads would look like strays
                entries += (e for e in self._reads(number, index) if e not in guessed)
            done += 1
            if entries and self._scout.shared.active_at - self._sent_at > 0.02:
                self._flush(entries)
        self._flush(entries)
        return done

    def _flush(self, entries: list[native.Entry]) -> None:
        if not self._plan.send(entries, self.end):
            self.outcome = Outcome.MORE
        entries.clear()
        self._sent_at = self._scout.shared.active_at

    def _start(self, first: Sample) -> None:
        self._started = True
        with contextlib.suppress(Exception):
            self._loader.become_worker()
        if self._loader.fragile and not self._loader.cautious:
            self._flush([(first[0], 0, 0, path) for path in self._finder.all_files(first[1])])
        self._containers.watch()

    def _send_first_files(self, part: list[Sample], seconds: float) -> set[native.Entry]:
        """Gives the engine each sample's first file at once, before anything slower is tried."""
        entries: list[native.Entry] = []
        named: set[bytes] = set()
        began = time.monotonic()
        for tried, (number, index) in enumerate(part):
            if tried >= 4 and time.monotonic() - began > seconds:
                break
            for path in self._finder.first_file(index):
                if path not in named:  # a container that is opened lazily is every sample's first file so far
                    named.add(path)
                    entries.append((number, 0, 0, path))
            if not entries and (self._containers.report() or tried >= 2):
                break
        guessed = set(entries)
        self._flush(entries)
        return guessed

    def _reads(self, number: int, index: Any) -> list[native.Entry]:
        paths = self._known.get(index) if type(index) is int else None
        if paths is None and not self._ranges:
            paths = self._files(index)
        if not paths and self._ranges:
            return [(number, offset, length, path) for path, offset, length in self._parts(index)]
        return [(number, 0, 0, path) for path in paths or ()]

    def _files(self, index: Any) -> list[bytes]:
        paths = self._finder.files(index)
        if paths:
            self._silent = 0
        elif not self._silent and self._watches < _WATCH_LIMIT:  # a sample may have opened a container and kept it
            self._watches += 1
            if self._containers.watch():
                self._finder.first_file(index)
        self._containers.report()
        if type(index) is int:
            self._known[index] = paths
        if not paths:
            self._silent += 1
            self._ranges = self._containers.blank_oversized()
            if self._silent >= _SILENT_LIMIT and not self._looked_around:
                self._look_around(index)
        return paths

    def _parts(self, index: Any) -> list[Part]:
        opened: list[bytes] = []

        def succeeds() -> bool:
            opened[:] = self._finder.first_file(index)
            return self._finder.error is None

        parts = self._containers.ranges(succeeds)
        if self._containers.hopeless():
            self.outcome = Outcome.NOTHING
        return parts + [(path, 0, 0) for path in opened]

    def _look_around(self, index: Any) -> None:
        """Samples open nothing here. Unless they do elsewhere, the data is in memory or in files that stay open."""
        self._looked_around = True
        self._containers.watch()
        others = [index]
        with contextlib.suppress(TypeError):
            operator.index(index)
            size = len(self._loader.dataset)
            others += [size * i // _PLACES for i in range(_PLACES)] + [size - 1]
        for other in others:
            opens = self._finder.first_file(other)
            self._containers.report()
            self._ranges = self._containers.blank_oversized()
            if opens or self._ranges:
                return
        if self._finder.only_aborted and not (self._loader.fragile or self._loader.cautious):
            self.outcome = Outcome.SPOILED
            return
        self.outcome = Outcome.NOTHING
        if self._finder.obstacle:
            native.note(f"the dataset could not be run ahead of the job ({self._finder.obstacle})")


def plan_epoch(loader: Loader, plan: native.Plan, first: Any, number: int, horizon: int, scout: Scout) -> Outcome:
    """Plans from the batch that the job has just drawn, which has the given number, to the horizon."""
    planner = _Planner(loader, plan, scout, max(len(loader.samples(number, first)), 1))
    planned, left, counter = scout.shared.planned, horizon, _epoch_counter(loader.sampler)
    epoch = getattr(counter, "epoch", 0)  # some samplers raise it themselves at their end

    def this_epoch() -> Iterator[Sample]:
        nonlocal number, left
        for batch in itertools.chain([first], loader.order):
            room = scout.mark(fingerprint(batch))
            samples = loader.samples(number, batch)
            number, left = number + 1, left - len(samples)
            if number > planned:
                yield from samples
            if left <= 0 or not room or not scout.carry_on():
                return
        planner.end = number

    planner.send(this_epoch(), position=lambda sample: sample[0])
    if planner.outcome is not None:
        return planner.outcome
    scout.shared.planned = number
    if not planner.end:
        return Outcome.MORE
    scout.shared.outcome = Outcome.END  # whatever becomes of the guess at the next epoch
    plan.send([], planner.end)
    with contextlib.suppress(Exception):
        if counter is not None:
            counter.set_epoch(epoch + 1)
        planner.send(_next_epoch(loader, number, left), position=lambda _: 0)
    return Outcome.END


def _epoch_counter(sampler: Any) -> Any:
    """The sampler, or the one inside it, that is told the epoch."""
    for _ in range(8):
        if hasattr(sampler, "set_epoch") and type(getattr(sampler, "epoch", None)) is int:
            return sampler
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return None


def _next_epoch(loader: Loader, number: int, limit: int) -> list[Sample]:
    """The start of the next epoch, unless it depends on random streams that the job will move before then."""
    if loader.seeding is not None:
        torch = sys.modules["torch"]
        torch.empty((), dtype=torch.int64).random_(generator=loader.seeding)
    before, samples = _random_state(), list[Sample]()
    for later, batch in enumerate(loader.sampler, number):
        samples += loader.samples(later, batch)
        if len(samples) >= limit or (later == number and _random_state() != before):
            break
    return samples if _random_state() == before else []


def plan_background(loader: Loader, plan: native.Plan, horizon: int, scout: Scout) -> Outcome:
    """Names the dataset's files in index order, from where the last background plan stopped."""
    planner, start, size = _Planner(loader, plan, scout, _FIRST_SLICE), scout.shared.planned, len(loader.dataset)
    planner.send(((0, index) for index in range(start, min(start + horizon, size))), lambda sample: sample[1] + 1)
    return planner.outcome or (Outcome.END if scout.shared.planned >= size else Outcome.MORE)
