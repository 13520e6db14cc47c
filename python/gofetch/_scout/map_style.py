"""In a scout: turns a sampler's coming indices into a plan."""

import collections
import contextlib
import itertools
import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .._lookahead.process import Outcome, Scout
from .._lookahead.protocol import LoaderAdapter, fingerprint
from .._runtime import abi_gen, native
from .file_finder import FileFinder
from .open_files import Containers, Part
from .order import Order
from .records import Records

_FIRST_SLICE, _LAST_SLICE = 128, 4096
_LEAD = 512  # samples by which a scout that reads their files may be ahead of the loader
_CACHE_SHARE, _LEAST_LEAD = 4, 8  # and those files may take one part in so many of the cache, or be of so many samples
_SILENT_LIMIT = 8  # samples in a row that open nothing
_WATCH_LIMIT = 4
_RANGE_RERUNS = 2  # samples that are run several times, to see whether their places are drawn
_PLACES = 16  # at which such a dataset is then tried
_GUESS_SECONDS = 0.05
_OPENING_BATCHES, _OPENING_SECONDS, _OPENING_LEAD = 24, 3, 32  # the lead is in batches

Sample = tuple[int, Any]
"""A batch's number and one index in it."""


class Care(NamedTuple):
    """What earlier scouts have shown of a dataset."""

    cautious: bool
    """Whether no more of a sample is to run than comes before its first open."""
    fragile: bool
    """Whether the dataset sets itself up in its first sample, which must then not be aborted."""


def _samples(loader: LoaderAdapter, number: int, batch: Any) -> list[Sample]:
    return [(number, index) for index in loader.indices(batch)]


@contextlib.contextmanager
def _random_kept(loader: LoaderAdapter) -> Iterator[None]:
    """Keeps the dataset's draws out of the streams that the sampler may share."""
    saved = [(source.restore, source.save()) for source in loader.random_sources()]
    try:
        yield
    finally:
        for restore, state in saved:
            restore(state)


def _random_state(loader: LoaderAdapter) -> int:
    return fingerprint(loader.random_sources())


def _within(parts: list[Part], runs: list[list[Part]]) -> bool:
    earlier = list(itertools.chain(*runs))
    return all(
        any(path == other and start <= at < start + size for other, start, size in earlier) for path, at, _ in parts
    )


class _Planner:
    """Finds the reads of samples, and sends them slice by slice, a small one first."""

    def __init__(
        self,
        loader: LoaderAdapter,
        care: Care,
        plan: native.Plan,
        scout: Scout,
        batch_size: int,
        on_draws: Callable[[], object] = tuple,
    ) -> None:
        """`on_draws` is called once samples have been seen to draw what they read."""
        self._loader, self._care, self._plan, self._scout, self._on_draws = loader, care, plan, scout, on_draws
        self._finder = FileFinder(loader.load, first_only=care.cautious)
        self._records = Records(self._finder)
        self._containers = Containers(plan.owner, self._records.has)
        self._is_cached = loader.cached()
        self._known: dict[int, list[bytes]] = {}
        self._started = self._ranges = self._looked_around = self._draws = False
        self._drawn_ranges = False
        self._silent = self._watches = self._reruns = 0
        self._size = self._first_size = min(max(4 * batch_size, 16), _FIRST_SLICE)
        self._lead = _LEAD // batch_size + 1
        self._sent_at, self._began = 0.0, time.monotonic()
        self._opening_ends = scout.shared.drawn + _OPENING_BATCHES
        self._read_ahead: collections.deque[tuple[int, int]] = collections.deque(maxlen=_LAST_SLICE)
        """For each sample that opened real files: its batch, and the finder's `real_bytes` before it."""
        self.end = 0
        self.outcome: Outcome | None = None

    def send(self, samples: Iterable[Sample], position: Callable[[Sample], int]) -> None:
        """Plans the samples, or as many as there is time for, in which case it sets the outcome."""
        samples = (sample for sample in samples if not self._is_cached(sample[1]))
        while self.outcome is None and (part := list(itertools.islice(samples, self._size))):
            if self._drawn_ranges:
                continue  # only the workers can know them
            with _random_kept(self._loader):
                done = self._send_slice(part)
            paced = self._finder.reads_files or self._ranges or self._is_opening()
            self._size = self._first_size if paced else min(2 * self._size, _LAST_SLICE)
            if done:
                self._scout.shared.planned = max(self._scout.shared.planned, position(part[done - 1]))

    def _send_slice(self, part: list[Sample]) -> int:
        guessed: set[native.Entry] = set()
        if starting := not self._started:
            self._start(part[0])
            guessed = self._send_guesses(part, self._finder.first_file, _GUESS_SECONDS)
        elif self._finder.reads_files:
            self._keep_near(part[0], self._lead)  # what is fetched before its turn may be evicted before it is used
            guessed = self._send_guesses(part, self._finder.first_file, math.inf)
        elif self._ranges:
            self._keep_near(part[0], 2 * self._lead)  # ranges take long to find, and chunks may soon make them needless
        while self._is_opening() and part[0][0] > self._scout.shared.drawn + _OPENING_LEAD and self._scout.carry_on():
            self._scout.pause()
        entries: list[native.Entry] = []
        done = 0
        for number, index in part:
            if self.outcome is None and (not self._scout.carry_on() or native.resting()):
                self.outcome = Outcome.MORE
            if self.outcome is not None:
                break
            if guessed or number >= self._scout.shared.passed:  # or the first reads would look unplanned
                before = self._finder.real_bytes
                entries += (e for e in self._reads(number, index) if e not in guessed)
                if self._finder.real_bytes > before:
                    self._read_ahead.append((number, before))
                    self._keep_within_cache(entries)
            done += 1
            # The next few samples are to run on real files, for each of which they would wait in turn.
            if starting and done == 1 and (guess := self._finder.guesser(_GUESS_SECONDS)):
                guessed |= self._send_guesses(part[1:], guess, _GUESS_SECONDS, guessed)
            if not self._draws and (self._drawn_ranges or self._finder.draws or self._records.draws):
                self._draws = True
                self._on_draws()
            if entries and self._scout.shared.active_at - self._sent_at > 0.02:
                self._flush(entries)
        self._flush(entries)
        return done

    def _is_opening(self) -> bool:
        """Whether the workers' scouts are still gaining their lead, for which distant samples would leave no core."""
        early = self._scout.shared.passed < self._opening_ends and time.monotonic() - self._began < _OPENING_SECONDS
        return self._draws and early

    def _keep_near(self, sample: Sample, batches: int) -> None:
        while sample[0] > self._scout.shared.drawn + batches and self._scout.carry_on():
            self._scout.pause()

    def _keep_within_cache(self, entries: list[native.Entry]) -> None:
        """Waits for the loader while the files that were really read would otherwise be evicted before their turn."""
        ahead, room = self._read_ahead, native.counter(abi_gen.CACHE_BUDGET) // _CACHE_SHARE
        while len(ahead) > _LEAST_LEAD and 0 < room < self._finder.real_bytes - ahead[0][1]:
            if entries:
                self._flush(entries)
            self._keep_near((ahead.popleft()[0], None), 0)

    def _flush(self, entries: list[native.Entry]) -> None:
        if not self._plan.send(entries, self.end):
            self.outcome = Outcome.MORE
        entries.clear()
        self._sent_at = self._scout.shared.active_at

    def _start(self, first: Sample) -> None:
        self._started = True
        with contextlib.suppress(Exception):
            self._loader.become_worker()
        if self._care.fragile and not self._care.cautious:
            self._flush([(first[0], 0, 0, path) for path in self._finder.all_files(first[1])])
        self._containers.watch()

    def _send_guesses(
        self, part: list[Sample], find: Callable[[Any], list[bytes]], seconds: float, sent: Iterable[native.Entry] = ()
    ) -> set[native.Entry]:
        """Gives the engine at once what can be found of each sample with no wait, before anything slower is tried."""
        entries: list[native.Entry] = []
        named = {path for *_, path in sent}
        began = time.monotonic()
        for tried, (number, index) in enumerate(part):
            if tried >= 4 and time.monotonic() - began > seconds:
                break
            for path in find(index):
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
        parts = self._records.parts(index, paths) if paths and not self._care.cautious else []
        return [(number, 0, 0, path) for path in paths or ()] + [(number, at, size, path) for path, at, size in parts]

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
            if (
                self._silent >= (2 if self._containers.found else _SILENT_LIMIT)
                and not self._ranges
                and not self._looked_around
            ):
                self._look_around(index)
        return paths

    def _parts(self, index: Any) -> list[Part]:
        opened: list[bytes] = []

        def succeeds() -> bool:
            opened[:] = self._finder.first_file(index)
            return self._finder.error is None

        parts = self._containers.ranges(succeeds)
        if self._reruns < _RANGE_RERUNS:
            self._reruns += 1
            runs = [parts, *(self._containers.ranges(succeeds) for _ in range(3))]
            self._drawn_ranges |= all(not _within(runs[at], runs[:at]) for at in (2, 3))
        if self._drawn_ranges:
            return []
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
            size = self._loader.size()
            others += [size * i // _PLACES for i in range(_PLACES)] + [size - 1]
        obstacle, opens = self._finder.obstacle, False
        for other in others:
            self._containers.blank_reported(True)  # or each try would be a read of the source
            opens = bool(self._finder.first_file(other))
            self._containers.blank_reported(False)
            self._containers.report()
            self._ranges = self._containers.blank_oversized()
            if opens or self._ranges:
                break
        if self._containers.found:
            self._finder.obstacle = obstacle  # a failure on zeros is none
        if opens or self._ranges:
            return
        if self._finder.only_aborted and not (self._care.fragile or self._care.cautious):
            self.outcome = Outcome.SPOILED
            return
        self.outcome = Outcome.NOTHING
        if self._finder.obstacle:
            native.note(f"the dataset could not be run ahead of the job ({self._finder.obstacle})")


def plan_epoch(
    loader: LoaderAdapter, care: Care, plan: native.Plan, first: Any, number: int, horizon: int, scout: Scout
) -> Outcome:
    """Plans from the batch that the job has just drawn, which has the given number, to the horizon."""
    loader.enter_scout()
    order, planned = Order(loader, first, number, horizon, scout), scout.shared.planned
    planner = _Planner(loader, care, plan, scout, max(len(_samples(loader, number, first)), 1), order.say_drawn)

    def this_epoch() -> Iterator[Sample]:
        for later, batch in enumerate(order, number):
            if later >= planned:
                yield from _samples(loader, later, batch)
        planner.end = order.end if order.exhausted else 0

    planner.send(this_epoch(), position=lambda sample: sample[0])
    if planner.outcome is not None:
        return planner.outcome
    scout.shared.planned = order.end
    if not planner.end:
        return Outcome.MORE
    scout.shared.outcome = Outcome.END  # whatever becomes of the guess at the next epoch
    plan.send([], planner.end)
    with contextlib.suppress(Exception):
        planner.send(_next_epoch(loader, order.end, order.left), position=lambda _: 0)
    return Outcome.END


def _next_epoch(loader: LoaderAdapter, number: int, limit: int) -> list[Sample]:
    """The start of the next epoch, unless it depends on random streams that the job will move before then."""
    batches = loader.next_epoch()
    before, samples = _random_state(loader), list[Sample]()
    for later, batch in enumerate(batches, number):
        samples += _samples(loader, later, batch)
        if len(samples) >= limit or (later == number and _random_state(loader) != before):
            break
    return samples if _random_state(loader) == before else []


def plan_background(loader: LoaderAdapter, care: Care, plan: native.Plan, horizon: int, scout: Scout) -> Outcome:
    """Names the dataset's files in index order, from where the last such plan stopped."""
    loader.enter_scout()
    planner, start, size = _Planner(loader, care, plan, scout, _FIRST_SLICE), scout.shared.planned, loader.size()
    planner.send(((0, index) for index in range(start, min(start + horizon, size))), lambda sample: sample[1] + 1)
    return planner.outcome or (Outcome.END if scout.shared.planned >= size else Outcome.MORE)
