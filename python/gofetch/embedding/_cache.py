"""The cache that some tables share."""

import contextlib
import os
import secrets
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._batch import Batch
from ._device import DeviceRows
from ._file import OpenFiles, PathLike, TensorFile
from ._server import MAX_INDICES, Refusal, Settings, TableError
from ._table import Rows, Stats, about, names_in_files, store_of

PICKLE_VERSION = 2
MAX_ANNOUNCED = 1 << 16  # features

_living: "weakref.WeakValueDictionary[int, Cache]" = weakref.WeakValueDictionary()


class Version:
    """The tables as they are between two changes, with cached rows of their own. A batch uses only one."""

    def __init__(self, tables: Sequence[Rows], settings: Settings) -> None:
        self.tables, self._settings = tuple(tables), settings
        self._reset()

    def _reset(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self.rows: DeviceRows | None = None
        self._unsent: list[tuple[int, Tensor]] = []  # announced indices that Go has yet to hear of
        self._known_batches = 0  # announced batches that have yet to be looked up

    def _own_lock(self) -> threading.Lock:
        if self._pid != os.getpid():  # A forked child shares neither the parent's server nor its slots.
            self._reset()
        return self._lock

    def start(self) -> DeviceRows:
        if self.rows is not None and self.rows.outdated():
            self._stop()
        if self.rows is None:
            self.rows = DeviceRows(self.tables, self._settings)
        return self.rows

    def _stop(self) -> None:
        if self.rows is not None:
            self.rows.server.close()
        self.rows = None

    def close(self) -> None:
        with self._own_lock():
            self._stop()

    def cached_rows(self, table: int) -> Tensor:
        with self._own_lock():
            return self.start().view(table)

    def announce(self, features: list[tuple[int, Tensor]]) -> None:
        with self._own_lock():
            unsent = self._unsent + features
            if len(unsent) <= MAX_ANNOUNCED and sum(len(indices) for _, indices in unsent) <= MAX_INDICES:
                self._unsent = unsent
                self._known_batches += 1

    def lookup(self, batch: Batch, stats: list[Stats]) -> list[Tensor]:
        batch.check_size()
        with self._own_lock(), torch._C._DisableAutocast():  # which would convert rows that are joined
            try:
                return self._lookup(batch, stats)
            except TableError as error:
                warnings.warn(f"gofetch: {error}; starting again with an empty cache", RuntimeWarning, stacklevel=2)
                try:
                    return self._lookup(batch, stats)
                except TableError as again:
                    raise TableError(again if again.args == error.args else f"{error}; then {again}") from None

    def _lookup(self, batch: Batch, stats: list[Stats]) -> list[Tensor]:
        rows = self.start()
        try:
            rows.exchange(batch, self._unsent, self._known_batches > 0)
            try:
                outputs: list[Tensor] | Exception = rows.pool(batch)
            except (RuntimeError, ValueError, IndexError) as error:  # PyTorch refuses the user's offsets or weights.
                outputs = error
            rows.finish()
        except Refusal as refusal:
            message = about(self.tables[refusal.table].name, refusal.reason)
            raise (IndexError if refusal.in_index else ValueError)(message) from None
        except BaseException:
            self._stop()  # The exchange broke off, and the device may not hold what Go believes.
            raise
        self._unsent, self._known_batches = [], max(self._known_batches - 1, 0)
        if isinstance(outputs, Exception):
            raise type(outputs)(about(self.tables[batch.groups[0].table].name, outputs))
        for table, batches, indices, hits, prefetched, on_demand, wasted in rows.server.counts:
            counts = stats[table]
            counts.batches += batches
            counts.indices += indices
            counts.hits += hits
            counts.prefetched += prefetched
            counts.on_demand += on_demand
            counts.wasted += wasted
        return outputs


class _Pins(threading.local):
    """The version that a thread keeps to."""

    block: Version | None = None  # within `pinned`
    call: Version | None = None  # within a call of a converted model


class Cache:
    """The memory on the device, and the Go process, that some tables share. `convert` and the modules make one."""

    def __init__(self, tables: Sequence[Rows], settings: Settings) -> None:
        self._set_up(tables, settings, [Stats() for _ in tables])

    def _set_up(self, tables: Sequence[Rows], settings: Settings, stats: list[Stats]) -> None:
        self._settings, self._stats = settings, stats
        self._latest = Version(tables, settings)
        self._pins, self._changing = _Pins(), threading.Lock()
        self._warned, self._changes = False, 0
        # An operator takes no objects, so it finds the cache by this number. As a tensor, it is not compiled in.
        number = secrets.randbits(62)
        with torch.inference_mode(False):
            self._handle = torch.tensor(number, device="cpu")
        _living[number] = self

    @staticmethod
    def _find(handle: Tensor) -> "Cache":
        try:
            return _living[int(handle)]
        except KeyError:
            raise TableError(
                "this program was traced or exported with tables that are not in this process, or no longer: it holds "
                "only a reference to them. Keep the module alive, and convert and export the model in each process"
            ) from None

    def _version(self) -> Version:
        return self._pins.block or self._pins.call or self._latest

    def _replace(self, tables: Mapping[int, Rows], start: bool = False) -> None:
        """Later batches get these tables. With `start`, a fault in them is raised here and changes nothing."""
        with self._changing:
            version = Version([tables.get(n, table) for n, table in enumerate(self._latest.tables)], self._settings)
            if start:
                version.start()
            self._latest = version
            self._changes += 1

    def _warn_frozen(self) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                "gofetch: these embedding tables are for inference and get no gradient, so training leaves them as "
                "they are. If that is meant, call eval() or requires_grad_(False) on each table or "
                "collection, or use torch.no_grad()",
                stacklevel=2,
            )

    @property
    def stats(self) -> dict[str, Stats]:
        """Each table's counts, by name."""
        return {table.name: stats for table, stats in zip(self._latest.tables, self._stats, strict=True)}

    def swap(self, weights: Mapping[str, Tensor | PathLike] | PathLike, *, prefix: str | None = None) -> None:
        """Replace some tables' rows, or all of them from a checkpoint, while lookups go on.

        A batch gets only old rows or only new ones. A tensor is copied, and a file is read as rows are needed.
        `prefix` is what precedes the tables' names in a checkpoint that has several sets of them.
        """
        old = {table.name: table for table in self._latest.tables}
        given = weights if isinstance(weights, Mapping) else dict.fromkeys(old, weights)
        if unknown := given.keys() - old.keys():
            raise KeyError(f"there is no table {unknown.pop()!r}; there are {', '.join(map(repr, old))}")
        files = OpenFiles()
        keys: dict[str, str | None] = {}
        paths = {name: os.path.abspath(w) for name, w in given.items() if isinstance(w, str | os.PathLike)}
        for path in set(paths.values()):
            keys |= _keys_in(files[path], [old[name] for name in paths if paths[name] == path], prefix)
        tables = {
            number: rows.replaced(store_of(name, given[name], files, keys.get(name), copy=True))
            for number, (name, rows) in enumerate(old.items())
            if name in given
        }
        self._replace(tables, start=True)

    @contextlib.contextmanager
    def pinned(self) -> Iterator[None]:
        """Within this, the thread's lookups see no swap."""
        earlier, self._pins.block = self._pins.block, self._version()
        try:
            yield
        finally:
            self._pins.block = earlier

    def close(self) -> None:
        """End the Go process and free the cached rows. A later lookup starts again, with an empty cache."""
        self._latest.close()

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": PICKLE_VERSION,
            "tables": self._latest.tables,
            "settings": self._settings,
            "stats": self._stats,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != PICKLE_VERSION:
            raise TableError(f"these tables were pickled in format {state['version']}, by a later GoFetch; upgrade it")
        self._set_up(state["tables"], state["settings"], state["stats"])


def _keys_in(file: TensorFile, tables: list[Rows], prefix: str | None) -> dict[str, str | None]:
    """Where a file has these tables: under the keys that they had before, or else all after one prefix."""
    if "" in file.places and len(tables) > 1:
        raise ValueError(f"{file.path} holds one table; give a dict that says which it replaces")
    if prefix is None and all(table.key in file.places for table in tables):
        return {table.name: table.key for table in tables}
    if "" in file.places or not tables[0].name:
        return {}
    if prefix is None:
        prefix = file.prefix_of([names_in_files(table.name) for table in tables])
    return {table.name: file.find(names_in_files(table.name), prefix) for table in tables}


def _after_fork() -> None:
    for cache in _living.values():
        cache._changing = threading.Lock()  # Another thread may have held it.


os.register_at_fork(after_in_child=_after_fork)


def settings_of(
    policy: str | None, model: PathLike | None, prefetcher: PathLike | None, confidence: float, **size: int
) -> Settings:
    if not 0 <= confidence <= 1:
        raise ValueError("confidence must be from 0 to 1")
    if model is not None and policy not in (None, "learned"):
        raise ValueError(f"a model is for the learned policy, not for {policy!r}")
    for name, value in size.items():
        if isinstance(value, str | bool) or (name == "cache_bytes" and not 1 <= value < 1 << 62):
            raise ValueError(f"{name} must be a number of at least 1, such as 2 * 10**9, not {value!r}")
    return Settings(
        policy or ("s3fifo" if model is None else "learned"),
        os.path.abspath(model) if model else "",
        "markov" if prefetcher == "markov" else os.path.abspath(prefetcher) if prefetcher else "",
        float(confidence),
        **{name: int(value) for name, value in size.items()},
    )
