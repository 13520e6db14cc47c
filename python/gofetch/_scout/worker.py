"""In a worker's scout: makes the worker's coming batches, with its own generators, to see what they draw and read.

Each sample runs to its end, so that the next finds the generators as it will in the worker.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._lookahead.batch_hash import batch_hash
from .._lookahead.forecast import Forecast
from .._lookahead.process import Outcome, Scout
from .._lookahead.protocol import RandomSource, WorkerAdapter, fingerprint
from .._runtime import native
from .open_files import Containers, Part
from .stand_ins import StandIns

_LOOP_DRAW_LIMIT = 256  # words from one generator, between two batches
_IDLE_FILES = 512  # that were all local already
_SILENT_SAMPLES = 64


class Start(NamedTuple):
    """Where the worker stands."""

    batch: Any
    made: int
    """How many batches it has made before this one."""
    number: int
    """This one's number among the loader's."""
    stride: int
    left: list[Any] | None
    """The generators' states after the last batch, if the loop has run since."""


def _coming(forecast: Forecast, start: Start) -> Iterator[Any]:
    """The worker's batches, from the one that it is about to make. A resumed loader may number them otherwise."""
    batches, wanted = forecast.batches(), batch_hash(start.batch)
    near = sorted(range(start.number - start.stride, start.number + start.stride), key=lambda n: abs(n - start.number))
    first = next((n for n in near if n in batches and batch_hash(batches[n]) == wanted), None)
    for number in itertools.count(first, start.stride) if first is not None else ():
        if number not in batches and number not in (batches := forecast.batches()):
            return
        yield batches[number]


def _loop_draws(source: RandomSource, left: Any) -> list[Callable[[], object]]:
    """What the loop has drawn since the last batch, which it is taken to do after each; or nothing if that is much."""
    now, wanted, draws = source.save(), fingerprint([source]), list[Callable[[], object]]()
    source.restore(left)
    while source.draw and len(draws) < _LOOP_DRAW_LIMIT and fingerprint([source]) != wanted:
        source.draw()
        draws.append(source.draw)
    source.restore(now)
    return draws if len(draws) < _LOOP_DRAW_LIMIT else []


class _Maker:
    def __init__(self, adapter: WorkerAdapter, plan: native.Plan, scout: Scout) -> None:
        self._adapter, self._plan, self._scout = adapter, plan, scout
        self._sources = adapter.random_sources()
        self._files, self._containers = StandIns(), Containers(plan.owner)
        self._in_containers: bool | None = None if self._containers.watch() else False  # None until that is known
        self._unsent: list[native.Entry] = []
        self._sent_at = 0.0
        self._samples = self._ranges = 0

    @property
    def needless(self) -> bool:
        files = self._files
        idle = files.opens >= _IDLE_FILES or (not files.opens and self._samples >= _SILENT_SAMPLES)
        return files.hopeless or (idle and not files.unready and not self._ranges)

    def make(self, batch: Any, number: int) -> bool:
        """Plans a batch and says if its record fitted: a count of files, a state or 0, and the files' keys."""
        loaded: dict[int, Any] = {}
        reads: list[Part] = []

        def load(at: int, unit: Any) -> None:
            loaded[at] = self._adapter.load(unit)

        for at, unit in enumerate(self._adapter.units(batch)):
            reads += self._run(functools.partial(load, at, unit), number)
            self._samples += 1
            self._scout.carry_on()
        reads += self._run(lambda: self._adapter.collate(list(loaded.values())), number, may_be_silent=True)
        self._flush()
        keys = {native.key(path) for path, _, _ in reads}
        ranged = any(length for _, _, length in reads)  # no open then shows whether the draws were right
        self._ranges += ranged
        return all(map(self._scout.predict, [len(keys), fingerprint(self._sources) if ranged else 0, *keys]))

    def _run(self, code: Callable[[], object], number: int, may_be_silent: bool = False) -> list[Part]:
        states = [source.save() for source in self._sources]

        def from_start() -> None:
            for source, state in zip(self._sources, states, strict=True):
                source.restore(state)
            code()

        if self._in_containers:
            reads = self._containers.ranges(lambda: self._files.run_once(from_start))
            reads += [(path, 0, 0) for path in self._files.paths]
        else:
            reads = self._files.reads(code, from_start)
            if self._in_containers is None and not may_be_silent:
                self._in_containers = not reads and self._containers.report() and self._containers.blank_oversized()
        if number >= self._scout.shared.planned:
            self._unsent += ((number, offset, length, path) for path, offset, length in reads)
        if time.monotonic() - self._sent_at > 0.005:
            self._flush()
        return reads

    def _flush(self) -> None:
        if self._unsent:
            self._plan.send(self._unsent)
        self._unsent, self._sent_at = [], time.monotonic()


def plan_draws(adapter: WorkerAdapter, forecast: Forecast, start: Start, plan: native.Plan, scout: Scout) -> Outcome:
    """The job keeps in `drawn` the number of the batch before which the scout is to wait."""
    adapter.enter_scout()
    sources, shared = adapter.random_sources(), scout.shared
    between = [
        draw for source, left in zip(sources, start.left or (), strict=False) for draw in _loop_draws(source, left)
    ]
    maker = _Maker(adapter, plan, scout)
    for number, batch in enumerate(_coming(forecast, start), start.made):
        while number >= shared.drawn and scout.carry_on():
            scout.pause()
        if not scout.carry_on() or not maker.make(batch, number):
            break
        shared.planned = max(shared.planned, number + 1)
        if maker.needless:
            return Outcome.NOTHING
        for draw in between:
            draw()
    return Outcome.MORE if shared.hash_count else Outcome.FAILED
