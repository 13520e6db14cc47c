"""`gofetch run --device-prefetch`: every DataLoader of the job delivers on the device."""

import sys
import weakref
from typing import Any

from ..._lookahead.process import Scout
from ..._runtime import native
from ..._runtime.patching import Beside, hooked, unseen


def patch(kind: Any) -> None:
    original = kind.__iter__
    if hooked(original):
        return
    prefetchers: Beside[Any] = Beside()  # each lasts as long as its loader, and keeps its depth and buffers

    def iterate(loader: Any) -> Any:
        # Not sooner: the patch comes halfway through torch's import.
        from ...device._prefetch import Batches, prefetch

        source = original(loader)
        if Scout.inside or sys.modules["torch.utils.data"].get_worker_info() is not None or _within_sample():
            return source
        if (prefetcher := prefetchers.get(loader)) is None:
            prefetcher = prefetchers.put(loader, prefetch(weakref.proxy(loader)))
        batches = Batches(prefetcher, source)
        if reason := prefetcher.statistics.reason:
            native.note(f"a DataLoader's batches were copied to the device only as the loop asked for them: {reason}")
        if prefetcher.device.type == "cpu":
            native.note("--device-prefetch found no GPU, so batches stayed on the CPU")
        return batches

    kind.__iter__ = unseen(iterate, original)


def _within_sample() -> bool:
    before = native.fetching(False)
    native.fetching(before)
    return bool(before)
