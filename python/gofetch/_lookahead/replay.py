"""Plans inside the job, with no scout, from a copy of the sampler's order and the dataset's list of paths."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._runtime import native
from .batch_hash import batch_hash
from .history import HORIZON
from .protocol import Replay

# Samples that are planned for each batch drawn: a few milliseconds of work, and less than a socket's buffer holds.
_STEP = 1024
_NONE = object()


class Replayer:
    """Keeps one pass's plan a horizon ahead of the loader, from the batch that it has just drawn."""

    def __init__(
        self, replay: Replay, indices: Callable[[Any], Iterable[Any]], plan: native.Plan, first: Any, number: int
    ) -> None:
        self._replay, self._indices, self._plan = replay, indices, plan
        self._number = number  # of the next batch to be planned
        self._end = 0  # the number of batches in the pass, once it is known
        self._batches: Iterator[Any] = itertools.chain([first], replay.batches)
        self._ahead: collections.deque[tuple[int, int]] = collections.deque()  # each batch's hash and size
        self._lead = 0  # the sum of those sizes
        self._unsent: list[native.Entry] = []
        self._changed = False  # since the engine was last told
        self._extend(_STEP)
        self._lead -= self._ahead.popleft()[1]

    def drew(self, batch: Any) -> bool:
        """Called with each later batch that the real sampler gives. Returns whether it was the one predicted."""
        if not self._ahead:  # the engine rests or does not answer, so this only keeps up
            self._unsent.clear()
            if (due := next(self._batches, _NONE)) is not _NONE:
                self._add(due)
        if not self._ahead:
            return False
        predicted, size = self._ahead.popleft()
        self._lead -= size
        if predicted != batch_hash(batch):
            return False
        if self._lead < HORIZON and not native.resting():
            self._extend(0 if self._unsent else max(_STEP, 2 * size))
        return True

    def _extend(self, samples: int) -> None:
        while samples > 0:
            if (batch := next(self._batches, _NONE)) is not _NONE:
                samples -= max(self._add(batch), 1)
            elif self._end:
                break
            else:
                self._end, self._batches, self._changed = self._number, iter(self._replay.next_epoch()), True
        if self._changed and self._plan.send(self._unsent, self._end):
            self._unsent, self._changed = [], False

    def _add(self, batch: Any) -> int:
        indices = list(self._indices(batch))
        names = (native.normalize(os.fsencode(path)) for index in indices for path in self._replay.files(index))
        self._unsent += ((self._number, 0, 0, name) for name in names if name)
        self._ahead.append((batch_hash(batch), len(indices)))
        self._number, self._lead, self._changed = self._number + 1, self._lead + len(indices), True
        return len(indices)
