"""In a scout: looks through the job's objects for the list that a loop takes its files from, and for their order.

A list names files if a part of each path is one of its items, or a field or the stem of one. The order is that of the
list, or of any sequence of numbers in which the same files' positions, or the numbers in their names, lie side by side.
"""

import collections
import contextlib
import gc
import itertools
import math
import os
import pathlib
import re
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._lookahead.process import Outcome, Scout
from .._runtime import abi_gen, native

_LEAST_FILES = 4  # that have to agree
_LEAST_LENGTH, _MOST_LENGTH = 16, 1 << 24
_MOST_ARRAY = 1 << 22  # a longer one is likely to be data, and may be mapped
_FIELD_LIMIT = 16
_CHANCE = 1e-3  # that files lie so close in an order that has nothing to do with them
_TEXTS = str, pathlib.PosixPath
_FIRST_MESSAGE, _MESSAGE = 256, 8192

_Template = tuple[str, str]
"""What comes before an item in a path, and after it."""


class _Namer(NamedTuple):
    """Gives the files of a number, which is a position in a list or is part of their names."""

    files: Callable[[int], list[str]]
    read: dict[int, int]
    """The numbers of the files that the job has just read, and how many opens ago."""
    size: int
    """The list's, or 0."""
    repeating: Sequence[int] = ()
    """For a list that names files several times, as one of all epochs does: each item's last position."""


class Run(NamedTuple):
    """Where some items lie together in a sequence."""

    start: int
    end: int
    span: int
    """Of the closest half of them."""


def run_in(items: Sequence[Any], wanted: Collection[Any]) -> Run | None:
    """The stretch that holds most of the wanted items, if that is too short to be chance."""
    found = [at for at, item in enumerate(items) if item in wanted]
    count = max(_LEAST_FILES, (len(wanted) + 1) // 2)
    if len(found) > 16 * len(wanted):
        return None
    starts = (at for at in range(len(found) - count + 1) if len({items[p] for p in found[at : at + count]}) == count)
    if not (stretches := [(found[at + count - 1] - found[at], at) for at in starts]):
        return None
    span, first = min(stretches)
    if count * math.comb(len(found), count) * (span / len(items)) ** (count - 1) > _CHANCE:
        return None
    near = [at for at in found if abs(at - found[first]) <= 4 * span]
    return Run(near[0], near[-1] + 1, span)


def _pieces(paths: list[str]) -> dict[str, set[_Template]]:
    """Each part of a path that begins and ends at a word's edge, and has some of the last three names in it."""
    pieces: dict[str, set[_Template]] = collections.defaultdict(set)
    for path in paths:
        edges = sorted({0, len(path), *(at for word in re.finditer(r"[^/._-]+", path) for at in word.span())})
        least_end = len(path.rsplit("/", 3)[0])
        for start, end in itertools.combinations(edges, 2):
            if end > least_end:
                pieces[path[start:end]].add((path[:start], path[end:]))
    return dict(pieces)


def _text(item: Any) -> str:
    return str(item).removeprefix("./") if isinstance(item, _TEXTS) else ""


def _columns(items: Sequence[Any]) -> Iterator[Sequence[str]]:
    """The texts in a list of texts or of records."""
    first = items[0]
    if isinstance(first, _TEXTS):
        yield list(map(_text, items))
        return
    fields: Callable[[Any], Any] = vars if hasattr(first, "__dataclass_fields__") else lambda item: item
    record = fields(first)
    if isinstance(record, list | tuple | dict):
        for key, value in itertools.islice(
            record.items() if isinstance(record, dict) else enumerate(record), _FIELD_LIMIT
        ):
            if isinstance(value, _TEXTS):
                yield [_text(fields(item)[key]) for item in items]


def _stem(text: str) -> str:
    return text.rpartition("/")[2].rpartition(".")[0]


def _from_list(items: Sequence[Any], paths: list[str], pieces: dict[str, set[_Template]]) -> _Namer | None:
    parts: list[tuple[Sequence[str], _Template]] = []
    read: dict[int, int] = {}
    unexplained = set(paths)
    columns = list(_columns(items))
    stems = ([_stem(text) for text in column] for column in columns if parts and unexplained)  # for sidecars
    for column in itertools.chain(columns, stems):
        hits: dict[_Template, dict[str, int]] = collections.defaultdict(dict)
        for at in [at for at, text in enumerate(column) if text in pieces][: 64 * len(paths)]:
            for template in pieces[column[at]]:
                hits[template][column[at].join(template)] = at
        for template, named in sorted(hits.items(), key=lambda hit: -len(hit[1])):
            if len(named.keys() & unexplained) >= _LEAST_FILES:
                parts.append((column, template))
                read.update((at, paths.index(path)) for path, at in named.items())
                unexplained -= named.keys()
    if not parts:
        return None
    last = {text: at for at, text in enumerate(parts[0][0])}
    repeating = [last[text] for text in parts[0][0]] if len(last) < len(items) else ()
    return _Namer(lambda at: [column[at].join(template) for column, template in parts], read, len(items), repeating)


def _from_numbers(paths: list[str]) -> _Namer | None:
    hits: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for path in set(paths):
        for number in re.finditer(r"[0-9]{1,18}", path):
            hits[path[: number.start()], path[number.end() :]].append(number[0])
    parts = {template: min(map(len, texts)) for template, texts in hits.items() if len(texts) >= _LEAST_FILES}
    read = {int(text): paths.index(text.join(template)) for template in parts for text in hits[template]}
    return _Namer(lambda n: [str(n).zfill(width).join(t) for t, width in parts.items()], read, 0) if parts else None


def _lists(objects: list[Any]) -> list[Sequence[Any]]:
    return [item for item in objects if type(item) in (list, tuple) and _LEAST_LENGTH <= len(item) <= _MOST_LENGTH]


def _arrays(objects: list[Any]) -> Iterator[list[Any]]:
    """The items of each array with one dimension. The collector does not know of most, but knows what holds them."""
    holders = [item for item in objects if type(item) not in (list, tuple, dict, set) or len(item) <= 4096]
    held = gc.get_referents(*holders)
    kinds = {kind for kind in set(map(type, held)) if hasattr(kind, "tolist") and hasattr(kind, "__len__")}
    for array in {id(item): item for item in held if type(item) in kinds}.values():
        with contextlib.suppress(Exception):
            in_memory = getattr(array, "is_cpu", True) and not getattr(array, "filename", None)
            fitting = in_memory and getattr(array, "ndim", 1) == 1 and _LEAST_LENGTH <= len(array) <= _MOST_ARRAY
            if fitting and isinstance(array[:1].tolist()[0], (int, *_TEXTS)):
                yield array.tolist()


def _objects() -> list[Any]:
    """All that the collector knows of, and the variables of the functions that are running."""
    gc.disable()
    gc.unfreeze()
    variables = [dict(frame.f_locals) for frame, _ in traceback.walk_stack(None)]
    return [*gc.get_objects(), *variables]


class _Search:
    def __init__(self, paths: list[str], scout: Scout) -> None:
        self._paths, self._pieces, self._scout = paths, _pieces(paths), scout
        self._orders: list[Sequence[Any]] = []
        self.namers: list[_Namer] = []

    def look_through(self, sequences: Iterable[Sequence[Any]]) -> Iterator[str] | None:
        """The coming files, if these sequences and the earlier ones tell them."""
        for items in itertools.takewhile(lambda _: self._scout.carry_on(), sequences):
            with contextlib.suppress(LookupError, TypeError):  # its records differ
                if type(items[0]) is int:
                    self._orders.append(items)
                elif namer := _from_list(items, self._paths, self._pieces):
                    self.namers.append(namer)
        namers = filter(None, [*self.namers, _from_numbers(self._paths)])
        listed = ((namer, namer.repeating or _evenly(namer)) for namer in self.namers)
        return _closest(itertools.chain(listed, itertools.product(namers, self._orders)))


def _evenly(namer: _Namer) -> range:
    """The positions in a list of a loop that takes each, or every so many."""
    least = min(namer.read)
    step = math.gcd(*(at - least for at in namer.read)) or 1
    return range(least % step, namer.size, step)


def _closest(candidates: Iterable[tuple[_Namer, Sequence[Any]]]) -> Iterator[str] | None:
    """The files that are left in the order that the job follows most closely: a rank's share, and not the whole list.

    Of equals the longest counts, since a shorter one may be a batch's.
    """
    rests = []
    for namer, order in candidates:
        with contextlib.suppress(TypeError):
            if (run := run_in(order, namer.read)) and run.span <= len(namer.read):  # or most of it would go unread
                ages = [namer.read[number] for number in order[run.start : run.end] if number in namer.read]
                half = len(ages) // 2
                backwards = sum(ages[:half]) < sum(ages[-half:])
                rests.append((run.span, namer, order[: run.start][::-1] if backwards else order[run.end :]))
    best = min((rest for rest in rests if len(rest[2])), key=lambda rest: (rest[0], -len(rest[2])), default=None)
    return None if best is None else _files(*best[1:])


def _files(namer: _Namer, numbers: Iterable[Any]) -> Iterator[str]:
    with contextlib.suppress(LookupError, TypeError):
        for number in numbers:
            yield from namer.files(number)


def plan_loop(names: list[bytes], plan: native.Plan, scout: Scout) -> Outcome:
    """The names are those of the files that the job has opened last, the latest first."""
    objects = _objects()
    search = _Search(list(map(os.fsdecode, names)), scout)
    coming = search.look_through(_lists(objects)) or search.look_through(_arrays(objects))
    native.log(f"{len(search.namers)} lists name a loop's files; order known: {bool(coming)}", abi_gen.LEVEL_INFO)
    named = filter(None, (native.normalize(os.fsencode(path)) for path in coming or ()))
    fitting, size = itertools.takewhile(lambda name: scout.predict(native.key(name)), named), _FIRST_MESSAGE
    while (part := list(itertools.islice(fitting, size))) and plan.send((0, 0, 0, name) for name in part):
        size = _MESSAGE
    return Outcome.END if coming else Outcome.NOTHING
