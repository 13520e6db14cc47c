"""Turns samples into bytes, and datasets into fingerprints. Equal values give equal bytes, whatever their addresses."""

import io
import pickle
import types
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from .._integrations import values
from .._integrations.torch import rng
from .._runtime.patching import from_signal_handler, ignoring

_MOST_GENERATORS = 32  # each is read twice for every sample that is made


class _SamplePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return values.reduce(value)


def freeze(sample: Any) -> bytes:
    """Raises whatever pickle does for a sample that cannot be stored."""
    out = io.BytesIO()
    pickler = _SamplePickler(out, protocol=4)
    pickler.fast = True  # no memo, which would record which equal strings are one object
    pickler.dump(sample)
    return out.getvalue()


class _Hasher(pickle.Pickler):
    """Pickles into a hash, and stands a description in for whatever cannot or need not be pickled."""

    def __init__(self) -> None:
        self.digest = blake2b(digest_size=16)
        super().__init__(types.SimpleNamespace(write=self.digest.update), protocol=5)
        self.fast = True
        self._seen: dict[int, Any] = {}
        self.generators: dict[int, Callable[[], Any]] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:  # the one name that descriptions need
            return NotImplemented
        if len(self.generators) < _MOST_GENERATORS and (watch := rng.watch(value)):
            self.generators[id(value)] = watch
        description = self._describe(value)
        return NotImplemented if description is NotImplemented else (tuple, (description,))

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.BuiltinMethodType and hasattr(type(value.__self__), value.__name__):  # as `labels.get`
            return [value.__name__, value.__self__]
        if isinstance(value, type | types.BuiltinFunctionType | types.ModuleType):
            return [getattr(value, "__module__", None), getattr(value, "__qualname__", value.__name__)]
        if (description := values.describe(value)) is not NotImplemented or values.pickles_plainly(value):
            return description
        if kind.__module__.startswith("pathlib"):
            return [str(value)]
        if id(value) in self._seen:  # as a transform that points back at its dataset
            return [kind.__name__, self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        if kind is types.FunctionType:
            cells = []
            for cell in value.__closure__ or ():
                with ignoring(ValueError):  # an empty one
                    cells.append(cell.cell_contents)
            return [value.__qualname__, value.__code__, value.__defaults__, value.__kwdefaults__, cells]
        if kind is types.CodeType:
            return [value.co_code, value.co_consts, value.co_names]
        if kind is types.MethodType:
            return [value.__func__, value.__self__]
        try:
            parts = value.__reduce_ex__(4)
        except Exception as error:  # an open file or database, or a lock
            if from_signal_handler(error):
                raise
            return [
                kind,
                repr(value) if kind.__repr__ is not object.__repr__ else None,  # type: ignore[comparison-overlap]
                getattr(value, "__dict__", None),
            ]
        return [parts] if isinstance(parts, str) else [kind, *parts[1:3], *(list(part or ()) for part in parts[3:5])]


def fingerprint(dataset: Any) -> tuple[bytes, list[Callable[[], Any]]]:
    """A hash of all that a dataset holds (its records, its transforms and their settings), and its own generators."""
    hasher = _Hasher()
    hasher.dump(dataset)
    return hasher.digest.digest(), list(hasher.generators.values())
