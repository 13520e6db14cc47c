"""Notices draws from random generators: those that a job's loop and its datasets share, and a dataset's own."""

import collections
import functools
import gc
import itertools
import pickle
import random
import sys
import types
from collections.abc import Callable
from typing import Any

from ..._lookahead.protocol import RandomSource, plain_state
from . import tensors

_HOLDER_LIMIT = 128


def state() -> tuple[Any, ...]:
    """A value that is equal until Python's, NumPy's or one of torch's generators is drawn from."""
    numpy = sys.modules.get("numpy.random")
    arrays = numpy.get_state(legacy=False) if numpy else {}
    words = [part.tobytes() if hasattr(part, "tobytes") else part for part in arrays.pop("state", {}).values()]
    torch = sys.modules["torch"]
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    return random.getstate(), words, arrays, [tensors.pack(part)[1] for part in states]


def shared_sources() -> list[RandomSource]:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy.random")
    sources = [
        RandomSource(random.getstate, random.setstate, lambda: random.getrandbits(32)),
        RandomSource(
            torch.get_rng_state, torch.set_rng_state, lambda: torch.rand((), dtype=torch.float32, device="cpu")
        ),
    ]
    if numpy:
        sources.append(RandomSource(lambda: numpy.get_state(legacy=False), numpy.set_state, lambda: numpy.bytes(4)))
    return sources


def own_sources(dataset: Any) -> list[RandomSource]:
    """The generators among a dataset's attributes, and those of the objects that it wraps."""
    holders, seen, sources = [dataset], {id(dataset)}, []
    for holder in itertools.islice(holders, _HOLDER_LIMIT):
        for value in gc.get_referents(holder):
            if id(value) in seen or issubclass(type(value), (type, types.ModuleType, types.FunctionType)):
                continue
            seen.add(id(value))
            if source := _source(value):
                sources.append(source)
            elif gc.is_tracked(value) and not _is_long(value):
                holders.append(value)
    return sources


def _is_long(value: Any) -> bool:
    bases: tuple[Any, ...] = list, tuple, dict, set, frozenset, collections.deque
    return any(issubclass(type(value), base) and base.__len__(value) > _HOLDER_LIMIT for base in bases)


def _source(value: Any) -> RandomSource | None:
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return RandomSource(value.getstate, value.setstate)
    if issubclass(kind, sys.modules["torch"].Generator) and value.device.type == "cpu":
        return RandomSource(value.get_state, value.set_state)
    if numpy and issubclass(kind, numpy.Generator):
        return RandomSource(lambda: value.bit_generator.state, functools.partial(setattr, value.bit_generator, "state"))
    if numpy and issubclass(kind, numpy.RandomState):
        return RandomSource(lambda: value.get_state(legacy=False), value.set_state)
    return None


def watch(value: Any) -> Callable[[], Any] | None:
    """For a generator, a function whose result is equal until it is drawn from. None for anything else."""
    source = _source(value)
    return None if source is None else lambda: pickle.dumps(plain_state(source.save()))
