"""Notices draws from random generators: those that a job's loop and its datasets share, and a dataset's own."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

from ..._lookahead.protocol import RandomSource
from . import tensors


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
    sources = [RandomSource(random.getstate, random.setstate), RandomSource(torch.get_rng_state, torch.set_rng_state)]
    return [*sources, RandomSource(numpy.get_state, numpy.set_state)] if numpy else sources


def watch(value: Any) -> Callable[[], Any] | None:
    """For a generator, a function whose result is equal until it is drawn from. None for anything else."""
    kind, numpy = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return lambda: value.getstate()
    if issubclass(kind, sys.modules["torch"].Generator) and value.device.type == "cpu":
        return lambda: tensors.pack(value.get_state())[1]
    if numpy and issubclass(kind, numpy.Generator):
        return lambda: pickle.dumps(value.bit_generator.state)
    if numpy and issubclass(kind, numpy.RandomState):
        return lambda: pickle.dumps(value.get_state(legacy=False))
    return None
