"""In a scout: draws the rest of a pass from its sampler, for the job to check and for its workers to know."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

from .._lookahead.batch_hash import batch_hash
from .._lookahead.process import Scout
from .._lookahead.protocol import LoaderAdapter

_FIRST_STEP = 1024  # samples
_STEP_SECONDS = 0.02


class Order:
    """The batches from `first` to the horizon. They are drawn in growing steps, ahead of their use."""

    def __init__(self, loader: LoaderAdapter, first: Any, number: int, horizon: int, scout: Scout) -> None:
        self._loader, self._number, self._scout = loader, number, scout
        self._live = itertools.chain([first], loader.batches())
        self._batches: list[Any] = []
        self._step = _FIRST_STEP
        self._drawn = self._stopped = False
        self.left = horizon
        self.exhausted = False

    @property
    def end(self) -> int:
        """The number of the batch after the last one drawn."""
        return self._number + len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        for at in itertools.count():
            if at == len(self._batches):
                self._draw(self._step)
            if at == len(self._batches):
                return
            yield self._batches[at]

    def say_drawn(self) -> None:
        """Tells the workers that their samples draw what they read. The dataset's draws may be under way."""
        self._drawn = True
        self._post()

    def _draw(self, samples: int) -> None:
        until, began = self.left - samples, time.monotonic()
        self._step *= 4
        while not self._stopped:
            try:
                batch = next(self._live)
            except StopIteration:
                self.exhausted = self._stopped = True
                break
            self._batches.append(list(batch) if type(batch) is list else batch)  # a sampler may use its list again
            self.left -= sum(1 for _ in self._loader.indices(batch))
            self._stopped = not self._scout.predict(batch_hash(batch)) or self.left <= 0 or not self._scout.carry_on()
            if self.left <= until or self._scout.shared.active_at - began > _STEP_SECONDS:
                break
        self._post()

    def _post(self) -> None:
        if (forecast := self._loader.forecast) is not None:
            with contextlib.suppress(Exception):  # not every index can be pickled
                forecast.post(self._number, self._batches, self._drawn)
