"""Lhotse's samplers give a whole batch as one index, and its datasets check each recording's length as they read."""

from collections.abc import Iterable
from typing import Any


def samples_of(index: Any) -> Iterable[Any]:
    """Divides a CutSet into sets of one cut, so that no stand-in has to pass for a recording. Leaves other indices."""
    kind = type(index)
    if (kind.__module__.partition(".")[0], kind.__name__) == ("lhotse", "CutSet"):
        return [kind.from_cuts([cut]) for cut in index]
    return [index]
