"""Keeps what `dataset[i]` returns, for one run. The key is the run, the dataset's fingerprint and the index."""

import operator
import pickle
from collections.abc import Callable
from hashlib import blake2b
from time import thread_time_ns
from typing import Any

from .._integrations.torch import rng
from .._lookahead.process import Scout
from .._runtime import abi_gen, native
from .._runtime.native import count
from .._runtime.patching import from_signal_handler
from . import serialize, store

# A sample that drew no random numbers may still depend on something unseen, so some hits are made again and compared:
# each worker's first few in an epoch, and one in so many after those.
_FIRST_CHECKS, _CHECK_ONE_IN = 8, 64

_run = b""
_uses = 1  # of a random sample, the first included


def enable(terms: str) -> None:
    """The terms are the number of reuses and the run's name."""
    global _run, _uses
    reuses, name = terms.split(":")
    _run, _uses = name.encode(), int(reuses) + 1
    store.set_counter(abi_gen.USES, _uses)


def enabled() -> bool:
    return bool(_run)


def cached(dataset: Any) -> Callable[[Any], bool]:
    """For a scout: tells the indices whose files the job will not read."""
    keeper = Keeper(dataset) if _run else None

    def has(index: Any) -> bool:
        key = keeper.key(index) if keeper else None
        return key is not None and bool(store.usable(key, _uses))

    return has


class Keeper:
    """Takes a dataset's place in its fetcher."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._hits, self._name = dataset, 0, b""
        self._generators: list[Callable[[], Any]] = []
        try:
            contents, self._generators = serialize.fingerprint(dataset)
            self._name = _run + contents
        except Exception as error:
            self._fail("it could not be compared from epoch to epoch", error)
        self._varies = self._marked()

    def _fail(self, reason: str, error: Exception) -> None:
        if from_signal_handler(error):
            raise error
        self._give_up(f"{reason} ({error})")

    def _give_up(self, reason: str) -> None:
        self._name = b""
        if not Scout.inside:
            native.note(f"no prepared samples were kept of {type(self._dataset).__name__}: {reason}")

    def key(self, index: Any) -> bytes | None:
        if not self._name or (self._varies and _uses == 1):
            return None
        if type(index) is not str:
            try:
                index = operator.index(index) if not getattr(index, "ndim", 0) else None
            except TypeError as error:
                if from_signal_handler(error):
                    raise
                return None
        text = f"{self._varies} {index!r}".encode(errors="backslashreplace")
        return None if index is None else blake2b(self._name + text, digest_size=16).digest()

    def _draws(self) -> Any:
        return rng.state(), [state() for state in self._generators]

    def _marked(self) -> bool:
        """Whether any worker has found that the dataset's samples vary with no draw to show for it."""
        return bool(self._name and store.usable(blake2b(self._name, digest_size=16).digest(), 0))

    def _mark(self) -> None:
        self._varies = True
        store.write(store.PREPARED, blake2b(self._name, digest_size=16).digest(), b"", 0, None, [])
        native.note(
            f"samples of {type(self._dataset).__name__} change from one reading to the next though they draw no shared"
            " random numbers; from when that was seen they were treated as random"
        )

    def __getitem__(self, index: Any) -> Any:
        return self._get([index], lambda indices: [self._dataset[indices[0]]])[0]

    def __getitems__(self, indices: list[Any]) -> Any:
        self._varies = self._varies or self._marked()
        together = getattr(self._dataset, "__getitems__", None)
        # Subset's only passes each index on. Any other may return a whole batch in a form of its own.
        if not together or (type(self._dataset).__name__ == "Subset" and not _batched(self._dataset)):
            return [self[index] for index in indices]
        return self._get(indices, together) if self._name else together(indices)

    def _get(self, indices: list[Any], make: Callable[[list[Any]], Any]) -> Any:
        """Makes all of the samples unless all can be had, so that the dataset sees the calls that it would have."""
        began, keys = thread_time_ns(), [self.key(index) for index in indices]
        if None in keys:
            return make(indices)
        stored: list[tuple[bool, bytes] | None] = []
        for key in keys:
            entry = store.read(store.PREPARED, key or b"", _uses)
            stored.append(entry and (entry.description, bytes(entry.payload)))
        if found := all(stored):
            self._hits += 1
        exact = found and not any(item and item[0] for item in stored)
        if found and not (exact and (self._hits <= _FIRST_CHECKS or self._hits % _CHECK_ONE_IN == 0)):
            try:
                samples = [pickle.loads(item[1]) for item in stored if item]
            except Exception as error:
                self._fail("a stored sample cannot be restored", error)
                return make(indices)
            for item in filter(None, stored):
                _count(abi_gen.PREPARED_HITS, item[0], len(item[1]))
            count(abi_gen.PREPARED_TIME, thread_time_ns() - began)
            return samples
        before = self._draws()
        samples = make(indices)
        drew = self._varies or self._draws() != before
        if type(samples) is not list or len(samples) != len(indices):
            self._give_up("its __getitems__ does not return a list of samples")
        elif drew and _uses == 1:
            native.note(
                f"samples of {type(self._dataset).__name__} that draw random numbers were made afresh;"
                " --prepared-reuses would keep them, and change training"
            )
        else:
            self._keep(keys, samples, stored, drew)
        return samples

    def _keep(self, keys: list[Any], samples: list[Any], stored: list[Any], drew: bool) -> None:
        began = thread_time_ns()
        for key, sample, old in zip(keys, samples, stored, strict=True):
            try:
                frozen = serialize.freeze(sample)
            except Exception as error:
                self._fail("a sample cannot be stored", error)
                break
            if old and not old[0] and old[1] != frozen and not drew:
                self._mark()
                break
            if not old or drew:
                # First lives are of all lengths, so that each epoch makes its share of the samples anew.
                uses = 1 if store.usable(key, 1 << 62) else 1 + int.from_bytes(key[8:12], "little") % _uses
                store.write(store.PREPARED, key, b"", 0, drew, [frozen], uses if drew else 0)
            _count(abi_gen.PREPARED_MADE, drew, len(frozen))
        count(abi_gen.STORE_TIME, thread_time_ns() - began)


def _batched(subset: Any) -> bool:
    while type(subset).__name__ == "Subset":
        subset = subset.dataset
    return bool(getattr(subset, "__getitems__", None))


def _count(counter: int, random: bool, size: int) -> None:
    count(counter, 1)
    count(abi_gen.PREPARED_RANDOM, random)
    count(abi_gen.PREPARED_BYTES, store.charge(size))
