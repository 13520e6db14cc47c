"""Keeps the plan for one branch of a dataset ahead of the files that the job opens."""

import collections
import itertools
import os
from collections.abc import Iterator, Sequence

from ..._lookahead.history import HORIZON, new_plan_id
from ..._lookahead.plan_end import PlanEnd
from ..._runtime import abi_gen, native
from .model import Model, Passes, Run

_FIRST_LEAD, _LONGEST_LEAD = 2048, 8 * HORIZON
_MESSAGE_ENTRIES = 1024
_OFFSETS = (0, 1, -1, 2, -2, 3, 4)
"""How many passes the model's count may be off by. Those made inside a `tf.function` are not seen."""
_OPENS_FOR_VERDICT, _VERDICTS = 6, 3
_UNCOUNTED = 64
"""How far the job may be past the count of its opens, which lacks those made before their folder was known."""
_SEARCH_LIMIT = 1 << 17
_NEVER = 1 << 62
_UNFORESEEN = (
    "the order of a tf.data dataset's files could not be foreseen, as where a shuffle has no seed, "
    "so they were fetched as room allowed"
)


class _Order:
    """The files of one run through a model, of which those from position `first` are held."""

    def __init__(self, model: Model, numbers: dict[Passes, int] | None) -> None:
        self.run = Run(numbers)
        self._names = _paths(model, self.run)
        self.first = 0
        self.names: list[bytes] = []
        self.keys: list[int] = []

    @property
    def end(self) -> int:
        return self.first + len(self.keys)

    def extend(self, end: int) -> None:
        names = list(itertools.islice(self._names, max(end - self.end, 0)))
        self.names += names
        self.keys += map(native.key, names)

    def forget(self, before: int) -> None:
        if (count := before - self.first) > len(self.keys) // 2:
            del self.names[:count], self.keys[:count]
            self.first = before


def _paths(model: Model, run: Run) -> Iterator[bytes]:
    local = (name for name in model.names(run) if b"://" not in name)
    return filter(None, map(native.normalize, local))


class Follower:
    """`numbers` has the pass that each of the model's shuffles is thought to begin with."""

    def __init__(self, name: str, model: Model, numbers: dict[Passes, int], iterator: object) -> None:
        self._name, self._model, self._numbers = name, model, numbers
        self._end, self._began = PlanEnd(iterator), native.opened_count()
        self._order: _Order | None = _Order(model, numbers)
        self._plan: native.Plan | None = None
        self._background: tuple[native.Plan, Iterator[bytes]] | None = None
        self._incarnation = native.incarnation()
        self._position = self._sent = self._planned_at = 0
        self._longest_step = 0
        self._trusted = True
        self._expected = self._unexpected = 0  # opens since the last verdict
        self._against = 0  # verdicts in a row that disagree with the trust
        self._search_at = 0  # the count of opens at which a lost order is looked for again

    def expected(self, key: int) -> bool:
        """Moves past a file that the job has opened, if it was about to come."""
        if (order := self._order) is None:
            return False
        here, width = self._position - order.first, 2 * self._model.width
        for start, stop in (here, here + width + 1), (max(here - width, 0), here):
            if key in (near := order.keys[start:stop]):
                self._position = max(self._position, order.first + start + near.index(key) + 1)
                self._expected += 1
                return True
        return False

    def lose(self) -> None:
        """Gives up the job's place in the order, which is then looked for."""
        self._order = None
        self._trust(False)

    def advance(self, far: bool, unexpected: int | None = None) -> None:
        """`far` says that the next call may be a whole pass away.

        The iterator that is in use is told how many of the latest opens no plan expected.
        """
        if unexpected is not None:
            self._judge(unexpected)
        if self._incarnation != native.incarnation():
            self._incarnation, self._plan, self._background = native.incarnation(), None, None
        opens = native.opened_count() - self._began
        if not self._trusted and unexpected is not None and opens >= self._search_at:
            self._search(opens)
        if self._order is not None:
            self._plan_ahead(self._order, far)
        if not self._trusted and unexpected is not None:
            self._plan_background()

    def _judge(self, unexpected: int) -> None:
        """An order that is not trusted is still followed, since the job may only have read other files for a while."""
        self._unexpected += unexpected
        if self._expected + self._unexpected >= _OPENS_FOR_VERDICT:
            holds = 3 * self._expected >= self._unexpected  # a sample may have files that the model cannot name
            self._against = self._against + 1 if holds != self._trusted else 0
            self._expected = self._unexpected = 0
            if self._against >= _VERDICTS:
                self._trust(holds)

    def _trust(self, trusted: bool) -> None:
        self._trusted, self._against = trusted, 0
        if self._plan is not None:
            native.drop(self._plan.id)
            self._plan = None

    def _plan_ahead(self, order: _Order, far: bool) -> None:
        position, model = self._position, self._model
        for at, passes, count in order.run.changes:
            if at <= position:
                passes.count = count
        order.run.changes = [change for change in order.run.changes if change[0] > position]
        self._longest_step, self._planned_at = max(self._longest_step, position - self._planned_at), position
        lead = min(HORIZON if far else _FIRST_LEAD + 2 * position, HORIZON, 2 * model.rows + 4 * model.width)
        lead = max(lead, min(4 * self._longest_step, _LONGEST_LEAD))
        if self._plan is None:
            self._sent = position
        elif self._sent - position > lead * 3 // 4:
            return
        order.extend(position + 1)
        if order.run.unordered:
            self._search_at = _NEVER
            self.lose()
            return
        # The model has now run ahead by all that a buffer takes in, as the job will before it calls again.
        end = min(max(position + lead, order.run.named), position + _LONGEST_LEAD)
        for step in range(max(self._sent, position), end, _MESSAGE_ENTRIES):
            order.extend(min(step + _MESSAGE_ENTRIES, end))
            self._send(order)
            if order.end <= step:
                break
        order.forget(position - 8 * model.width)

    def _send(self, order: _Order) -> None:
        if self._sent >= order.end or not self._trusted:
            return
        if self._plan is None:
            self._plan = native.Plan(self._name, "stream", new_plan_id(), reader=os.getpid(), width=self._model.width)
            self._end.follow(self._plan.id)
        self._plan.send((0, 0, 0, name) for name in order.names[self._sent - order.first :])
        self._sent = order.end

    def _search(self, opens: int) -> None:
        """Looks for the latest opens side by side in the model's order, in this pass and in those about it."""
        self._search_at = 2 * opens + 8
        if opens > _SEARCH_LIMIT:
            return
        best, opened = (
            0.6 if opens else -1.0,
            native.opened_keys(self._began + max(opens - 1024, 0), self._began + opens),
        )
        for offset in _OFFSETS if self._numbers and opens else _OFFSETS[:1]:
            numbers = {passes: number + offset for passes, number in self._numbers.items()}
            if min(numbers.values(), default=0) < 0:
                continue
            order = _Order(self._model, numbers)
            order.extend(opens + _UNCOUNTED + 2 * self._model.width)
            share, position = _locate(order.keys, opened, self._model.rows)
            if share > best and not order.run.unordered:
                best, self._order, self._position, self._planned_at = share, order, position, position
                self._trust(True)
            if best > 0.9:
                return

    def _plan_background(self) -> None:
        """Names the files in the order of their list, as long as the engine has room for more."""
        if native.background_state() != abi_gen.BACKGROUND_WANTED:
            return
        if self._background is None:
            plan = native.Plan(self._name + ":background", "background", new_plan_id())
            self._background = plan, _paths(self._model, Run(None))
        plan, rest = self._background
        if names := list(itertools.islice(rest, HORIZON // 4)):
            native.note(_UNFORESEEN)
            plan.send((0, 0, 0, name) for name in names)


def _locate(keys: list[int], opened: Sequence[int], rows: int) -> tuple[float, int]:
    """The largest share of the latest opens that lie side by side among the keys, and the position after them."""
    known = set(keys)
    latest = [key for key in opened if key in known][-min(max(rows // 3, 4), 32) :]
    if len(latest) < 4:
        return 0, 0
    wanted, near = set(latest), collections.deque[int]()
    most = position = 0
    for at in (i for i, key in enumerate(keys) if key in wanted):
        near.append(at)
        while near[0] <= at - len(latest):
            near.popleft()
        if len(near) > most:
            most, position = len(near), at + 1
    return most / len(latest), position
