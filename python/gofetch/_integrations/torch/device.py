"""`gofetch run --device-prefetch`: every DataLoader of the job delivers on the device."""

import sys
import weakref
from typing import Any

from ..._lookahead.process import Scout
from ..._runtime import native
from ..._runtime.patching import hooked, unseen


def patch(kind: Any) -> None:
    original = kind.__iter__
    if hooked(original):
        return
    # By id, since a loader need not be hashable. Each lasts as long as its loader, and keeps its depth and buffers.
    prefetchers: dict[int, Any] = {}

    def iterate(loader: Any) -> Any:
        # Not sooner: the patch comes halfway through torch's import.
        from ...device._prefetch import Batches, prefetch

        source = original(loader)
        if Scout.inside or sys.modules["torch.utils.data"].get_worker_info() is not None or _within_sample():
            return source
        if id(loader) not in prefetchers:
            prefetchers[id(loader)] = prefetch(weakref.proxy(loader))
            weakref.finalize(loader, prefetchers.pop, id(loader), None)
        batches = Batches(prefetchers[id(loader)], source)
        if reason := prefetchers[id(loader)].statistics.reason:
            native.note(f"a DataLoader's batches were copied to the device only as the loop asked for them: {reason}")
        if prefetchers[id(loader)].device.type == "cpu":
            native.note("--device-prefetch found no GPU, so batches stayed on the CPU")
        return batches

    kind.__iter__ = unseen(iterate, original)


def _within_sample() -> bool:
    before = native.fetching(False)
    native.fetching(before)
    return bool(before)
