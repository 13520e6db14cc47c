"""Puts the cache of prepared samples between a DataLoader's fetcher and its dataset."""

import sys
from typing import Any

from ..._runtime.patching import Beside, unseen
from ..._sample_cache.prepared import Keeper

_keepers: Beside[Keeper] = Beside()  # by fetcher, which lasts an epoch


def patch() -> None:
    fetcher: Any = sys.modules["torch.utils.data._utils.fetch"]._MapDatasetFetcher
    original = fetcher.fetch
    if hasattr(fetcher, "_gofetch_prepared"):
        return

    def fetch(self: Any, index: Any) -> Any:
        dataset = self.dataset
        self.dataset = _keepers.get(self) or _keepers.put(self, Keeper(dataset))
        try:
            return original(self, index)
        finally:
            self.dataset = dataset

    fetcher.fetch, fetcher._gofetch_prepared = unseen(fetch, original), True
