"""Finds the list of paths that most datasets keep, for when no scout may ask the dataset itself.

What it finds is a guess. The engine drops a plan whose files the job does not open.
"""

import functools
import itertools
import os
import pathlib
import stat
from collections.abc import Callable, Iterator
from typing import Any

from .._runtime.patching import ignoring
from .protocol import FilesOf

_STAT_LIMIT = 24  # each may be a round trip
_FIELD_LIMIT = 16
_PATHS = str, pathlib.PosixPath

_Column = Callable[[int], Any]


def find(dataset: Any, size: int) -> FilesOf | None:
    """Looks among the dataset's attributes for lists of its size whose items, or fields of those, name files."""
    attributes: list[Any] = []
    with ignoring(AttributeError):
        attributes += object.__getattribute__(dataset, "__dict__").values()
    lists = {id(v): v for v in (dataset, *attributes) if type(v) in (list, tuple) and len(v) == size > 0}
    folders = ["", *dict.fromkeys(str(value) for value in attributes if type(value) in _PATHS)]
    columns = [column for items in lists.values() for column in _columns(items)]
    found: dict[_Column, str] = {}
    named: set[str] = set()
    for folder, column in itertools.islice(itertools.product(folders, columns), _STAT_LIMIT):
        path = os.path.join(folder, column(0))
        if column not in found and path not in named and _is_file(path):
            found[column] = folder
            named.add(path)

    def files(index: int) -> list[str]:
        return [os.path.join(folder, name) for column, folder in found.items() if type(name := column(index)) in _PATHS]

    return files if found else None


def _columns(items: Any) -> Iterator[_Column]:
    first = items[0]
    if type(first) in _PATHS:
        yield items.__getitem__
    elif type(first) in (list, tuple, dict):
        fields = first.items() if type(first) is dict else enumerate(first)
        for key, value in itertools.islice(fields, _FIELD_LIMIT):
            if type(value) in _PATHS:
                yield functools.partial(_field, items, key)


def _field(items: Any, key: Any, index: int) -> Any:
    record = items[index]
    if type(record) is dict:
        return record.get(key)
    return record[key] if type(record) in (list, tuple) and type(key) is int and key < len(record) else None


def _is_file(path: str) -> bool:
    with ignoring(OSError, ValueError):
        return stat.S_ISREG(os.stat(path).st_mode)
    return False
